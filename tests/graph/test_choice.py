"""Which handler and which targets get a message. No Redis is involved."""

import enum
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import (
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    TypedDict,
    TypeVar,
)

import pydantic
import pytest
from typing_extensions import TypeAliasType

from flowq import Executor, InvalidInput, InvalidWorkflow, handler, response_handler
from tests.graph.builders import handling, refused, starting, takes

T = TypeVar("T")
U = TypeVar("U")
UserId = NewType("UserId", int)
OrderId = NewType("OrderId", int)
Json = TypeAliasType("Json", "dict[str, Json] | list[Json] | int")


class Invoice(pydantic.BaseModel):
    pass


class Refund(pydantic.BaseModel):
    pass


class Envelope(pydantic.BaseModel, Generic[T]):
    body: T | None = None


class RefundEnvelope(Envelope[Refund]):
    pass


class Signed(Envelope[U], Generic[U]):
    pass


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Crate(Box[U]):
    pass


@dataclass
class Page(Generic[T]):
    items: list[T]
    next: "Page[T] | None" = None


@dataclass
class Refunds(Page[Refund]):
    pass


@dataclass
class Outcome(Generic[T]):
    value: T | None


@dataclass
class Reference(Generic[T]):
    id: int


@dataclass
class Doc:
    pass


@dataclass
class Pdf(Doc):
    name: str = ""


@dataclass
class Urgent:
    pass


@dataclass
class UrgentDoc(Urgent, Doc):
    pass


class Point(NamedTuple):
    x: int
    y: int


class Colour(enum.StrEnum):
    RED = "red"


class Named(Protocol):
    name: str


class Titled(Protocol):
    title: str


class Charge(TypedDict):
    amount: int


class Credit(TypedDict):
    amount: int


class Explained(TypedDict):
    amount: int
    reason: str


class Dated(TypedDict):
    amount: int
    day: int


class Noted(TypedDict):
    amount: int
    note: NotRequired[str]


class Opened(TypedDict):
    kind: Literal["opened"]


class Closed(TypedDict):
    kind: Literal["closed"]


def chosen(types, value):
    found = starting(handling(*types)).build().start_node.handler_for((value,))
    return found and found.takes[0]


def fanning_out(sends, *types):
    source = takes("source", Any, sends)
    targets = [takes(f"t{n}", each) for n, each in enumerate(types)]
    return starting(source).add_fan_out_edges(source, targets)


def reached(types, value, sends=Any):
    [outlet] = fanning_out(sends, *types).build().start_node.outlets.values()
    return [outlet.carried[target] for target in outlet.takers(value, None)]


# A value, its type, and a type that it is not of.
APART = [
    (Envelope[Refund](body=Refund()), Envelope[Refund], Envelope[Invoice]),
    (Envelope[Refund](), Envelope[Refund], Envelope[Invoice]),
    (Envelope(body=Refund()), Envelope[Refund], Envelope[Invoice]),
    (Envelope[Any](body=Refund()), Envelope[Refund], Envelope[Invoice]),
    (Envelope[list](body=[1]), Envelope[list[int]], Envelope[list[str]]),
    (RefundEnvelope(), Envelope[Refund], Envelope[Invoice]),
    (Signed[Refund](), Envelope[Refund], Envelope[Invoice]),
    (Envelope[Doc](body=Pdf()), Envelope[Doc], Envelope[Pdf]),
    ([Envelope[Refund]()], list[Envelope[Refund]], list[Envelope[Invoice]]),
    (Box(Refund()), Box[Refund], Box[Invoice]),
    (Crate(Refund()), Crate[Refund], Crate[Invoice]),
    (Box(Box("a")), Box[Box[str]], Box[Box[int]]),
    (Page([], Page([Refund()])), Page[Refund], Page[Invoice]),
    (Refunds([]), Page[Refund], Page[Invoice]),
    ({"a": [Refund()]}, dict[str, list[Refund]], dict[str, list[Invoice]]),
    ({"kind": "closed"}, Closed, Opened),
    ({"amount": 1, "day": 1}, Dated, Explained),
    ("", str, Sequence[int]),
    (True, Literal[True], Literal[1]),
    (1.0, float, int),
    (Pdf(), Named, Titled),
    ({"a": [{"b": "c"}]}, dict[str, list[dict[str, str]]], dict[str, Json] | None),
]


@pytest.mark.parametrize(("value", "right", "wrong"), APART)
def test_a_message_reaches_only_the_handler_and_the_target_of_its_type(value, right, wrong):
    for types in ([right, wrong], [wrong, right]):
        assert chosen(types, value) == right
        assert reached(types, value) == [right]


# A value, its narrower type and its wider one.
NESTED = [
    ("hello", str, Sequence[str]),
    (b"hello", bytes, Iterable[int]),
    ([Pdf()], list[Pdf], list[Doc]),
    ([], list[Pdf], list[Doc]),
    ([1], list[int], Sequence[float]),
    ([1], list[int], list),
    ({"a": 1}, dict[str, int], Mapping[str, Any]),
    (Counter("a"), Counter[str], dict[str, int]),
    ((1, 2), tuple[int, int], tuple[int, ...]),
    (Point(1, 2), Point, tuple[int, int]),
    (1, int, float),
    (True, bool, int),
    (1, int, int | str),
    (1, int | str, float | None),
    (None, None | int, object),
    ("a", Literal["a"], Literal["a", "b"]),
    ("a", Literal["a", 1], str),
    (Colour.RED, Colour, str),
    (Pdf(), Pdf, Named),
    ({"amount": 1}, Charge, dict[str, Any]),
    ({"amount": 1, "reason": ""}, Explained, Charge),
    (RefundEnvelope(), RefundEnvelope, Envelope[Refund]),
    (Envelope[Pdf](), Envelope[Pdf], Envelope[Doc]),
    (Envelope[Pdf](), Envelope[Pdf], Envelope),
    (Crate(1), Crate[int], Box[float]),
    (Box(1), Box[int], Box),
    ([UserId(1)], list[UserId], Sequence[UserId]),
]


@pytest.mark.parametrize(("value", "narrow", "wide"), NESTED)
def test_the_narrowest_handler_gets_a_message_and_so_does_every_target(value, narrow, wide):
    for types in ([narrow, wide], [wide, narrow]):
        assert chosen(types, value) == narrow
        assert reached(types, value) == types


LOOK_ALIKES = [
    (UserId, OrderId),
    (list[UserId], list[OrderId]),
    (tuple[UserId, OrderId], tuple[OrderId, UserId]),
    (Envelope[UserId], Envelope[OrderId]),
    (Charge, Credit),
    (Charge, Noted),
    (Reference[Invoice], Reference[Refund]),
    (Outcome[Invoice], Outcome[Refund]),
]


@pytest.mark.parametrize(("one", "other"), LOOK_ALIKES)
def test_types_that_look_alike_at_run_time_are_refused(one, other):
    refused(starting(handling(one, other)), "cannot tell at run time.*dataclass")
    for sends in (Any, one, one | other):
        refused(fanning_out(sends, one, other), "cannot be told from.*dataclass")


@pytest.mark.parametrize("plain", [int, float, object])
def test_a_handler_of_a_new_type_may_not_take_the_plain_values_of_another(plain):
    refused(starting(handling(UserId, plain)), "cannot tell at run time")


def test_a_target_of_a_new_type_may_not_get_the_plain_values_that_its_source_declares():
    refused(fanning_out(UserId | int, UserId, int), "'t0' takes UserId.*each int")


@pytest.mark.parametrize(
    ("sends", "types"),
    [
        (UserId, [UserId, int]),
        (int, [UserId]),
        (UserId | OrderId, [int, UserId | OrderId]),
        (Charge, [Credit]),
        (Any, [UserId, UserId, int]),
    ],
)
def test_names_that_decide_nothing_are_no_trouble(sends, types):
    assert reached(types, {"amount": 1} if sends is Charge else 1, sends) == types


def test_conditions_may_tell_apart_what_the_types_cannot():
    source, users, orders = takes("s", Any, Any), takes("u", UserId), takes("o", OrderId)
    builder = starting(source).add_edge(source, users, bool).add_edge(source, orders, bool)
    assert len(builder.build().nodes) == 3


@pytest.mark.parametrize(
    ("one", "other", "shared", "named", "value"),
    [
        (int | str, int | bytes, int, "int", 1),
        (Literal["a", "b"], Literal["b", "c"], Literal["b"], r"Literal\['b'\]", "b"),
        (list[Doc], Sequence[Pdf], list[Pdf], r"list\[Pdf\]", [Pdf()]),
        (tuple[int, Any], tuple[Any, int], tuple[int, int], r"tuple\[int, int\]", (1, 1)),
        (Box[int | str], Box[int | None], Box[int], r"Box\[int\]", Box(1)),
        (Doc, Urgent, UrgentDoc, "UrgentDoc", UrgentDoc()),
        (Doc, Named, Pdf, "Pdf", Pdf()),
    ],
)
def test_handlers_that_overlap_need_one_for_what_they_share(one, other, shared, named, value):
    refused(starting(handling(one, other)), f"{named} fits both .* add a handler")
    assert chosen([one, other, shared], value) == shared


def test_a_value_that_build_could_not_foresee_fails_rather_than_take_either_handler():
    with pytest.raises(InvalidInput, match=r"fits both .*\(Dated\) and .*\(Explained\)"):
        chosen([Dated, Explained], {"amount": 1, "day": 1, "reason": ""})
    with pytest.raises(InvalidInput, match="this Envelope fits both"):
        chosen([Envelope[Invoice], Envelope[Refund]], Envelope())


@pytest.mark.parametrize(
    ("first", "second", "empty"),
    [
        (list[Invoice], list[Refund], []),
        (list[Dated], list[Explained], []),
        (dict[str, set[int]], dict[str, set[str]], {"a": set()}),
        (Page[Invoice], Page[Refund], Page([])),
    ],
)
def test_an_empty_container_goes_by_its_senders_type_or_to_the_first_handler(first, second, empty):
    source, target = takes("source", Any, second), handling(first, second)
    node = starting(source).add_edge(source, target).build().nodes[target.id]
    assert node.handler_for((empty,), ["source"]).takes == (second,)
    assert node.handler_for((empty,)).takes == (first,)


def test_an_edge_between_two_kinds_of_one_generic_class_is_refused():
    refused(fanning_out(Envelope[Refund], Envelope[Invoice]), "can carry nothing")
    refused(fanning_out(Box[Refund], Box[Invoice]), "can carry nothing")


class Asking(Executor):
    @handler
    def ask(self, message: int) -> None: ...

    @response_handler
    def any_doc(self, request: Doc, response: float) -> None: ...

    @response_handler
    def pdf(self, request: Pdf, response: int) -> None: ...


def test_a_response_goes_to_the_handler_that_is_narrowest_in_both_types():
    node = starting(Asking("asking")).build().start_node
    assert node.handler_for((Pdf(), 1)).name == "Asking.pdf"
    assert node.handler_for((Pdf(), 1.5)).name == "Asking.any_doc"

    class Crossed(Asking):
        @response_handler
        def yes_or_no(self, request: Doc, response: bool) -> None: ...

    refused(starting(Crossed("crossed")), r"tuple\[Pdf, bool\] fits both")


class Reader(Executor):
    @handler
    def doc(self, message: Doc) -> None: ...

    @handler
    def pdf(self, message: Pdf) -> None: ...


def test_an_override_of_a_handler_must_be_marked_or_drop_it():
    class Unmarked(Reader):
        def pdf(self, message: Pdf) -> None: ...

    class Marked(Unmarked):
        @handler
        def pdf(self, message: Pdf) -> None: ...

    class Dropped(Reader):
        pdf = None

    refused(starting(Unmarked("a")), "Unmarked.pdf overrides the handler Reader.pdf.*pdf = None")
    for cls, function in [(Marked, Marked.pdf), (Dropped, Reader.doc)]:
        assert starting(cls("a")).build().start_node.handler_for((Pdf(),)).function is function


@pytest.mark.parametrize(
    "decorator",
    [staticmethod, classmethod, functools.cache, lambda method: lambda *given: method(*given)],
)
def test_a_handler_that_a_decorator_hides_is_refused(decorator):
    class Hidden(Reader):
        @decorator
        @handler
        def text(self, message: str) -> None: ...

    with pytest.raises(InvalidWorkflow, match=r"hides the handler Hidden\.text"):
        starting(Hidden("a")).build()
