"""Clients go on working when nest_asyncio or gevent has patched their process."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.fleet import ROOT
from tests.worker.faults.flows import one_worker

FLOWS = "from tests.worker.faults.flows import DIAMOND, diamond, held, held_task\n"
ONE_RUN = "assert diamond.submit(0).result(30).get_outputs() == DIAMOND\n"
NEST = "import nest_asyncio; nest_asyncio.apply()\n"
GEVENT = "import gevent.monkey; gevent.monkey.patch_all()\n"


def orders(patch):
    return {
        "before the import": patch + FLOWS,
        "after the import": FLOWS + patch,
        "after a run": FLOWS + ONE_RUN + patch,
    }


@pytest.fixture(scope="module")
def fleet():
    with one_worker(__name__) as started:
        yield started


def run(fleet, prelude, source):
    program = prelude + textwrap.dedent(source)
    # gevent warns of any program that has imported ssl before the patch.
    command = [sys.executable, "-W", "ignore:Monkey-patching ssl", "-c", program]
    ended = subprocess.run(
        command, env=fleet.env, cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("order", orders(NEST))
def test_runs_complete_under_nest_asyncio(fleet, order):
    source = """
        import flowq

        assert diamond.submit(0).result(30).get_outputs() == DIAMOND
        with flowq.local():
            assert diamond.submit(0).result(30).get_outputs() == DIAMOND
    """
    run(fleet, orders(NEST)[order], source)


def test_a_run_completes_in_a_nested_loop(fleet):
    source = """
        import asyncio

        async def inner():
            # From Python 3.14 nest_asyncio leaves no current task, and only blocking calls work.
            return await diamond.run(0) if asyncio.current_task() else diamond.submit(0).result(30)

        async def outer():
            return asyncio.run(inner())

        assert asyncio.run(outer()).get_outputs() == DIAMOND
    """
    run(fleet, FLOWS + NEST, source)


@pytest.mark.parametrize("order", orders(GEVENT))
def test_a_greenlet_that_waits_for_a_run_lets_the_others_go_on(fleet, order):
    source = f"""
        import asyncio, gc, gevent, pytest, flowq
        from tests.support import probe

        slow = held.submit({order!r})
        waiting = [gevent.spawn(slow.result, 30) for _ in range(50)]
        quick = [gevent.spawn(lambda: diamond.submit(0).result(30)) for _ in range(50)]
        assert [each.get().get_outputs() for each in quick] == [DIAMOND] * 50
        with pytest.raises(flowq.ResultTimeout):
            slow.result(0.05)
        with pytest.raises(gevent.Timeout), gevent.Timeout(0.05):
            slow.result()

        probe.open_gate({order!r})
        assert [len(each.get().get_outputs()) for each in waiting] == [1] * 50
        assert [event.type for event in slow.events()][-1] == "status"
        assert held_task.delay({order!r}).get(30) == probe.marks({order!r})[0]
        gc.collect()  # Celery cannot free a result once gevent has shut down.
        assert asyncio.run(diamond.run(0)).get_outputs() == DIAMOND
    """
    run(fleet, orders(GEVENT)[order], source)


@pytest.mark.parametrize("order", ["before the import", "after the import"])
def test_local_runs_under_gevent(fleet, order):
    source = """
        import flowq, gevent, time
        from tests.worker.faults.flows import single

        def nap(number: int) -> int:
            time.sleep(0.01)
            return number

        napping = single(nap)
        with flowq.local():
            runs = [gevent.spawn(lambda n: napping.submit(n).result(30), n) for n in range(20)]
            assert [each.get().get_outputs() for each in runs] == [[n] for n in range(20)]
    """
    run(fleet, orders(GEVENT)[order], source)
