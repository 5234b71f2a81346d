"""What release 0.1.0 stored still opens. These bytes are that release's, so never change them."""

import enum
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import pydantic

from flowq.values.codec import decode, digest, encode, kinds, register_type


class Size(enum.Enum):
    SMALL = 1


@dataclass
class Line:
    size: Size
    at: datetime


class Cart(pydantic.BaseModel):
    card: str
    lines: list[Line]
    total: Decimal = Decimal("1.10")


CART = Cart(card="4242", lines=[Line(Size.SMALL, datetime(2030, 1, 31, tzinfo=UTC))])
STORED_CART = (
    b"\x98\xc7AC\x92\x95\xa5class\xbftests.values.test_stored_values\xa4Cart\xc2\xc0\x93\xa4card"
    b"\xa5lines\xa5total\xa44242\x91\x93\xc78A\x92\x95\xa5class\xbftests.values.test_stored_values"
    b"\xa4Line\xc2\xc0\x92\xa4size\xa2at\x92\xc70@\x92\x95\xa5class"
    b"\xbftests.values.test_stored_values\xa4Size\xc2\xc0\x90\xa5SMALL\x9a\xc7\x00\x0f\xcd\x07\xee"
    b"\x01\x1f\x00\x00\x00\x00\x92\xc7\x00\x11\x94\xc7\x00\x10\x00\x00\x00\x00\x92\xc7\x00\x13"
    b"\xa41.10\xc0\xc0\xc0\xc4\x0c\x92\xa4card\xa5lines"
)
STORED = b"".join(
    [
        b"\x94" + STORED_CART,
        b"\x92\xc7%D\x92\x95\xa5class\xb1pydantic.networks\xa7HttpUrl\xc2\xc0\x90\xa9http://a/",
        b"\xdc\x00\x10" + b"\x92\xc7\x00\x03\x01" * 16,
        b"\x92\xc7\x00\x04\x92\xc7\x00\x01\xc4\t@\x00\x00\x00\x00\x00\x00\x00\x00",
    ]
)


def test_old_bytes_keep_their_value_and_their_digest():
    assert decode(STORED) == [CART, pydantic.HttpUrl("http://a/"), [(1,)] * 16, {2**70}]
    assert digest(STORED).hex() == "d4c8347c76836286acf23ad42e1b52b7"


def test_a_record_is_still_written_as_it_was():
    assert encode(CART) == STORED_CART


def test_a_registration_still_serves_a_type_that_is_now_carried_without_one(monkeypatch):
    stored = b"\x92\xc7\x1eE\x92\x95\xa5class\xa9fractions\xa8Fraction\xc2\xc0\x90\xa31/3"
    without = encode(Fraction(1, 3))
    monkeypatch.setattr(kinds, "_registered", {})
    register_type(Fraction, encode=str, decode=Fraction)
    assert decode(stored) == decode(without) == Fraction(1, 3)
    assert encode(Fraction(1, 3)) == stored
