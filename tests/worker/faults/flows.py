"""Work that a test can hold up and count. Each message is a name for its own marks and gates."""

import os
from contextlib import contextmanager

import flowq
from flowq import FunctionExecutor, WorkflowBuilder, WorkflowContext, WorkflowEvent, executor
from tests.conftest import short_folder
from tests.support import probe
from tests.support.fleet import Fleet, eventually
from tests.support.shapes import echo, named

POOLS = {"asyncio": (), "prefork": ("-P", "prefork", "-c", "2")}
SHORT_LEASE = 2


def single(function, **options):
    node = FunctionExecutor(function, function.__name__, **options)
    return WorkflowBuilder(name=function.__name__, start_executor=node).build()


@executor
async def hold(name: str, ctx: WorkflowContext[int]) -> None:
    probe.mark(name)
    await probe.gate(name)
    await ctx.add_event(WorkflowEvent("data", data=os.getpid()))
    await ctx.send_message(os.getpid())


held = WorkflowBuilder(name="held", start_executor=hold).add_edge(hold, echo("last")).build()


@flowq.app.task(name="held_task")
def held_task(name):
    probe.mark(name)
    probe.blocking_gate(name)
    return os.getpid()


top, bottom, sides = echo("top"), echo("bottom"), [named("left"), named("right")]
diamond = (
    WorkflowBuilder(name="diamond", start_executor=top)
    .add_fan_out_edges(top, sides)
    .add_fan_in_edges(sides, bottom)
    .build()
)
DIAMOND = [["left", "right"]]


def fleet_in(folder, *modules, **options):
    return Fleet(folder, [__name__, *modules], **{"lease_seconds": SHORT_LEASE} | options)


@contextmanager
def one_worker(module, *flags):
    """A fleet for many tests, whose worker must outlive them all."""
    with short_folder() as folder, fleet_in(folder, module, lease_seconds=15) as fleet:
        worker = fleet.start_worker(*flags)
        yield fleet
        assert worker.stop() == 0


def begun(name, times=1):
    """Wait until the work of that name has begun so often. Returns the latest process's id."""
    eventually(lambda: len(probe.marks(name)) >= times)
    return probe.marks(name)[times - 1]


def outlast_a_lease(fleet):
    """Wait until a lease taken now would have run out, had it not been renewed, and for a
    heartbeat after that."""
    until = fleet.survey().time + 1.5 * SHORT_LEASE
    eventually(lambda: fleet.redis.client.time()[0] > until - 0.5)
