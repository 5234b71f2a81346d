"""`register_type` brings a value back as it was, or the send is refused."""

import threading
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

import numpy as np
import pytest
import pytz

from flowq.errors import UnsupportedValue
from flowq.values.codec import decode, encode, kinds, register_type


@pytest.fixture(autouse=True)
def _no_lasting_registration(monkeypatch):
    monkeypatch.setattr(kinds, "_registered", {})


class Money:
    def __init__(self, amount, currency="EUR"):
        self.amount, self.currency = amount, currency


class Comparable(Money):
    def __eq__(self, other):
        return self.amount == other.amount


class Code(str):
    __slots__ = ()


def test_a_zone_that_would_come_back_with_another_offset_is_refused():
    noon = pytz.timezone("Europe/Paris").localize(datetime(2030, 7, 1, 12))
    register_type(type(noon.tzinfo), encode=lambda zone: zone.zone, decode=pytz.timezone)
    with pytest.raises(UnsupportedValue, match=r"Europe/Paris.* changed\. .*remove that call"):
        encode(noon)


@pytest.mark.parametrize(
    ("value", "write", "read", "message"),
    [
        (np.ones(1, "f4"), np.ndarray.tolist, np.array, "changed"),
        (Money(1, "USD"), lambda money: money.amount, Money, "with another 'currency'.*__eq__"),
        (Comparable(Decimal("0.1")), lambda m: float(m.amount), Comparable, "another 'amount'"),
        (Comparable(1), lambda money: money.amount, Money, "as a Money"),
        (Code("a"), str.upper, Code, "changed"),
    ],
    ids=["dtype", "attribute", "unequal", "class", "builtin"],
)
def test_a_value_that_would_come_back_changed_is_refused(value, write, read, message):
    register_type(type(value), encode=write, decode=read)
    with pytest.raises(UnsupportedValue, match=rf"^message\[0\] .*register_type.*{message}"):
        encode([value] * 20)


def test_a_class_says_by_its_eq_what_may_be_left_behind():
    register_type(Comparable, encode=lambda money: money.amount, decode=Comparable)
    assert decode(encode(Comparable(1, "USD"))).currency == "EUR"


def test_a_nan_or_a_new_lock_is_no_change():
    @dataclass
    class Gauge:
        level: float
        lock: object = field(default_factory=threading.Lock)

    register_type(Gauge, encode=lambda gauge: gauge.level, decode=Gauge)
    assert str(decode(encode(Gauge(float("nan")))).level) == "nan"


def test_a_registration_can_carry_what_flowq_refuses():
    register_type(
        np.ndarray, lambda a: a.astype(str).tolist(), lambda s: np.array(s, np.longdouble)
    )
    assert decode(encode(np.ones(2, np.longdouble))).dtype == np.longdouble


def test_the_check_leaves_the_sent_value_alone():
    register_type(Money, encode=vars, decode=lambda held: Money(held.pop("amount")))
    money = Money(1)
    assert decode(encode(money)).amount == money.amount == 1


def test_registered_values_may_nest_deeply():
    register_type(Money, encode=lambda money: money.amount, decode=Money)
    value = 1
    for _ in range(60):
        value = Money(value)
    assert encode(decode(encode(value))) == encode(value)
