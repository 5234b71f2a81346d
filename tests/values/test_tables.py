"""A long list is stored by columns, and nobody can tell."""

import random
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from functools import cached_property
from typing import Any

import pydantic
import pytest

from flowq.errors import UnreadableValue, UnsupportedValue
from flowq.values.codec import decode, digest, encode
from tests.values import test_codec
from tests.values.test_codec import (
    LEAVES,
    Book,
    Box,
    Colour,
    Frozen,
    Page,
    Point,
    assert_same,
    damaged,
    random_value,
)


def random_maker(rng, depth=3):
    """A function whose values have one shape, as the items of a real list do."""
    if depth == 0 or rng.random() < 0.2:
        leaves = rng.sample(LEAVES, rng.choice([1, 1, 2, 3, 20]))
        return lambda: rng.choice(leaves)
    one, other = random_maker(rng, depth - 1), random_maker(rng, depth - 1)
    return rng.choice(
        [
            lambda: Page(one()),
            lambda: Frozen(one()),
            lambda: Point(one(), other()),
            lambda: Box(item=one(), **rng.choice([{}, {"colour": Colour.RED}])),
            lambda: (one(), other()),
            lambda: [one() for _ in range(rng.randrange(3))],
            lambda: {"a": one()},
            lambda: rng.choice([one, other])(),
            lambda: random_value(rng, 1),
        ]
    )


def random_lists(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        make = random_maker(rng)
        yield [make() for _ in range(rng.choice([16, 17, 40]))]


def test_random_lists_arrive_unchanged_and_outline_as_their_items_do():
    for items in random_lists(1, 200):
        payload = encode(items)
        assert_same(decode(payload), items)
        assert encode(decode(payload)) == payload
        outlines = [decode(encode(item), outline=True) for item in items]
        assert repr(decode(payload, outline=True)) == repr(outlines)


def test_a_class_is_named_once_however_many_instances_there_are():
    assert encode([Book([Page(n)]) for n in range(100)]).count(b"Page") == 1


def test_equal_zones_keep_their_own_names():
    zones = [timezone(timedelta(hours=1), name) for name in "AB" * 8]
    assert [zone.tzname(None) for zone in decode(encode(zones))] == list("AB" * 8)


def test_each_model_keeps_its_own_whole_state():
    class Open(pydantic.BaseModel, extra="allow"):
        a: int = 0
        at: datetime | None = None

    class Private(Open):
        _seen: int = 0

    for cls in (Open, Private):
        sent = [cls(), cls(a=1), cls(more=2), cls(at="2030-01-01T00:00Z")] * 4
        sent[-1] = cls(at=datetime(2030, 1, 1, tzinfo=UTC))
        got = decode(encode(sent))
        assert got == sent
        assert [each.model_fields_set for each in got] == [each.model_fields_set for each in sent]
        assert encode(got) == encode(sent)
        got[0].a = 5
        assert got[4].model_fields_set == set()


@pytest.mark.parametrize("slots", [False, True])
def test_one_odd_record_among_many_keeps_its_state(slots):
    @dataclass(slots=slots)
    class Row:
        a: int
        later: int = field(init=False, repr=False, compare=False)

    rows = [Row(n) for n in range(16)]
    for row in rows[1:]:
        row.later = 1
    assert [hasattr(row, "later") for row in decode(encode(rows))] == [False] + [True] * 15


def test_other_attributes_come_along_and_caches_do_not():
    @dataclass
    class Row:
        a: int

        @cached_property
        def double(self):
            return self.a * 2

    rows = [Row(n) for n in range(16)]
    before = encode(rows)
    assert rows[3].double == 6
    assert encode(rows) == before
    for count in (1, 16):
        for row in rows[:count]:
            row.note = "kept"
        assert sum(hasattr(row, "note") for row in decode(encode(rows))) == count


@pytest.mark.parametrize("define", [test_codec.as_dataclass, test_codec.as_model])
def test_a_stored_list_follows_changes_to_its_class(define, monkeypatch):
    def deploy(**fields):
        cls = define(**fields)
        cls.__module__ = test_codec.__name__
        monkeypatch.setattr(test_codec, "Versioned", cls, raising=False)
        return cls

    payload = encode([deploy(a=..., b=...)(a=1, b=2)] * 16)
    changed = deploy(b=..., added=9)
    assert_same(decode(payload), [changed(b=2)] * 16)


def test_a_refusal_names_the_item_at_fault():
    books = [Book([Page(), Page()]) for _ in range(20)]
    books[17].pages[1].lock = threading.Lock()
    with pytest.raises(UnsupportedValue, match=r"^message\[17\]\.pages\[1\]\.lock "):
        encode(books)


@pytest.mark.parametrize("children", [1, 15, 2000])
def test_a_cycle_through_a_long_list_is_refused(children):
    parent = Book([])
    parent.pages += [Page(parent) for _ in range(children)]
    with pytest.raises(UnsupportedValue, match=r"^message\[0\]\.pages\[0\]\.lock refers back"):
        encode([parent] * 20)


def test_a_long_list_counts_as_one_level():
    value: Any = 1
    for _ in range(199):
        value = Page(value)
    assert encode(decode(encode([value] * 16))) == encode([value] * 16)
    with pytest.raises(UnsupportedValue, match="200 levels"):
        encode([Page(value)] * 16)


def test_a_digest_ignores_in_a_long_list_what_it_ignores_elsewhere():
    one = [Box(item={"p": 1, "q": (2,)})] * 16
    other = [Box(item={"q": (2,), "p": 1}, colour=Colour.RED) for _ in range(16)]
    assert digest(encode(one)) == digest(encode(other))
    assert digest(encode([*one, None])) != digest(encode([None, *one]))


def test_decode_raises_only_unreadable_value_on_damaged_tables():
    rng = random.Random(2)
    seeds = list(map(encode, random_lists(2, 60)))
    refused = 0
    for _ in range(3000):
        try:
            decode(damaged(rng, rng.choice(seeds)), outline=rng.random() < 0.3)
        except UnreadableValue:
            refused += 1
    assert 1000 < refused < 3000
