"""Search and history: a page costs the same however much is stored, and history costs little."""

import asyncio
from collections.abc import Callable, Iterator, Sized
from datetime import timedelta
from functools import partial

import flowq
from bench.cases.scale import mapping, one_step, pausing
from bench.figures import TIMES, Figure, in_ms
from bench.stage import Stage
from bench.timing import Laps, check, size
from bench.workflows import run_diamond, run_many

_PAGE = 40
_DAY = 86400


def _page_time(read: Callable[..., Sized]) -> float:
    laps = Laps(1)
    for _ in laps:
        check(len(read(limit=_PAGE)), _PAGE)
    return laps.median


def _ratio(what: str, seconds: dict[int, float], noun: str) -> Figure:
    few, many = sorted(seconds)
    what = f"{what}, {many:,} {noun} against {few:,}"
    basis = in_ms(seconds, f"{{:,}} {noun}")
    return Figure(what, seconds[many] / seconds[few], TIMES, basis, "ms", floor=2)


def search(stage: Stage) -> Iterator[Figure]:
    """The runs that a narrow search wants are the oldest, so a scan would meet them last."""

    async def pause(n: int) -> None:
        await pausing.run(n, tenant="tenant0")

    async def cancel(n: int) -> None:
        await (await one_step.start(n, tenant="tenant0", delay=_DAY)).cancel()

    async def park(n: int) -> None:
        # A delayed run is stored and indexed by one call, which is the quickest way to fill Redis.
        await one_step.start(n, tenant=f"tenant{n % 10}", delay=_DAY)

    by_tag = partial(flowq.runs, tags={"tenant": "tenant0"})
    searches: dict[str, Callable[..., Sized]] = {
        "tag": by_tag,
        "tag, status and time": partial(by_tag, status="cancelled", since=timedelta(days=1)),
        "kind of wait": partial(flowq.runs, waiting_for="person"),
    }
    stage.fleet(__name__, workers=1)
    for make in (pause, cancel):
        asyncio.run(run_many(make, range(100)))
    seconds: dict[str, dict[int, float]] = {name: {} for name in searches}
    done = 200
    for stored in size((5000, 500_000), (600, 2000)):
        asyncio.run(run_many(park, range(done, stored)))
        done = stored
        for name, read in searches.items():
            seconds[name][stored] = _page_time(read)
    for name, times in seconds.items():
        yield _ratio(f"a page of runs by {name}", times, "runs")


def steps(stage: Stage) -> Iterator[Figure]:
    stage.fleet(__name__)
    seconds = {}
    for count in (100, size(100_000, 1000)):
        run = mapping.submit(count, record=True)
        check(run.result().get_outputs(), [count])
        middle = run.steps(limit=count // 2).next
        seconds[count] = _page_time(partial(run.steps, after=middle))
    yield _ratio("a page of steps", seconds, "steps")


def memory(stage: Stage) -> Iterator[Figure]:
    fleet, count = stage.fleet(__name__, workers=1), size(3000, 200)
    # The first round takes what a fleet stores only once, such as its registered graphs.
    asyncio.run(run_many(run_diamond, range(count)))
    before = fleet.stored_bytes()
    asyncio.run(run_many(run_diamond, range(count)))
    check([step.missing for step in flowq.runs(limit=1)[0].steps()], [None] * 4)
    what = "Redis memory per finished diamond, with its history"
    yield Figure(what, (fleet.stored_bytes() - before) / count, "bytes", floor=2100)
