import dataclasses
import enum
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import pydantic
import pytest

from flowq.errors import InvalidInput, UnreadableValue, UnsupportedValue
from flowq.values.codec import decode, digest, encode, register_type

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclass
class Page:
    lock: Any = None


@dataclass
class Book:
    pages: Any


class Box(pydantic.BaseModel, Generic[T]):
    item: T
    colour: Colour = Colour.RED


LEAVES = [
    *(None, True, 0, -1, 2**63, 2**64, -(2**63) - 1, -(10**40), 1.5, -0.0, float("inf"), 1 + 2j),
    *("", "é😀", "\ud800", "\ud83d\ude00", b"\x00\xff", range(1, 9, 2), Decimal("1.10")),
    *(date.min, time(1, 2, 3, 4, UTC), datetime.max, timedelta.min, UUID(int=7), Path("/a/b")),
    datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    datetime(2030, 1, 1, tzinfo=timezone(timedelta(hours=-3), "BRT")),
    *(PureWindowsPath("C:/a"), Colour.RED, Access.READ | Access.WRITE, Access(0), Access(8)),
]


def random_key(rng, depth):
    if depth == 0 or rng.random() < 0.7:
        return rng.choice(LEAVES)
    inner = random_key(rng, depth - 1)
    return rng.choice([(inner,), frozenset([inner]), Frozen(inner), Point(inner)])


def random_value(rng, depth=3):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*LEAVES, bytearray(b"ab")])
    items = [random_value(rng, depth - 1) for _ in range(rng.choice([0, 1, 2, 3, 17 // depth**2]))]
    pairs = {random_key(rng, 2): item for item in items}
    named = {f"k{index}": item for index, item in enumerate(items)}
    return rng.choice(
        [
            *(items, tuple(items), deque(items, 20), pairs, named, OrderedDict(pairs)),
            *(defaultdict(list, pairs), Book(items), Point(named), Box[Any](item=items)),
            {random_key(rng, 1)},
        ]
    )


def assert_same(got, sent):
    """The repr shows the type of every part."""
    assert type(got) is type(sent)
    assert got == sent
    assert repr(got) == repr(sent)


@pytest.mark.parametrize(
    "value",
    [
        *LEAVES,
        Counter("abca"),
        defaultdict(None, a=1),
        [bytearray(b"a")] * 20,
        [{"rows": [{"data": bytearray(b"a")}]}] * 20,
        [{(1, 2): 3}] * 20,
        [2**70] * 20,
        {2**70: 1},
        Box[int](item=1),
        pydantic.RootModel[list[int]]([1]),
        pydantic.HttpUrl("https://example.com/a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_arrives_equal_and_of_the_same_type(value):
    assert_same(decode(encode(value)), value)


def test_random_values_arrive_unchanged_and_encode_to_the_same_bytes_again():
    rng = random.Random(1)
    for _ in range(500):
        value = random_value(rng)
        payload = encode(value)
        assert_same(decode(payload), value)
        assert encode(decode(payload)) == payload


def test_data_that_looks_like_a_marker_stays_data():
    for value in (msgpack.unpackb(encode((1, 2))), {"__type__": "tuple", "value": [1]}):
        assert_same(decode(encode(value)), value)


def test_a_dataclass_keeps_what_post_init_made_without_running_it_again():
    calls = []

    @dataclass
    class Order:
        price: int
        total: int = field(init=False)
        later: int = field(init=False, compare=False, repr=False)

        def __post_init__(self):
            calls.append(self)
            self.total, self.note = self.price * 2, "kept"

        @cached_property
        def lock(self):
            return threading.Lock()

    order = Order(2)
    before = encode(order)
    assert order.lock
    assert encode(order) == before
    assert vars(decode(before)) == {"price": 2, "total": 4, "note": "kept"}
    assert len(calls) == 1


def test_a_model_keeps_its_whole_state_and_is_not_validated_again():
    class User(pydantic.BaseModel, extra="allow"):
        age: int
        seen: datetime | None = None
        name: str = "x"
        _visits: int = 0

        @pydantic.field_validator("age")
        @classmethod
        def older(cls, age):
            return age + 1

    user = User(age=1, seen="2030-01-01T00:00:00+02:00", pet=(1,))
    user._visits = 3
    got = decode(encode(user))
    assert got == user
    assert (got.age, got.pet, got._visits) == (2, (1,), 3)
    assert got.model_fields_set == {"age", "seen", "pet"}
    assert got.model_dump_json() == user.model_dump_json()


def test_a_refusal_names_the_path_the_type_and_the_fix():
    book = Book([Page(), Page(), Page(), Page(threading.Lock())])
    with pytest.raises(UnsupportedValue, match=r"^message\.pages\[3\]\.lock .*Lock.*register_type"):
        encode(book)
    with pytest.raises(UnsupportedValue, match=r"^state\['a'\]\.item\[0\] "):
        encode({"z": 1, "a": Box(item=(object(),))}, "state")


@pytest.mark.parametrize("base", [int, float, str, bytes, list, dict, tuple, set, Counter, Decimal])
def test_a_subclass_of_a_builtin_is_refused_wherever_it_is(base):
    value = type("Sub", (base,), {})()
    places = [value, {"a": value}, [[value]] * 20]
    if value.__hash__:
        places += [{value: 1}, [{value: 1}] * 20]
    for place in places:
        with pytest.raises(UnsupportedValue, match="Sub"):
            encode(place)


def test_a_value_with_state_that_would_be_lost_is_refused():
    @dataclass
    class Rows(list):
        name: str

    class Labelled(namedtuple("Labelled", "x")):
        pass

    labelled = Labelled(1)
    labelled.label = "a"
    counter = Counter()
    counter.label = "a"
    others = defaultdict(lambda: 1), memoryview(b"a"), msgpack.Timestamp(1), Page, len
    for value in (Rows("a"), labelled, counter, *others):
        with pytest.raises(UnsupportedValue):
            encode(value)


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {1: v}, lambda v: (v,), Page, lambda v: Box(item=v)]
)
def test_200_levels_are_carried_and_201_refused(wrap):
    value = datetime(2030, 1, 1, tzinfo=UTC)
    for _ in range(200):
        value = wrap(value)
    assert encode(decode(encode(value))) == encode(value)
    with pytest.raises(UnsupportedValue, match="200 levels"):
        encode(wrap(value))


def test_a_cycle_is_refused_with_one_lap_of_its_path():
    parent = {"children": []}
    parent["children"] += [{"parent": parent} for _ in range(50)]
    with pytest.raises(UnsupportedValue, match=r"^message\['children'\]\[0\]\['parent'\] refers"):
        encode(parent)


def test_a_value_past_64_mib_is_refused_without_being_written_out():
    doubled = [1]
    for _ in range(100):
        doubled = [doubled, doubled]
    text = "x" * 2**20
    for value in (bytes(2**26), [text] * 100_000, [Page(text)] * 100_000, doubled):
        with pytest.raises(UnsupportedValue, match="64 MiB"):
            encode(value)


def test_a_set_encodes_alike_whatever_its_history():
    one, other = {0, 8}, {8, 0}
    assert list(one) != list(other)
    assert encode(one) == encode(other)


def test_a_registered_type_may_use_the_codec_from_many_threads():
    class Sealed:
        def __init__(self, inner):
            self.inner = inner

    register_type(Sealed, encode=lambda s: encode(s.inner), decode=lambda b: Sealed(decode(b)))
    with ThreadPoolExecutor(4) as pool:
        got = pool.map(lambda n: decode(encode([n, Sealed((n,))]))[1].inner, range(500))
    assert list(got) == [(n,) for n in range(500)]


def test_a_registered_function_that_raises_is_reported():
    class Odd:
        pass

    register_type(Odd, encode=lambda odd: 1 / 0, decode=int)
    with pytest.raises(UnsupportedValue, match=r"message\[0\].*ZeroDivisionError"):
        encode([Odd()])
    register_type(Odd, encode=lambda odd: "a", decode=int)
    with pytest.raises(UnsupportedValue, match="decode function raised ValueError"):
        encode(Odd())
    register_type(Odd, encode=lambda odd: "a", decode=lambda text: Odd())
    payload = encode(Odd())
    register_type(Odd, encode=lambda odd: 1, decode=int)
    with pytest.raises(UnreadableValue, match="Odd raised ValueError"):
        decode(payload)
    with pytest.raises(InvalidInput, match="carried already"):
        register_type(tuple, encode=list, decode=tuple)


def as_dataclass(**fields):
    spec = [(n, Any) if d is ... else (n, Any, field(default=d)) for n, d in fields.items()]
    return dataclasses.make_dataclass("Versioned", spec)


def as_named_tuple(**fields):
    return namedtuple("Versioned", fields, defaults=[d for d in fields.values() if d is not ...])


def as_model(**fields):
    return pydantic.create_model("Versioned", **{n: (Any, d) for n, d in fields.items()})


@pytest.mark.parametrize("define", [as_dataclass, as_named_tuple, as_model])
def test_a_stored_value_follows_changes_to_its_class(define, monkeypatch):
    def deploy(**fields):
        cls = define(**fields)
        cls.__module__ = __name__
        monkeypatch.setattr(sys.modules[__name__], "Versioned", cls, raising=False)
        return cls

    payload = encode(deploy(a=..., b=..., gone=...)(a=1, b=2, gone=3))
    changed = deploy(b=..., a=..., added=9)
    assert_same(decode(payload), changed(a=1, b=2))
    deploy(a=..., needed=...)
    with pytest.raises(UnreadableValue, match="'needed'"):
        decode(payload)


def test_classes_from_two_calls_of_one_function_stay_apart():
    def define():
        @dataclass
        class Local:
            x: int

        return Local

    values = [define()(1), define()(1)]
    assert decode(encode(values)) == values


def test_a_digest_ignores_order_that_equality_ignores():
    one = {"a": 1, "b": [{(1,): 1, (2,): 2}, Counter("xy"), Box(item={"p": 1, "q": 2})]}
    box = Box(item={"q": 2, "p": 1}, colour=Colour.RED)
    other = {"b": [{(2,): 2, (1,): 1}, Counter("yx"), box], "a": 1}
    assert digest(encode(one)) == digest(encode(other))


def test_different_values_have_different_digests():
    values = [*LEAVES, [], {}, (), set(), [1, 2], [2, 1], (1, 2), {1: 2}, {2: 1}, [[1], 2]]
    values += [Page(1), Book(1), Book(2), OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)]
    digests = {digest(encode(value)) for value in values}
    assert len(digests) == len(values)
    assert set(map(len, digests)) == {16}


def damaged(rng, payload):
    data = bytearray(payload)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(data)


def test_decode_raises_only_unreadable_value_on_any_bytes():
    rng = random.Random(2)
    seeds = [encode(random_value(rng, 2)) for _ in range(200)]
    payloads = [damaged(rng, rng.choice(seeds)) for _ in range(5000)]
    payloads += [rng.randbytes(rng.randrange(12)) for _ in range(2000)]
    payloads += [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", encode(())[1:]]
    refused = 0
    for payload in payloads:
        try:
            decode(payload)
        except UnreadableValue:
            refused += 1
    assert len(payloads) / 2 < refused < len(payloads)
