"""How a handler's parameters and annotations are read. No Redis is involved."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Never, NewType, TypeVar

import pytest
from typing_extensions import TypeAliasType

from flowq import FunctionExecutor, WorkflowContext
from tests.graph.builders import refused, starting

if TYPE_CHECKING:
    from fractions import Fraction

    from flowq import SyncWorkflowContext

T = TypeVar("T")
Ctx = TypeAliasType("Ctx", WorkflowContext[int])
Quoted = TypeAliasType("Quoted", "WorkflowContext[int]")
Sending = TypeAliasType("Sending", WorkflowContext[T], type_params=(T,))


@dataclass
class Order:
    pass


def read(function, **options):
    return starting(FunctionExecutor(function, "a", **options)).build().start_node.handlers[0]


def optional(n: int, c: WorkflowContext[int] | None = None):
    return c


def spelt_out(n: int, c: WorkflowContext[int] | None = None):
    return c


def annotated(n: int, c: Annotated[WorkflowContext[int], "note"]):
    return c


def aliased(n: int, c: Ctx):
    return c


def quoted(n: int, c: Quoted | None = None):
    return c


def generic(n: int, c: Sending[int]):
    return c


def for_type_checkers(n: int, c: SyncWorkflowContext[int]):
    return c


def by_keyword(n: int, *, c: WorkflowContext[int]):
    return c


def after_a_default(n: int, scale: Fraction | None = None, c: Ctx | None = None):
    return c


def scaled(n: int, scale: int, c: WorkflowContext[int]):
    return c


@pytest.mark.parametrize(
    "function",
    [
        *(optional, spelt_out, annotated, aliased, quoted, generic, for_type_checkers),
        *(by_keyword, after_a_default, functools.partial(scaled, scale=2)),
    ],
)
def test_a_parameter_that_is_annotated_as_a_context_gets_it(function):
    handler = read(function)
    assert (handler.wants_context, handler.sends) == (True, int)
    assert handler.function(1, "the context") == "the context"


@pytest.mark.parametrize(
    "function",
    [lambda n, ctx: ctx, lambda n, ctx=None: ctx, lambda n, *, context: context, lambda n, _: _],
)
def test_a_parameter_with_no_annotation_gets_the_context_by_its_name(function):
    handler = read(function)
    assert handler.wants_context
    assert handler.function(1, "the context") == "the context"


def anything(n: int, b: Any = 3): ...
def prompted(n: int, context="none"): ...
def own_context(n: int, ctx: dict | None = None): ...


@pytest.mark.parametrize("function", [anything, prompted, own_context, lambda n, *ctx: 0])
def test_any_other_parameter_keeps_its_default(function):
    assert not read(function).wants_context


def add(a: int, b): ...
def add_any(a: int, b: Any): ...
def add_later(a: int, b, ctx: WorkflowContext): ...
def backwards(ctx: WorkflowContext, n: int = 0): ...
def out_of_reach(a: int, b: int = 0, ctx: Ctx = None, /): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (add, "Give 'b' a default value, or if it is the context, name it ctx"),
        (add_any, "Give 'b' a default value, or"),
        (add_later, r"Give 'b' a default value\."),
        (backwards, r"must take \(message\) or \(message, ctx\)"),
        (out_of_reach, r"must take \(message\) or \(message, ctx\)"),
        (max, "cannot be read. Wrap it in a def"),
    ],
)
def test_a_parameter_that_nothing_would_fill_is_refused(function, advice):
    refused(starting(FunctionExecutor(function)), advice)


async def price(currency: str, order: Order) -> Order: ...


class Pricer:
    @dataclass
    class Quote:
        pass

    async def __call__(self, order: Order) -> Order: ...
    async def price(self, currency: str, order: Order) -> Order: ...
    def quote(self, order: Order) -> Quote: ...


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(price, "EUR"),
        functools.partial(functools.cache(price), "EUR"),
        functools.partial(Pricer().price, "EUR"),
        functools.partial(Pricer()),
        Pricer(),
    ],
)
def test_annotations_are_read_where_the_function_was_written(function):
    handler = read(function)
    assert (handler.takes, handler.returns, handler.is_async) == ((Order,), Order, True)


def test_a_methods_annotations_may_name_a_class_inside_its_own():
    assert read(Pricer().quote).returns is Pricer.Quote


def test_annotations_may_name_any_type_or_module_of_the_enclosing_function():
    import decimal

    Cents = NewType("Cents", int)
    Amounts = TypeAliasType("Amounts", list[int])

    def convert(amount: decimal.Decimal | Amounts) -> Cents: ...

    handler = read(functools.partial(convert))
    assert (handler.takes, handler.returns) == ((decimal.Decimal | Amounts,), Cents)


def hidden_message(n: Fraction) -> int: ...
def hidden_result(n: int) -> Fraction: ...
def hidden_sends(n: int, c: WorkflowContext[Fraction]) -> None: ...


@pytest.mark.parametrize(
    ("function", "option", "declared"),
    [
        (hidden_message, "input", ((float,), Never, int)),
        (hidden_result, "output", ((int,), float, float)),
        (hidden_sends, "output", ((int,), float, Never)),
    ],
)
def test_the_advice_for_a_type_under_type_checking_works(function, option, declared):
    refused(starting(FunctionExecutor(function)), f"'Fraction' is not defined.* as {option}=")
    handler = read(function, **{option: float})
    assert (handler.takes, handler.sends, handler.returns) == declared


@pytest.mark.parametrize("given", [5, [int, str], "not a type"])
def test_what_is_given_as_a_type_must_be_one(given):
    refused(starting(FunctionExecutor(lambda n: n, "a", input=given)), "cannot be read")


NEWEST_SYNTAX = {
    (3, 11): "Ctx = WorkflowContext[int]\ndef handle(n: int, c: Ctx) -> 'Missing': ...",
    (
        3,
        12,
    ): "type Ctx = WorkflowContext[int]\ndef handle[N: int](n: 'N', c: Ctx) -> 'Missing': ...",
    (3, 14): "type Ctx = WorkflowContext[int]\ndef handle(n: int, c: Ctx) -> Missing: ...",
}


@pytest.mark.parametrize("version", [each for each in NEWEST_SYNTAX if each <= sys.version_info])
def test_the_syntax_of_each_python_is_read(version):
    module = {"WorkflowContext": WorkflowContext}
    exec(compile(NEWEST_SYNTAX[version], "<module>", "exec", dont_inherit=True), module)
    handler = read(module["handle"], workflow_output=str)
    assert (handler.sends, handler.returns, handler.tests[0]("a")) == (int, str, False)
