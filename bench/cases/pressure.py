"""The store at its stated limits, far from Redis, and under a backlog of large messages."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import flowq
from bench import stopwatch
from bench.figures import TIMES, Figure
from bench.stage import Stage
from bench.timing import check, size
from bench.workflows import answer, executors, fan_of, increment, run_diamond, run_many, same
from flowq import (
    Executor,
    FunctionExecutor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from tests.support.fleet import eventually
from tests.support.proxy import Proxy

MB = 1_000_000
OUTPUTS, CHILDREN, WORKFLOWS = size(300_000, 20_000), size(10_000, 1000), size(1000, 600)
QUEUES = [f"queue{n}" for n in range(50)]


def alone(function: Callable[..., object], name: str, queue: str = "flowq") -> Workflow:
    start = FunctionExecutor(function, name, queue=queue)
    return WorkflowBuilder(name=name, start_executor=start).build()


async def yield_many(count: int, ctx: WorkflowContext[None, int]) -> None:
    for n in range(count):
        await ctx.yield_output(n)


async def measure(data: bytes) -> int:
    await asyncio.sleep(0.2)
    return len(data)


async def read_state(x: int, ctx: WorkflowContext) -> int:
    async def read(key: str) -> int:
        return int(ctx.get_state(key, 1))

    return await read("own") + sum(await asyncio.gather(read("one"), read("other")))


class Questions(Executor):
    @handler
    async def ask(self, count: int, ctx: WorkflowContext[int, int]) -> None:
        for n in range(max(count, 1)):
            await ctx.request_info(n, bool)

    @response_handler
    async def hear(self, n: int, is_so: bool, ctx: WorkflowContext[int, int]) -> None:
        await ctx.yield_output(n)


@executor
async def tally(results: list[int]) -> int:
    return len(results)


@executor
async def zeros(count: int) -> list[int]:
    return [0] * count


yielding = alone(yield_many, "yielding")
measuring = alone(measure, "measuring")
reading = alone(read_state, "reading")
asking = WorkflowBuilder(name="asking", start_executor=Questions("questions")).build()
family = (
    WorkflowBuilder(name="family", start_executor=zeros)
    .add_map_edges(zeros, WorkflowExecutor(asking, "child"), tally, concurrency=10_000)
    .build()
)
wide = fan_of("wide", same, executors(increment, size(2000, 500)))
catalog = [alone(increment, f"one-of-many{n}", QUEUES[n % 50]) for n in range(WORKFLOWS)]


def longest_calls(stage: Stage) -> Iterator[Figure]:
    def figure(what: str) -> Figure:
        calls = stopwatch.longest_calls(stage.redis)
        return Figure(f"the longest call: {what}", max(calls.values()), "ms", calls, "ms", floor=20)

    async def follow(run_id: str) -> None:
        async for event in flowq.AsyncRun(run_id).events():
            if event.id > 2000:
                return

    stopwatch.install(stage.redis)
    fleet = stage.fleet(__name__, workers=0)
    backlog = [workflow.submit(0) for workflow in catalog]
    stage.ready_at(*fleet.add_workers(1, "-Q", ",".join(["flowq", *QUEUES])))
    check({run.result().get_outputs()[0] for run in backlog}, {1})
    yield figure(f"a worker with {WORKFLOWS:,} workflows and 50 queues")

    run = yielding.submit(OUTPUTS)
    check(len(run.result().get_outputs()), OUTPUTS)
    yield figure(f"{OUTPUTS:,} outputs from one step")
    asyncio.run(run_many(lambda _: follow(run.id), range(size(100, 40))))
    yield figure("many readers of a long log")
    run.delete()

    check(asyncio.run(answer(measuring, os.urandom(60 * MB))), 60 * MB)
    yield figure("an input of 60 MB")
    asyncio.run(answer(wide, 0))
    yield figure("a wide join")
    asyncio.run(run_many(run_diamond, range(size(5000, 500))))
    yield figure("500 diamonds at once")

    for what, workflow in (("requests", asking), ("children", family)):
        run = workflow.submit(CHILDREN)
        check(len(run.result().get_request_info_events()), CHILDREN)
        run.cancel()
        with suppress(flowq.RunCancelled):
            run.result()
        run.delete()
        yield figure(f"starting, cancelling and deleting {CHILDREN:,} {what}")


def backlog(stage: Stage) -> Iterator[Figure]:
    def resident() -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker.pid)])) / 1024

    def note_until_done() -> bool:
        sizes.append(resident())
        return not flowq.runs(measuring, "running", 1)

    fleet, count = stage.fleet(__name__, workers=0), size(100, 40)
    runs = [measuring.submit(os.urandom(5 * MB)) for _ in range(count)]
    [worker] = fleet.add_workers(1)
    sizes: list[float] = []
    eventually(note_until_done, timeout=100)
    check({run.result().get_outputs()[0] for run in runs}, {5 * MB})
    yield Figure(f"a worker's memory under {count} messages of 5 MB", max(sizes), "MB", floor=600)
    peak = stage.redis.info("memory")["used_memory_peak"] / (count * 5 * MB)
    yield Figure("Redis's peak against those messages", peak, TIMES, floor=1.5)


def far_state(stage: Stage) -> Iterator[Figure]:
    async def read(x: int) -> None:
        check(await answer(reading, x), 3)

    async def diamond_seconds(readers: int) -> float:
        others = asyncio.create_task(run_many(read, range(readers)))
        await asyncio.sleep(0.1)
        began = time.perf_counter()
        await run_diamond(0)
        took = time.perf_counter() - began
        await others
        return took

    fleet = stage.fleet(__name__, workers=0)
    proxy = stage.enter_context(Proxy(stage.redis_port, delay=0.02))
    fleet.env["FLOWQ_REDIS_URL"] = proxy.url
    stage.ready_at(*fleet.add_workers(1))
    _, by_itself, beside = (asyncio.run(diamond_seconds(n)) for n in (0, 0, 200))
    basis = {"alone": by_itself, "beside them": beside}
    what = "a diamond beside 200 steps that read state, 20 ms from Redis"
    yield Figure(what, beside, "s", basis, "s", floor=1)
