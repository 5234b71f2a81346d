"""Whatever a handler does fails its own run, and the worker serves the others."""

import asyncio
import ctypes
import sys
import threading
from contextlib import suppress

import pytest

from flowq import RunFailed
from tests.support import probe
from tests.support.shapes import outputs
from tests.worker.faults.flows import DIAMOND, POOLS, begun, diamond, one_worker, single


class Unprintable(Exception):
    def __str__(self):
        raise ValueError

    __repr__ = __str__


async def exits(_: int) -> None:
    sys.exit(3)


def exits_in_a_thread(_: int) -> None:
    sys.exit(3)


async def exits_in_a_child_task(n: int) -> None:
    await asyncio.create_task(exits(n))


async def raises_base(_: int) -> None:
    raise BaseException("below Exception")


async def raises_interrupt(_: int) -> None:
    raise KeyboardInterrupt("made up")


async def raises_generator_exit(_: int) -> None:
    raise GeneratorExit("made up")


async def raises_cancelled(_: int) -> None:
    raise asyncio.CancelledError


def raises_cancelled_in_a_thread(_: int) -> None:
    raise asyncio.CancelledError


async def cancels_itself(_: int) -> None:
    asyncio.current_task().cancel()
    await asyncio.Event().wait()


async def raises_unprintable(_: int) -> None:
    raise Unprintable


async def awaits(_: int) -> None:
    await asyncio.Event().wait()


async def swallows_cancellation(_: int) -> None:
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()


async def spins(_: int) -> None:
    while True:
        pass


def blocks_its_thread(_: int) -> None:
    threading.Event().wait()


RAISING = {
    exits: r"SystemExit: The handler called sys.exit\(3\)",
    exits_in_a_thread: r"SystemExit: The handler called sys.exit\(3\)",
    exits_in_a_child_task: r"SystemExit: The handler called sys.exit\(3\)",
    raises_base: "BaseException: below Exception",
    raises_interrupt: "KeyboardInterrupt: made up",
    raises_generator_exit: "GeneratorExit: made up",
    raises_cancelled: "CancelledError: .*nobody cancelled the run",
    raises_cancelled_in_a_thread: "CancelledError: .*nobody cancelled the run",
    cancels_itself: "CancelledError: .*nobody cancelled the run",
    raises_unprintable: "Unprintable: .*cannot be printed",
}
ENDLESS = (awaits, swallows_cancellation, spins, blocks_its_thread)
CASES = {handler.__name__: (single(handler), error) for handler, error in RAISING.items()} | {
    handler.__name__: (single(handler, timeout=0.1), "StepTimeout: .*timeout of 0.1 s")
    for handler in ENDLESS
}


@pytest.fixture(scope="module", params=POOLS)
def lone_worker(request):
    """With one slot, so that a handler which keeps it shows."""
    with one_worker(__name__, *POOLS[request.param], "-c", "1") as fleet:
        yield fleet


@pytest.mark.parametrize("case", CASES)
def test_a_bad_handler_fails_its_own_run_and_the_worker_goes_on(lone_worker, case):
    workflow, error = CASES[case]
    with pytest.raises(RunFailed, match=f"failed in {case!r}: {error}"):
        workflow.submit(0).result(30)
    assert outputs(diamond.submit(0)) == DIAMOND


async def stuck_in_c(name: str) -> None:
    probe.mark(name)
    threading.Event().wait()


async def keeps_the_gil_once(name: str) -> str:
    if probe.mark(name) == 1:
        ctypes.PyDLL(None).sleep(3600)
    return name


stuck, frozen = single(stuck_in_c, timeout=0.1), single(keeps_the_gil_once, timeout=1)


def test_a_process_stuck_in_c_past_a_timeout_exits_to_be_replaced(fleet, pool):
    fleet.start_workers(1 if pool else 2, *pool)
    hopeless = stuck.submit("stuck")
    begun("stuck")
    if not pool:
        fleet.worker_with(begun("stuck")).wait_for_log("has blocked the event loop")
    lost = frozen.submit("frozen")
    with pytest.raises(RunFailed, match=r"StepTimeout: 'stuck_in_c'.*cannot be interrupted"):
        hopeless.result(30)
    if not pool:
        fleet.start_worker()
        assert [worker.wait() != 0 for worker in fleet.workers[:2]] == [True, True]
    assert outputs(lost) == ["frozen"]
    assert "in keeps_the_gil_once" in fleet.logs()
    assert outputs(diamond.submit(0)) == DIAMOND
