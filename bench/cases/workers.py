"""How workers take on a backlog, share out computing, and wait."""

import asyncio
import time
from collections.abc import Iterable, Iterator

from bench.contenders.protocol import ANSWERS
from bench.figures import TIMES, Figure, in_ms
from bench.stage import Stage
from bench.timing import alternate, check, medians, size
from bench.workflows import (
    RunOne,
    answer,
    diamond,
    executors,
    fan_of,
    latency,
    run_diamond,
    run_many,
    same,
    single,
)
from flowq import AsyncRun


def crunch(count: int) -> int:
    return sum(i & 1 for i in range(count))


async def nap(seconds: int) -> int:
    await asyncio.sleep(seconds)
    return seconds


crunching = fan_of("crunching", same, executors(crunch, 8))
napping = single(nap)


def _seconds_for(run: RunOne, inputs: Iterable[int], at_once: int = 500) -> float:
    began = time.perf_counter()
    asyncio.run(run_many(run, inputs, at_once))
    return time.perf_counter() - began


def backlog(stage: Stage) -> Iterator[Figure]:
    fleet, count = stage.fleet("bench.workflows", workers=0), size(10_000, 200)
    answered: list[float] = []

    async def collect(x: int, run: AsyncRun) -> None:
        check((await run.result()).get_outputs(), [ANSWERS["diamond"](x)])
        answered.append(time.time())

    async def queue_and_drain() -> None:
        runs = await asyncio.gather(*map(diamond.start, range(count)))
        fleet.add_workers(2)
        await asyncio.gather(*map(collect, range(count), runs))

    asyncio.run(queue_and_drain())
    ready = min(map(stage.ready_at, fleet.workers))
    what = f"{count:,} runs queued first"
    yield Figure(f"{what}: ready worker to first result", answered[0] - ready, "s", floor=1)

    sample = size(2000, 200)
    rates = {
        "backlog": count / (answered[-1] - ready),
        "usual": sample / _seconds_for(run_diamond, range(sample)),
    }
    ratio = rates["backlog"] / rates["usual"]
    what += ": rate against the usual"
    yield Figure(what, ratio, TIMES, rates, "runs/s", floor=0.9, higher_is_better=True)


def cpu(stage: Stage) -> Iterator[Figure]:
    fleets = {"one worker": stage.fleet(__name__, 1), "two workers": stage.fleet(__name__, 2)}

    def measure(name: str) -> float:
        fleets[name].use()
        latency(crunching, 2, 8, seconds=0.02)
        count = size(3_000_000, 100_000)
        return latency(crunching, count, 8 * count // 2, seconds=0)

    seconds = medians(alternate(fleets, measure, rounds=3))
    ratio = seconds["two workers"] / seconds["one worker"]
    what = "8 CPU-bound branches, two workers against one"
    yield Figure(what, ratio, TIMES, in_ms(seconds), "ms", floor=0.6)


def sleepers(stage: Stage) -> Iterator[Figure]:
    async def run(seconds: int) -> None:
        check(await answer(napping, seconds), seconds)

    stage.fleet(__name__, workers=1)
    _seconds_for(run, [0])
    count = size(2000, 100)
    seconds = _seconds_for(run, [1] * count, at_once=count)
    yield Figure(f"{count:,} steps that each await 1 s, on one worker", seconds, "s", floor=5)
