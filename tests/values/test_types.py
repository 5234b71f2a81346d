import abc
import json
import random
import threading
import typing
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    Never,
    NewType,
    NotRequired,
    Protocol,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import pydantic
import pytest
from typing_extensions import TypeAliasType

from flowq.errors import InvalidInput, UnreadableValue, UnsupportedValue
from flowq.values.codec import check_type
from flowq.values.json import from_json, to_json
from flowq.values.types import (
    describe,
    describe_value,
    dump_type,
    element_type,
    load_type,
    matcher,
    may_match,
)
from tests.values.test_codec import Access, Box, Colour, Point, damaged, random_value

T = TypeVar("T")
UserId = NewType("UserId", int)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Tree(TypedDict):
    name: str
    children: "NotRequired[list[Tree]]"


class Named(Protocol):
    name: str


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Animal:
    pass


class Plain:
    pass


@dataclass
class Dog(Animal):
    name: str
    friends: "list[Dog]" = field(default_factory=list)


@dataclass
class Holder(Generic[T]):
    item: T


@dataclass
class Guarded:
    unknown: "NotImported"  # noqa: F821
    lock: threading.Lock


class Contact(pydantic.BaseModel):
    site: pydantic.HttpUrl
    seen: pydantic.AwareDatetime


# An annotation, a value that it accepts, and one that it does not.
CASES = [
    (None, None, 0),
    (float, 1, "1"),
    (int | None, None, 1.0),
    (Literal[1, "a", Colour.RED], Colour.RED, True),
    (Annotated[int, []], 1, "1"),
    (UserId, 1, "1"),
    (Pair[int], (1, 2), (1, "2")),
    (TypeVar("Bound", bound=str), "a", 1),
    (list[int], [1], [1, "a"]),
    (typing.List, ["a"], ()),  # noqa: UP006
    (set[str], {"a"}, {1}),
    (dict[str, list[int]], {"a": [1]}, {"a": ["b"]}),
    (Mapping[int, Any], {1: 1}, {"a": 1}),
    (Counter[str], Counter("a"), Counter([1])),
    (Sequence[int], (1,), ["a"]),
    (tuple, (1, "a"), [1]),
    (tuple[()], (), (1,)),
    (tuple[int, ...], (1, 2), (1, "a")),
    (tuple[int, str], (1, "a"), (1,)),
    (Tree, {"name": "a", "children": [{"name": "b"}]}, {"name": "a", "children": [{}]}),
    (Named, Dog("a"), 1),
    (Animal, Dog("a"), Plain()),
    (Holder[int], Holder(1), 1),
    (Box[int], Box(item=1), 1),
]


@pytest.mark.parametrize(("annotation", "good", "bad"), CASES)
def test_a_type_accepts_its_values_only_here_and_after_a_journey(annotation, good, bad):
    for declared in (annotation, load_type(dump_type(annotation))):
        assert matcher(declared)(good)
        assert not matcher(declared)(bad)
        assert may_match(annotation, declared)


def test_any_accepts_all_and_never_nothing():
    assert all(matcher(annotation)(Plain()) for annotation in (Any, object, T))
    assert not matcher(Never)(None)


def test_equal_annotations_share_one_matcher():
    assert matcher(list[int | str]) is matcher(list[str | int])


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (int, float, True),
        (Animal, Dog, True),
        (Any, Dog, True),
        (int | str, str, True),
        (Literal["a"], str, True),
        (list, list[str], True),
        (list[int], Sequence[float], True),
        (tuple[int, int], Sequence[int], True),
        (dict[str, int], Iterable[str], True),
        (Tree, dict[str, Any], True),
        (Colour, str, True),
        (int, str, False),
        (Dog, Plain, False),
        (Never, Any, False),
        (Literal["a"], Literal["b"], False),
        (list[int], list[str], False),
        (list[int], set[int], False),
        (dict[str, int], Mapping[str, str], False),
        (tuple[int, str], tuple[int, ...], False),
        (tuple[int], tuple[int, int], False),
        (Tree, dict[str, int], False),
    ],
)
def test_types_may_match_unless_they_share_no_value(one, other, expected):
    assert may_match(one, other) is may_match(other, one) is expected


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (list[int], int),
        (Sequence[int] | list[str] | None, int | str),
        *((annotation, Any) for annotation in (list, Any, object)),
        *((annotation, Never) for annotation in (str, tuple[int, ...], dict[str, int])),
    ],
)
def test_element_type_is_what_a_list_may_hold(annotation, expected):
    assert element_type(annotation) == expected


def test_descriptions_are_short_and_hold_no_content():
    assert describe(dict[str, tuple[Dog, ...]] | None) == "dict[str, tuple[Dog, ...]] | None"
    assert describe(Annotated[Sequence[UserId], 1]) == "Sequence[UserId]"
    assert describe_value({"secret": [1, "secret"]}) == "dict[str, list[int | str]]"


@pytest.mark.parametrize(
    "annotation", [Any, object, T, Shape, Dog, Contact, int | Plain, *(case[0] for case in CASES)]
)
def test_a_type_that_may_be_carried_passes(annotation):
    assert check_type(annotation) is None


@pytest.mark.parametrize(
    ("annotation", "named"),
    [
        (threading.Lock, "threading.Lock"),
        (list[threading.Lock], "threading.Lock"),
        (Plain | None, "Plain"),
        (Mapping[str, Plain], "Plain"),
        (Guarded, "Guarded.lock"),
        (Holder[Plain], "Holder.item"),
    ],
)
def test_a_type_that_can_never_be_carried_is_refused(annotation, named):
    with pytest.raises(UnsupportedValue, match=named):
        check_type(annotation)


def test_a_class_that_is_not_loaded_is_named_and_matches_nothing():
    loaded = load_type(dump_type(list[Dog] | None).replace(b"Dog", b"Cat"))
    assert describe(loaded) == "list[Cat] | None"
    assert not matcher(loaded)([Dog("a")])


def test_load_type_raises_only_unreadable_value_on_any_bytes():
    rng = random.Random(3)
    seeds = [dump_type(case[0]) for case in CASES]
    refused = 0
    for _ in range(1000):
        try:
            assert describe(load_type(damaged(rng, rng.choice(seeds))))
        except UnreadableValue:
            refused += 1
    assert 500 < refused < 1000


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Dog, Dog("a", [Dog("b")])),
        (Holder[UUID], Holder(UUID(int=1))),
        (Point, Point(1, 2)),
        (Box[Decimal], Box[Decimal](item=Decimal("1.10"))),
        (Tree, {"name": "a"}),
        (tuple[Colour, Access, Path], (Colour.RED, Access(3), Path("a"))),
        (dict[tuple[int, int], set[bytes]], {(1, 2): {b"\xff"}}),
        (Sequence[datetime | timedelta | None], [datetime.now(UTC), timedelta(1), None]),
        (Counter[int], Counter([1, 1])),
        (Decimal | str, "1"),
        (float, float("inf")),
    ],
)
def test_json_is_read_back_as_the_declared_type(annotation, value):
    got = from_json(json.loads(json.dumps(to_json(value))), annotation)
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("annotation", "data", "problem"),
    [
        (Dog | None, {"name": "a", "friends": [{"name": 1}]}, r"^input\.friends\[0\]\.name "),
        (Dog, {}, "'name'"),
        (Dog, {"name": "a", "nmae": 1}, "'nmae'"),
        (list[Box[int]], [{"item": "a"}], r"^input\[0\]\.item: "),
        (dict[int, int], {"a": 1}, r"key of input\['a'\]"),
        (tuple[int, int], [1], "2 items"),
        (Colour, "blue", '"red"'),
        (int, True, "whole number"),
        (Decimal, "a", "9.99"),
        (set[Any], [[1]], "unhashable"),
    ],
)
def test_json_that_does_not_fit_is_refused_with_its_path(annotation, data, problem):
    with pytest.raises(InvalidInput, match=problem):
        from_json(data, annotation)


def test_any_carried_value_becomes_standard_json():
    rng = random.Random(4)
    for _ in range(200):
        data = to_json(random_value(rng))
        text = json.dumps(data, allow_nan=False, ensure_ascii=False)
        assert json.loads(text) == data
