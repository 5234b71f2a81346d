"""JSON from a caller without the classes is decoded as its declared type."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr, field_serializer

from flowq.errors import InvalidInput
from flowq.values.codec import decode, digest, encode
from flowq.values.json import as_declared, from_json, json_schema, parse_json, to_json
from flowq.values.json.stored import Edit, RefusedValue, store_json
from flowq.values.types import dump_type


@dataclass
class Refund:
    amount: Decimal

    def __post_init__(self):
        if self.amount <= 0:
            raise ValueError("the amount must be positive")


class Login(BaseModel):
    user: str
    password: SecretStr
    card: str = "4242424242421234"

    @field_serializer("card")
    def last_digits(self, card):
        return card[-4:]


def stored(text, wanted, *masked, edit=None):
    return store_json(parse_json(text), "input", wanted and dump_type(wanted), masked, edit)


def edited(original, wanted, data):
    return store_json(data, "input", dump_type(wanted), edit=Edit(original, data))


def outline(payload):
    return to_json(decode(payload, outline=True))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('{"amount": 0.1000000000000000000001}', Refund),
        ('{"amount": 9.90}', Refund | dict[str, float]),
        ("[0.30000000000000000001]", list[float | Decimal]),
        ('"2030-01-31"', date | str),
        ("123456789012345678901234567890", int),
        ('{"a": [1.5, null]}', dict),
    ],
)
def test_stored_json_is_read_just_as_the_command_line_reads_it(text, wanted):
    expected = repr(from_json(parse_json(text), wanted))
    assert repr(decode(stored(text, wanted))) == expected
    assert repr(as_declared(decode(stored(text, None)), wanted, "signal", "it")) == expected


def test_an_outline_has_every_digit_and_no_secret():
    payload = stored('{"a": 0.1000000000000000000001, "b": 0.5, "c": ["x"]}', dict, ("c", 0))
    assert outline(payload) == {"a": "0.1000000000000000000001", "b": 0.5, "c": ["**********"]}
    assert decode(payload)["c"] == ["x"]


def test_the_order_of_keys_does_not_make_another_value():
    first, same, other = ('{"a": 1.5, "b": 2}', '{"b": 2, "a": 1.5}', '{"a": 1.6, "b": 2}')
    assert digest(stored(first, dict)) == digest(stored(same, dict)) != digest(stored(other, dict))


def test_a_validators_refusal_says_why_and_an_edit_can_mend_it():
    refused = stored('{"a": {"amount": -1}, "b": {"amount": 1.50}}', dict[str, Refund])
    with pytest.raises(RefusedValue, match="the amount must be positive"):
        decode(refused)
    mended = edited(refused, dict[str, Refund], outline(refused) | {"a": {"amount": 2}})
    assert repr(decode(mended)) == repr({"a": Refund(Decimal(2)), "b": Refund(Decimal("1.50"))})


def test_a_masked_field_that_an_edit_leaves_alone_keeps_its_value():
    payload = encode(Login(user="a", password="hunter2"))
    for user in "bc":
        payload = edited(payload, Login, outline(payload) | {"user": user})
        assert decode(payload) == Login(user=user, password="hunter2")
        assert outline(payload) == {"user": user, "password": "**********", "card": "1234"}


def test_a_secret_follows_its_own_item_when_another_is_removed():
    original = encode([Login(user=user, password=f"{user}'s") for user in "ab"])
    [_, second] = outline(original)
    assert decode(edited(original, list[Login], [second])) == [Login(user="b", password="b's")]
    with pytest.raises(InvalidInput, match=r"input\[0\].password is a mask"):
        edited(original, list[Login], [second | {"user": "c"}])


def test_a_schema_marks_the_fields_that_their_class_masks():
    properties = json_schema(Login)["properties"]
    assert [name for name, each in properties.items() if each.get("x-masked")] == ["card"]


class Transfer(BaseModel):
    amount: Decimal
    password: SecretStr


@pytest.mark.parametrize("amount", ["9.10", "0.1000000000000000000001"])
def test_an_edited_number_keeps_its_digits_beside_a_kept_secret(amount):
    original = encode(Transfer(amount=1, password="hunter2"))
    data = parse_json(f'{{"amount": {amount}, "password": "**********"}}')
    made = decode(edited(original, Transfer, data))
    assert (str(made.amount), made.password.get_secret_value()) == (amount, "hunter2")
