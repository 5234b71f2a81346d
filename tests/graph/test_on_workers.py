"""What a definition promises, seen from real workers."""

import asyncio
import json
import sys

import pytest

from flowq import Executor, Limit, Retry, RetryAfter, RunFailed, WorkflowContext, executor, handler
from flowq.agents import Agent, ChatResponse, Message, ToolCall
from tests.graph.builders import handling, starting
from tests.graph.test_choice import Envelope, Invoice, Refund
from tests.support.shapes import alone, echo, outputs

pytestmark = pytest.mark.usefixtures("workers")


@alone(retry=Retry(3, backoff=0, on=ConnectionError))
async def in_a_task_group(plan: list[str], ctx: WorkflowContext) -> int:
    async def call():
        if ctx.attempt <= len(plan):
            errors = {"net": ConnectionError("the bank is down"), "busy": RetryAfter(0)}
            raise errors[plan[ctx.attempt - 1]]

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(call())
    return ctx.attempt


def test_an_error_inside_a_task_group_is_retried_and_named():
    assert outputs(in_a_task_group.submit(["net", "busy"])) == [3]
    with pytest.raises(RunFailed) as failure:
        in_a_task_group.submit(["net"] * 3).result(30)
    assert (failure.value.error_type, failure.value.message) == (
        "ConnectionError",
        "the bank is down",
    )


CENTURY = 100 * 365 * 86400
items = echo("items", limit=Limit("fastest", rate="1/0.001s"))
each = echo(
    "each",
    timeout=CENTURY,
    retry=Retry(sys.maxsize, backoff=CENTURY),
    limit=Limit("widest", concurrency=sys.maxsize, rate=f"{sys.maxsize}/36500day"),
)
utmost = (
    starting(items, version=sys.maxsize, max_iterations=sys.maxsize, retention=CENTURY)
    .add_map_edges(items, each, echo("all"), sys.maxsize)
    .build()
)


def test_the_largest_numbers_that_are_accepted_also_run():
    assert outputs(utmost.submit([1, 2, 3])) == [[1, 2, 3]]


@executor
def charge(_: Envelope[Invoice]) -> str:
    return "charged"


@executor
def refund(_: Envelope[Refund]) -> str:
    return "refunded"


post = echo("post")
desk = handling(Envelope[Invoice], Envelope[Refund])
sorting = starting(post).add_fan_out_edges(post, [charge, refund, desk]).build()


@pytest.mark.parametrize("message", [Envelope[Refund](), Envelope(body=Refund())])
def test_a_refund_reaches_only_what_takes_refunds(message):
    assert set(outputs(sorting.submit(message))) == {"refunded", 1}


@executor
def no_refunds(_: int) -> list[Refund]:
    return []


ledger = handling(list[Invoice], list[Refund])
emptied = starting(no_refunds).add_edge(no_refunds, ledger).build()


def test_an_empty_list_goes_to_the_handler_of_the_type_that_its_sender_declares():
    assert outputs(emptied.submit(0)) == [1]


@alone
async def optional_context(n: int, scale: int = 2, ctx: WorkflowContext | None = None) -> None:
    await ctx.yield_output(n * scale)


def test_an_optional_context_is_passed():
    assert outputs(optional_context.submit(2)) == [4]


class Dictating:
    """A model that has the prompt noted, and then says so."""

    async def get_response(self, messages, *, options=None):
        if messages[-1].role == "tool":
            return ChatResponse(Message("assistant", "Noted."), finish_reason="stop")
        call = ToolCall("note", json.dumps({"text": messages[-1].text}), id="call")
        return ChatResponse(Message("assistant", "", (call,)), finish_reason="tool_calls")

    async def get_streaming_response(self, messages, *, options=None):
        raise NotImplementedError


class Secretary(Executor):
    def __init__(self):
        super().__init__("secretary")
        self.notes = []
        self.actions = {"note": self.note}
        self.agent = Agent(Dictating(), tools=[self.note])

    def note(self, text: str) -> None:
        """Write it down."""
        self.notes.append(text)

    @handler
    async def take_down(self, text: str) -> list[str]:
        self.actions["note"](text.upper())
        await self.agent.run(text)
        return self.notes


@executor
async def dictate(texts: list[str], ctx: WorkflowContext[str]) -> None:
    for text in texts:
        await ctx.send_message(text)


dictation = starting(dictate).add_edge(dictate, Secretary()).build()


def test_bound_methods_and_tools_act_on_their_own_run_alone():
    runs = {text: dictation.submit([text, "z"]) for text in "abcdef"}
    for text, run in runs.items():
        assert outputs(run)[-1] == [text.upper(), text, "Z", "z"]
