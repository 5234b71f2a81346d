"""What a type keeps secret is masked wherever a value is shown."""

import json
import threading
import traceback
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pandas as pd
import pydantic
import pytest
from pydantic import BaseModel, Field, PlainSerializer, Secret, SecretBytes, SecretStr

from flowq.cli.values import read_json
from flowq.errors import InvalidInput
from flowq.telemetry.sensitive import show
from flowq.values.codec import decode, encode, register_type
from flowq.values.json import from_json, json_schema, to_json
from tests.values.samples import Holder, Slotted

PASSWORD = "hunter2"
CARD = "4242424242421234"
Masked = Annotated[str, PlainSerializer(lambda card: card[-4:], when_used="json")]


class Login(BaseModel):
    password: SecretStr = PASSWORD
    tries: int


class Payment(BaseModel, arbitrary_types_allowed=True):
    card: str
    spares: list[Masked] = []
    cvc: str = Field(CARD, exclude=True)
    amount: int = Field(1, serialization_alias="cents")
    scan: object = None

    @pydantic.field_serializer("card")
    def mask(self, card):
        return f"****{card[-4:]}"

    @pydantic.computed_field
    def doubled(self) -> int:
        return self.amount * 2


class Summarised(BaseModel):
    card: str

    @pydantic.model_serializer
    def summary(self):
        return self.card[-4:]


class Broken(BaseModel):
    card: Annotated[str, PlainSerializer(lambda card: 1 / 0)]
    amount: int = 1


@pydantic.dataclasses.dataclass
class Receipt:
    card: Masked


@dataclass
class Plain:
    card: Masked


class Wrapper(BaseModel):
    inner: Plain | Payment
    note: str = "shown"


def displays(value):
    payload = encode(value)
    return [
        json.dumps(to_json(decode(payload))),
        json.dumps(to_json(decode(payload, outline=True))),
    ]


@pytest.mark.parametrize(
    "secret",
    [SecretStr(PASSWORD), SecretBytes(PASSWORD.encode()), Secret[tuple]((PASSWORD,))],
    ids=["str", "bytes", "generic"],
)
def test_a_secret_is_masked_wherever_it_is(secret):
    places = [
        *(secret, [secret] * 20, {secret: 1}, {secret}, Holder(secret), Slotted(secret)),
        *(
            SimpleNamespace(a=secret),
            Payment(card="1", scan=secret),
            pd.Series([secret]).to_frame(),
        ),
        Payment(card="1", scan=[np.ones(1), secret]),
    ]
    for place in places:
        for shown in (*displays(place), show(place)):
            assert "**********" in shown
            assert PASSWORD not in shown


def test_a_registered_secret_is_masked_whatever_its_str_shows():
    class Token(str):
        def get_secret_value(self):
            return str(self)

    register_type(Token, encode=str, decode=Token)
    assert displays(Token(PASSWORD)) == ['"**********"', '"<Token>"']


def test_a_record_that_calls_itself_a_secret_is_masked():
    @dataclass
    class Key:
        text: str

        def get_secret_value(self):
            return self.text

    assert displays(Key(PASSWORD)) == ['"**********"', '{"text": "<hidden>"}']


def test_output_follows_a_models_own_serializers():
    shown = {"card": "****1234", "spares": ["1234"], "cents": 1, "scan": None, "doubled": 2}
    payment = Payment(card=CARD, spares=[CARD])
    assert to_json({"a": Holder([payment])}) == {"a": {"held": [shown]}}
    assert to_json([Summarised(card=CARD), Receipt(CARD)]) == ["1234", {"card": "1234"}]
    # pydantic cannot write these, and must still mask the fields beside them.
    for scan, written in [(np.ones(1), [1.0]), (b"\xff", "/w==")]:
        assert to_json(payment.model_copy(update={"scan": scan})) == shown | {"scan": written}


def test_a_field_whose_serializer_fails_is_hidden():
    assert to_json(Broken(card=CARD)) == {"card": "<hidden>", "amount": 1}


def test_an_outline_has_the_masked_form_that_the_class_gave_or_else_hides_the_field():
    payment = Payment(card=CARD, spares=[CARD])
    hidden = dict.fromkeys(["card", "spares", "cvc"], "<hidden>") | {"amount": 1, "scan": None}
    masked = {"card": "****1234", "spares": ["1234"]}
    assert decode(encode(payment), outline=True) == hidden | masked
    assert decode(encode([payment] * 20), outline=True) == [hidden] * 20
    assert decode(encode(Broken(card=CARD)), outline=True) == {"card": "<hidden>", "amount": 1}
    values = [
        Summarised(card=CARD),
        Receipt(CARD),
        Wrapper(inner=Plain(CARD)),
        Wrapper(inner=payment),
    ]
    for value in (*values, pydantic.RootModel[list[Masked]]([CARD]), [payment] * 20):
        assert not any(CARD in shown for shown in displays(value))
    assert decode(encode(values[-1]), outline=True)["note"] == "shown"


@pytest.mark.parametrize(
    "fail",
    [
        lambda: encode(Secret({PASSWORD: threading.Lock()})),
        lambda: from_json({"password": PASSWORD}, Login),
        lambda: from_json({"password": [PASSWORD], "tries": 1}, Login),
        lambda: from_json(PASSWORD, Secret[int]),
        lambda: read_json(f'{{"password": "{PASSWORD}"'),
    ],
)
def test_an_error_does_not_quote_a_secret(fail):
    with pytest.raises(InvalidInput) as raised:
        fail()
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_schema_marks_secrets_and_leaves_out_their_defaults():
    for secret in (SecretStr, SecretBytes, Secret[int]):
        assert json_schema(secret).items() >= {"writeOnly": True, "format": "password"}.items()
    assert json_schema(Login)["properties"]["password"]["writeOnly"]
    assert PASSWORD not in json.dumps(json_schema(Login))
