"""The first signal drains a worker, and the second makes it hand back what it holds."""

import os
import signal

import pytest

import flowq
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.proxy import Proxy
from tests.support.shapes import outputs
from tests.worker.faults.flows import begun, fleet_in, held, held_task


@pytest.fixture
def fleet(folder):
    """No lease runs out within a test, so whatever moves was handed back."""
    with fleet_in(folder, lease_seconds=600) as started:
        yield started


def busy_worker(fleet, pool):
    worker = fleet.start_worker(*pool)
    run, task = held.submit("step"), held_task.delay("task")
    begun("step"), begun("task")
    return worker, run, task


def wait_until_draining(fleet):
    eventually(lambda: not any(worker.queues for worker in fleet.survey().workers))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["sigterm", "ctrl-c"])
def test_a_signal_to_the_group_lets_work_in_flight_finish_and_takes_no_more(fleet, pool, number):
    worker, run, task = busy_worker(fleet, pool)
    os.killpg(worker.pid, number)
    wait_until_draining(fleet)
    held.submit("late")
    probe.open_gate("step"), probe.open_gate("task")
    assert worker.wait() == 0
    assert [task.get(30)] == probe.marks("task")
    assert [wait.kind for wait in run.explain().waits] == ["no_worker"]
    assert "'last' has been in the queue" in str(run.explain())
    assert not probe.marks("late")
    survey = fleet.survey()
    assert (survey.workers, [(q.workflow, q.depth) for q in survey.queues]) == ([], [("held", 2)])
    assert "Traceback" not in worker.log()


def test_a_second_signal_hands_the_leases_back_at_once(fleet, pool):
    worker, run, task = busy_worker(fleet, pool)
    worker.signal(signal.SIGTERM)
    wait_until_draining(fleet)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 1
    fleet.start_worker()
    again = begun("step", 2), begun("task", 2)
    probe.open_gate("step"), probe.open_gate("task")
    assert (*outputs(run), task.get(30)) == again


def test_a_draining_worker_acks_each_task_as_it_ends_and_returns_those_not_begun(fleet, pool):
    worker = fleet.start_worker(*pool)
    held_task.apply_async(["later"], countdown=600)
    eventually(lambda: fleet.survey().workers[0].holds == 1)
    held.submit("step"), held_task.delay("task")
    begun("step"), begun("task")
    worker.signal(signal.SIGTERM)
    wait_until_draining(fleet)
    probe.open_gate("task")
    eventually(lambda: fleet.survey().workers[0].holds == 1)
    assert [(queue.workflow, queue.depth) for queue in fleet.survey().queues] == [(None, 1)]


def test_a_drain_runs_once_what_a_prefork_child_had_been_sent_but_had_not_begun(fleet):
    def pool_stats():
        return flowq.app.control.inspect(limit=1, timeout=30).stats()["w0@test"]["pool"]

    worker = fleet.start_worker("-P", "prefork", "-c", "1")
    [child] = pool_stats()["processes"]
    probe.open_gate("task")
    held_task.delay("task").get(30)
    eventually(lambda: fleet.survey().workers[0].holds == 0)
    os.kill(child, signal.SIGSTOP)
    task = held_task.delay("task")
    eventually(lambda: pool_stats()["writes"]["total"] == 2)
    worker.signal(signal.SIGTERM)
    wait_until_draining(fleet)
    os.kill(child, signal.SIGCONT)
    assert (worker.wait(), task.get(30)) == (0, child)
    assert fleet.survey().queues == []


def test_a_drain_waits_out_an_outage_and_commits(folder, pool):
    with fleet_in(folder, lease_seconds=600) as fleet, Proxy(fleet.redis.port) as proxy:
        worker = fleet.start_worker(*pool, env={"FLOWQ_REDIS_URL": proxy.url})
        run, task = held.submit("step"), held_task.delay("task")
        begun("step"), begun("task")
        with proxy.outage():
            worker.wait_for_log("Cannot reach Redis")
            worker.signal(signal.SIGTERM)
            worker.wait_for_log("Warm shutdown")
            probe.open_gate("step"), probe.open_gate("task")
        assert worker.wait() == 0
        assert [task.get(30)] == probe.marks("task")
        assert "'last' has been in the queue" in str(run.explain())
        assert [queue.workflow for queue in fleet.survey().queues] == ["held"]
