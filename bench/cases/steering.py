"""Priorities and tenants under a backlog, and steps that wait for another app's tasks."""

import asyncio
import json
import os
import statistics
import time
from collections.abc import Iterator

from celery import Celery
from redis import Redis

import flowq
from bench.figures import TIMES, Figure, in_ms
from bench.stage import Stage
from bench.timing import alternate, check, medians, size
from bench.workflows import answer, run_diamond, run_many, single
from flowq.client.options import RunOptions
from flowq.store import Store
from flowq.store.fleet import Survey

_SHOP_URL = "FLOWQ_BENCH_SHOP_URL"
_WORK_SECONDS = 0.02


async def work(x: int) -> int:
    await asyncio.sleep(_WORK_SECONDS)
    return x


def _shop(url: str) -> Celery:
    return Celery("shop", broker=url, backend=url, set_as_current=False)


working = single(work)
# Only workers send the task, and they are given the URL.
_charge = _shop(os.environ.get(_SHOP_URL, "redis+socket:///nowhere")).signature("charge")
charging = flowq.WorkflowBuilder(start_executor=flowq.TaskExecutor(_charge)).build()


async def _survey() -> Survey:
    return await Store.shared().fleet.survey()


async def _queued() -> int:
    return sum(queue.depth for queue in (await _survey()).queues)


async def _time_behind(depth: int, theirs: RunOptions, ours: RunOptions) -> float:
    """The median seconds of a run, with the backlog topped up before each."""

    async def add(x: int) -> None:
        await working.start(x, **theirs)

    times = []
    for x in range(size(50, 3)):
        while (missing := depth - await _queued()) > 0:
            await run_many(add, range(missing + 20))
        began = time.perf_counter()
        check(await answer(working, x, **ours), x)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def fairness(stage: Stage) -> Iterator[Figure]:
    many = size(100_000, 1000)
    sides: dict[str, tuple[RunOptions, RunOptions]] = {
        "of another tenant": ({"tenant": "large"}, {"tenant": "small"}),
        "of a lower priority": ({}, {"priority": 5}),
    }
    for whose, options in sides.items():
        fleet = stage.fleet(__name__, workers=0)
        [worker] = fleet.add_workers(1, "-c", "4")
        stage.ready_at(worker)
        seconds = {depth: asyncio.run(_time_behind(depth, *options)) for depth in (100, many)}
        worker.kill()
        what = f"a run behind {many:,} {whose}, against 100"
        basis = in_ms(seconds, "behind {:,}")
        yield Figure(what, seconds[many] / seconds[100], TIMES, basis, "ms", floor=3)


def tenants(stage: Stage) -> Iterator[Figure]:
    many = size(10_000, 200)

    def runs_per_second(count: int) -> float:
        began = time.perf_counter()
        # All are submitted at once, so that every tenant is in the queue together.
        asyncio.run(run_many(lambda x: run_diamond(x, tenant=f"t{x % count}"), range(many), many))
        return many / (time.perf_counter() - began)

    stage.fleet("bench.workflows")
    rates = medians(alternate([1, many], runs_per_second, rounds=3))
    what = f"throughput with {many:,} tenants against one"
    basis = {"one tenant": rates[1], f"{many:,} tenants": rates[many]}
    ratio = rates[many] / rates[1]
    yield Figure(what, ratio, TIMES, basis, "runs/s", floor=0.8, higher_is_better=True)


def tasks(stage: Stage) -> Iterator[Figure]:
    """This process plays the other app's worker, so it knows when each result was stored."""
    many, url = size(10_000, 200), stage.database()
    stage.fleet(__name__, env={_SHOP_URL: url})
    backend, broker = _shop(url).backend, stage.enter_context(Redis.from_url(url))

    async def submit(x: int) -> None:
        await charging.start(x)

    async def until_all_wait() -> int:
        await run_many(submit, range(many))
        while broker.llen("celery") < many:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        return sum(worker.holds for worker in (await _survey()).workers)

    async def delay_of(position: int, task_id: str) -> float:
        await asyncio.sleep(position * 0.01)
        backend.mark_as_done(task_id, position)
        began = time.perf_counter()
        result = await flowq.AsyncRun(task_id.partition(":")[0]).result()
        check(result.get_outputs(), [position])
        return time.perf_counter() - began

    async def delays() -> list[float]:
        sent = broker.lrange("celery", 0, many // 20)
        ids = [json.loads(message)["headers"]["id"] for message in sent]
        return await asyncio.gather(*map(delay_of, range(len(ids)), ids))

    held = asyncio.run(until_all_wait())
    yield Figure(f"steps that workers hold while {many:,} wait for tasks", held, "", floor=0)
    seconds = asyncio.run(delays())
    basis = in_ms({f"median of {len(seconds)}": statistics.median(seconds)})
    what = "the longest from a task's result to its run's, meanwhile"
    yield Figure(what, max(seconds) * 1e3, "ms", basis, "ms", floor=1000)
