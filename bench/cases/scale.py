"""A hundred thousand of something: finished runs, items of a map, paused runs."""

import asyncio
import statistics
import subprocess
import time
from collections.abc import Iterator

from redis import Redis

import flowq
from bench.figures import TIMES, Figure, in_ms
from bench.stage import Process, Stage
from bench.timing import Laps, check, size
from bench.workflows import answer, increment, run_diamond, run_many, single
from flowq import (
    Executor,
    FunctionExecutor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)

MANY = size(100_000, 1000)


@executor
async def split(count: int) -> list[int]:
    return list(range(count))


@executor
async def count_in_place(results: list[int]) -> int:
    return sum(result == i + 1 for i, result in enumerate(results))


class Approval(Executor):
    @handler
    async def ask(self, amount: int, ctx: WorkflowContext) -> None:
        await ctx.request_info(amount, bool, "approval", timeout=2 * 86400)

    @response_handler
    async def settle(self, amount: int, approved: bool, ctx: WorkflowContext[int, int]) -> None:
        await ctx.yield_output(amount if approved else 0)


one_step = single(increment)
mapping = (
    WorkflowBuilder(name="mapping", start_executor=split)
    .add_map_edges(split, FunctionExecutor(increment, "mapper"), count_in_place)
    .build()
)
pausing = WorkflowBuilder(name="pausing", start_executor=Approval("approval")).build()


def _resident_mb(process: Process) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024


def _listing_time(workflow: Workflow | None = None, status: str | None = None) -> float:
    newest = one_step.submit(0)
    newest.result()
    laps = Laps(0.2)
    for _ in laps:
        listed = flowq.runs(workflow, status)
        check((len(listed), listed[0].id), (100, newest.id))
    return laps.median


def history(stage: Stage) -> Iterator[Figure]:
    async def run(x: int) -> None:
        if x % 20:
            check(await answer(one_step, x), x + 1)
        else:
            await run_diamond(x)

    [worker] = stage.fleet(__name__, workers=1).workers
    memory, listing, done = {}, {}, 0
    for stored in (MANY // 5, MANY):
        asyncio.run(run_many(run, range(done, stored)))
        memory[f"after {stored:,}"], done = _resident_mb(worker), stored
        listing[f"{stored:,} stored"] = _listing_time()
    listing["by workflow and status"] = _listing_time(workflow=one_step, status="completed")

    early, late = memory.values()
    what = f"one worker's memory over {MANY:,} runs"
    yield Figure(what, late / early, TIMES, memory, "MB", floor=1.1)
    listing = in_ms(listing)
    what = f"`flowq.runs()` with {MANY:,} stored"
    yield Figure(what, listing[f"{MANY:,} stored"], "ms", listing, "ms")


def big_map(stage: Stage) -> Iterator[Figure]:
    diamonds: list[float] = []

    async def map_time(count: int) -> float:
        async def timed() -> float:
            began = time.perf_counter()
            check(await answer(mapping, count), count)
            return time.perf_counter() - began

        running = asyncio.create_task(timed())
        while not running.done():
            began = time.perf_counter()
            await run_diamond(0)
            diamonds.append(time.perf_counter() - began)
            await asyncio.wait([running], timeout=0.02)
        return running.result()

    stage.redis_options += ["--slowlog-log-slower-than", "500", "--slowlog-max-len", "1000000"]
    stage.fleet(__name__)
    asyncio.run(map_time(200))
    diamonds.clear()
    stage.redis.slowlog_reset()
    before, large, after = (asyncio.run(map_time(n)) for n in (MANY // 10, MANY, MANY // 10))

    small = (before + after) / 2
    basis = {f"{MANY // 10:,} items": small, f"{MANY:,} items": large}
    what = f"a map of {MANY:,} against one of {MANY // 10:,}"
    yield Figure(what, large / small, TIMES, basis, "s", floor=12)
    longest = max((entry["duration"] for entry in stage.redis.slowlog_get(-1)), default=500)
    yield Figure("the longest script meanwhile", longest / 1e3, "ms", floor=50)
    basis = in_ms({f"median of {len(diamonds)}": statistics.median(diamonds)})
    yield Figure("the slowest diamond meanwhile", max(diamonds) * 1e3, "ms", basis, "ms", floor=200)


def _idle_commands_per_second(redis: Redis) -> float:
    """Those inside scripts too. The median leaves out a second that is not yet idle."""
    counts: list[int] = []
    for _ in range(size(5, 3)):
        before = redis.info("stats")["total_commands_processed"]
        time.sleep(1)
        counts.append(redis.info("stats")["total_commands_processed"] - before - 1)
    return statistics.median(counts)


def paused(stage: Stage) -> Iterator[Figure]:
    async def pause(amount: int) -> None:
        result = await pausing.run(amount, run_id=f"{amount:032}")
        check([request.data for request in result.get_request_info_events()], [amount])

    fleet = stage.fleet(__name__)
    empty = stage.redis.info("memory")["used_memory"]
    asyncio.run(run_many(pause, range(MANY)))
    loaded = _idle_commands_per_second(stage.redis)
    stored = stage.redis.info("memory")["used_memory"] - empty

    run = flowq.Run(f"{MANY - 1:032}")
    run.respond("approval", True)
    check(run.result().get_outputs(), [MANY - 1])

    # Second, because workers do less upkeep while Redis is younger than one lease.
    for worker in fleet.workers:
        worker.kill()
    stage.fleet(__name__)
    idle = _idle_commands_per_second(stage.redis)

    commands = {"none paused": idle, f"{MANY:,} paused": loaded}
    what = f"an idle fleet's commands, {MANY:,} paused against none"
    yield Figure(what, loaded / idle, TIMES, commands, "a second", floor=1)
    yield Figure("Redis memory per paused run", stored / MANY, "bytes")
