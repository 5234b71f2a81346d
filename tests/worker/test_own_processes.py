"""A handler can start processes of its own, on both pools and under `local()`."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import flowq
from tests.support import probe
from tests.support.fleet import Worker, eventually, is_alive
from tests.support.shapes import outputs
from tests.worker.faults.flows import POOLS, begun, fleet_in, one_worker, single
from tests.worker.test_start import submit, write

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def pools(times: int) -> int:
    total = 0
    for _ in range(times):
        with FORK.Pool(2) as pool:
            total += sum(pool.map(abs, [-1, -2]))
    return total


def each_start_method(number: int) -> list:
    results = []
    for method in ("fork", "spawn", "forkserver"):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            results.append(pool.submit(abs, number).result())
    return results


async def from_the_loop(number: int) -> list:
    with ProcessPoolExecutor(1, FORK) as pool:
        result = await asyncio.get_running_loop().run_in_executor(pool, abs, number)
    process = await asyncio.create_subprocess_exec("sleep", "600")
    process.terminate()
    return [result, await process.wait()]


def signals_at_once(_: int) -> list:
    codes = []
    for _ in range(10):
        forked = FORK.Process(target=time.sleep, args=[600])
        forked.start()
        forked.terminate()
        forked.join()
        codes.append(forked.exitcode)
    with subprocess.Popen(["sleep", "600"]) as program:
        program.send_signal(signal.SIGINT)
    return [*set(codes), program.returncode]


CASES = {
    single(pools): (10, 30),
    single(each_start_method): (-1, [1, 1, 1]),
    single(from_the_loop): (-1, [1, -signal.SIGTERM]),
    single(signals_at_once): (0, [-signal.SIGTERM, -signal.SIGINT]),
}


@pytest.fixture(scope="module", autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("where", [*POOLS, "local"])
def test_pools_and_programs_run_and_can_be_stopped(where):
    with flowq.local() if where == "local" else one_worker(__name__, *POOLS[where]):
        for workflow, (message, expected) in CASES.items():
            assert outputs(workflow.submit(message), 60) == [expected]


def wait_at_gate(name):
    probe.mark(name)
    probe.blocking_gate(name)
    return name


def waits_for_its_pool(name: str) -> str:
    with FORK.Pool(1) as pool:
        return pool.apply(wait_at_gate, [name])


pooled = single(waits_for_its_pool)


@pytest.fixture
def fleet(folder):
    with fleet_in(folder, __name__, lease_seconds=600) as started:
        yield started


@pytest.mark.parametrize("pool", POOLS)
def test_a_handlers_pool_goes_on_through_a_drain_and_ends_with_the_worker(fleet, pool):
    worker = fleet.start_worker(*POOLS[pool])
    run, _ = pooled.submit("finishes"), pooled.submit("endless")
    begun("finishes")
    endless = begun("endless")
    os.killpg(worker.pid, signal.SIGTERM)
    worker.wait_for_log("Finishing the steps in flight")
    probe.open_gate("finishes")
    assert (outputs(run), len(probe.marks("finishes"))) == (["finishes"], 1)
    worker.kill()
    eventually(lambda: not is_alive(endless))


SPAWNING = """
    import multiprocessing
    from flowq import WorkflowBuilder, executor

    def double(number):
        return 2 * number

    @executor(id="only")
    def spawns(number: int) -> int:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(double, [number + 1])

    WorkflowBuilder(name="spawning", start_executor=spawns).build()
"""


def test_a_spawned_process_finds_the_handlers_module(fleet):
    """Unlike `python -m celery`, the `celery` script does not put its directory on the path."""
    write(fleet, "workers.py", SPAWNING)
    command = [Path(sys.executable).with_name("celery"), "-A", "flowq", "worker"]
    env = fleet.env | {"FLOWQ_IMPORTS": ""}
    with (path := fleet.folder / "script.log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=fleet.folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
    fleet.workers.append(Worker(process, path))
    assert outputs(submit("spawning"), 60) == [2]
