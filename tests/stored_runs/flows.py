"""The workflows of the stored runs. Their names, ids and classes are in the stored data."""

from dataclasses import dataclass
from decimal import Decimal

from flowq import (
    Executor,
    Limit,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from tests.support import probe
from tests.support.shapes import alone, echo

LOADED = "loaded"
"""The gate that is shut while the runs are made, and open when they are finished."""
UNSERVED = "unserved"
"""The queue that has no worker while the runs are made."""


@dataclass
class Parcel:
    price: Decimal
    label: bytes


PARCEL = Parcel(Decimal("9.50"), b"large enough to be stored apart from its step " * 30)


@alone
async def held(text: str) -> str:
    probe.mark("held")
    await probe.gate(LOADED)
    return text.upper()


class Approve(Executor):
    asked = 0

    @handler
    async def ask(self, parcel: Parcel, ctx: WorkflowContext) -> None:
        self.asked += 1
        ctx.set_state("currency", "EUR")
        await ctx.request_info(parcel, bool, "approval")

    @response_handler
    async def answer(self, parcel: Parcel, approved: bool, ctx: WorkflowContext) -> str:
        return f"{parcel.price} {ctx.get_state('currency')}, asked {self.asked}: {approved}"


class Tally(Executor):
    total = 0

    @handler
    async def add(self, n: int) -> int:
        self.total += n
        return self.total


@executor
async def early(parcel: Parcel) -> Decimal:
    probe.mark("ran", "early")
    return parcel.price


@executor(limit=Limit("squares", concurrency=2))
async def square(n: int) -> int:
    probe.mark("ran", n)
    if n >= 3:
        await probe.gate(LOADED)
    return n * n


@executor
async def fragile(price: Decimal) -> Decimal:
    if not probe.is_open(LOADED):
        raise ValueError("not yet")
    return price * 2


first, late, last = echo("first"), echo("late", queue=UNSERVED), echo("last")

approval = WorkflowBuilder(name="approval", start_executor=Approve("approve")).build()
tally = WorkflowBuilder(name="tally", start_executor=Tally("tally")).build()
failing = WorkflowBuilder(name="failing", start_executor=early).add_edge(early, fragile).build()
joining = (
    WorkflowBuilder(name="joining", start_executor=first)
    .add_fan_out_edges(first, [early, late])
    .add_fan_in_edges([early, late], last)
    .build()
)
mapping = (
    WorkflowBuilder(name="mapping", start_executor=first)
    .add_map_edges(first, square, last, concurrency=3)
    .build()
)
nesting = (
    WorkflowBuilder(name="nesting", start_executor=first)
    .add_chain([first, WorkflowExecutor(approval, "child"), last])
    .build()
)


class Listen(Executor):
    @handler
    async def listen(self, name: str, ctx: WorkflowContext) -> None:
        await ctx.wait_for_signal(name, int, data=name)

    @response_handler
    async def hear(self, name: str, value: int, ctx: WorkflowContext) -> str:
        if name == "first":
            await ctx.wait_for_signal("second", int, data="second")
        return f"{name} {value}"


async def release(parcel: Parcel, ctx: WorkflowContext) -> None:
    await probe.gate(LOADED)
    probe.mark("released", [ctx.run_id, ctx.original_sent == [parcel]])


@executor(undo=release)
async def reserve(parcel: Parcel) -> Parcel:
    return parcel


@alone(retry=Retry(2, backoff=3))
async def retried(text: str, ctx: WorkflowContext) -> str:
    async def call():
        return "again" if probe.is_open(LOADED) else "once"

    recorded = await ctx.once("call", call)
    if not probe.is_open(LOADED):
        raise OSError("not yet")
    return f"{text} {recorded}"


listening = WorkflowBuilder(name="listening", start_executor=Listen("listen")).build()
booking = (
    WorkflowBuilder(name="booking", start_executor=reserve)
    .add_edge(reserve, Approve("approve"))
    .build()
)
