"""A default worker whose handlers compute in Python, or only wait."""

import os
import time
from collections import Counter

import pytest

from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import outputs
from tests.worker.faults.flows import SHORT_LEASE, fleet_in, single


@pytest.fixture
def fleet(folder):
    with fleet_in(folder, __name__) as started:
        yield started


def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(1000))


def wait_then_compute(n: int) -> int:
    probe.mark("begun", n)
    while not probe.is_open("all begun"):
        time.sleep(0.5)
    compute(3 * SHORT_LEASE / MANY)
    return n


def compute_until_told(_: int) -> int:
    probe.mark("computing")
    while not probe.is_open("shared"):
        compute(0.01)
    return os.getpid()


async def compute_on_the_loop(_: int) -> int:
    probe.mark("computing")
    if not probe.is_open("shared"):
        compute(0.3)
    return os.getpid()


def only_wait(n: int) -> int:
    probe.mark("begun", n)
    while not probe.is_open("all begun"):
        time.sleep(1)
    return n


MANY = 300
bursting, waiting = single(wait_then_compute), single(only_wait)
in_threads, on_the_loop = single(compute_until_told), single(compute_on_the_loop)


def test_hundreds_of_threads_that_begin_to_compute_do_not_cost_the_worker_its_steps(fleet):
    fleet.start_worker()
    runs = [bursting.submit(n) for n in range(MANY)]
    eventually(lambda: len(probe.marks("begun")) >= MANY, timeout=60)
    fleet.start_worker()
    probe.open_gate("all begun")
    assert [outputs(run, 90) for run in runs] == [[n] for n in range(MANY)]
    assert sorted(probe.marks("begun")) == list(range(MANY))


@pytest.mark.parametrize("workflow", [in_threads, on_the_loop], ids=["def", "async def"])
def test_a_worker_that_starts_later_gets_its_share_of_steps_that_compute(fleet, workflow):
    first = fleet.start_worker()
    runs = [workflow.submit(n) for n in range(200)]
    eventually(lambda: probe.marks("computing"))
    second = fleet.start_worker()
    eventually(lambda: second.pid in probe.marks("computing"))
    probe.open_gate("shared")
    by_worker = Counter(pid for run in runs for pid in outputs(run))
    assert set(by_worker) == {first.pid, second.pid}
    assert len(probe.marks("computing")) == 200


def test_one_worker_holds_a_thousand_threads_that_only_wait(fleet):
    fleet.start_worker()
    runs = [waiting.submit(n) for n in range(1000)]
    eventually(lambda: len(probe.marks("begun")) == 1000, timeout=60)
    probe.open_gate("all begun")
    assert [outputs(run) for run in runs] == [[n] for n in range(1000)]
