"""Workflows that both flowq 0.1.0 and this release run. They use only what the two share."""

import asyncio
import os
from typing import Any

import flowq
from flowq import (
    Executor,
    Failed,
    Limit,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    WorkflowExecutor,
    WorkflowRunState,
    executor,
    handler,
    response_handler,
)
from tests.support import probe

UPGRADED = "upgraded"
"""The gate that is shut until the old workers have gone."""
UNSERVED = "unserved"
HOUR = 3600
HUGE = bytes(range(256)) * 10_000
IS_OLD = not hasattr(flowq, "NotKept")


def graph(name, start, **options):
    return WorkflowBuilder(name=name, start_executor=start, **options)


def alone(**options):
    return lambda function: graph(function.__name__, executor(**options)(function)).build()


def echo(id, **options):
    async def pass_on(message: Any) -> Any:
        return message

    return flowq.FunctionExecutor(pass_on, id, **options)


@executor
async def spread(items: list[Any], ctx: WorkflowContext[Any]) -> None:
    for each in items:
        await ctx.send_message(each)


class Journaled(Executor):
    count = 0

    @handler
    async def take(self, text: str, ctx: WorkflowContext) -> str:
        async def call():
            return probe.mark("calls", text[0]) * [text]

        self.count += 1
        recorded = await ctx.once("call", call)
        if text != "a":
            probe.mark("keys", [text[0], ctx.idempotency_key, ctx.attempt])
            await probe.gate(UPGRADED)
        return f"{self.count}{text[0]}{len(recorded)}"


laned = graph("laned", spread).add_edge(spread, Journaled("journaled")).build()


@alone(retry=Retry(2, backoff=HOUR))
async def retrying(text: str, ctx: WorkflowContext) -> str:
    if ctx.attempt == 1:
        raise OSError("busy")
    return f"{text} {ctx.attempt}"


@executor
async def send_later(count: int, ctx: WorkflowContext[int]) -> None:
    for n in range(count):
        await ctx.send_message(n, delay=HOUR)


delaying = graph("delaying", send_later).add_edge(send_later, echo("last")).build()


def _join(name, wait):
    left, right, last = echo("left"), echo("right", queue=UNSERVED), echo("last")
    fanned = graph(name, spread).add_fan_out_edges(spread, [left, right])
    return fanned.add_fan_in_edges([left, right], last, wait=wait).build()


joining, reaching = _join("joining", "all"), _join("reaching", "reachable")


@executor
async def measure(text: str) -> int:
    if len(text) == 1002:
        raise ValueError("unlucky")
    if len(text) >= 1100:
        await probe.gate(UPGRADED)
    return len(text)


@executor
async def summarise(results: list[int | Failed]) -> list[Any]:
    return [(it.message, len(it.input)) if isinstance(it, Failed) else it for it in results]


first = echo("first")
mapping = (
    graph("mapping", first).add_map_edges(first, measure, summarise, 3, on_error="collect").build()
)


class Ask(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext) -> None:
        if text == "fail" and not probe.is_open(UPGRADED):
            raise ValueError("not yet")
        if text == "default":
            await ctx.request_info(text, str, "ask", timeout=HOUR, default="silence")
        elif text.endswith("?"):
            await ctx.request_info(text, str, "ask")
        else:
            await ctx.yield_output(text)

    @response_handler
    async def answer(self, text: str, answer: str) -> str:
        return f"{text} {answer}"


asking = graph("asking", Ask("ask")).build()
middle = graph("middle", WorkflowExecutor(asking, "inner")).build()
family = (
    graph("family", first)
    .add_map_edges(first, WorkflowExecutor(middle, "outer"), echo("last"))
    .build()
)


@alone(queue=UNSERVED)
async def occupying(text: str) -> str:
    await probe.gate("slot")
    return text


_slot = Limit("children", concurrency=1)
limited = graph("limited", WorkflowExecutor(occupying, "inner", limit=_slot)).build()


@executor(queue=UNSERVED)
async def alert(failed: Failed) -> None:
    probe.mark("alerts", [failed.executor_id, failed.message, failed.input])


alerting = graph("alerting", Ask("ask"), on_failure=alert).build()


@executor
async def keep(size: int, ctx: WorkflowContext[Any, Any]) -> None:
    ctx.set_state("huge", HUGE[:size])
    await ctx.add_event(WorkflowEvent("note", "n" * 5000))
    await ctx.yield_output(WorkflowRunState.IDLE)
    await ctx.yield_output(HUGE[:size])
    await ctx.send_message(HUGE[:size])


@executor(queue=UNSERVED)
async def compare(data: bytes, ctx: WorkflowContext) -> bool:
    return data == ctx.get_state("huge") == HUGE[: len(data)]


keeping = graph("keeping", keep, output_from="all").add_edge(keep, compare).build()


@flowq.app.task(name="ordinary")
def ordinary():
    probe.mark("ordinary", IS_OLD)
    probe.blocking_gate(UPGRADED)


def _effect(id, **options):
    """Enters in a ledger what it does, and under which idempotency key."""

    async def act(message: Any, ctx: WorkflowContext) -> Any:
        entry = [f"{ctx.run_id} {id} {message}", ctx.idempotency_key, os.getpid()]
        probe.mark("ledger", entry)
        await asyncio.sleep(0.01)
        return message

    return flowq.FunctionExecutor(act, id, **options)


_order, _pack, _bill, _ship = map(_effect, ("order", "pack", "bill", "ship"))
_charging = graph("charging", _effect("charge")).build()
_charge, _listed = WorkflowExecutor(_charging, "child"), echo("listed")
shop = (
    graph("shop", _order)
    .add_fan_out_edges(_order, [_pack, _bill])
    .add_fan_in_edges([_pack, _bill], _listed)
    .add_edge(_listed, _numbered := flowq.FunctionExecutor(lambda _: [1, 2, 3], "numbered"))
    .add_map_edges(_numbered, _charge, _ship, 2)
    .build()
)


@alone(limit=Limit("pair", concurrency=2))
async def paired(name: str) -> str:
    probe.mark("paired", name)
    await probe.gate(name)
    return name


@alone(limit=Limit("hourly", rate="2/h"))
async def hourly(name: str) -> str:
    return name
