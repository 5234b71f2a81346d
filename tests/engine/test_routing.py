"""Routing rides with its sender, unless it must wait or stand alone."""

import asyncio

import pytest
from celery import current_task, signals

import flowq
from flowq import FunctionExecutor, RunFailed, WorkflowBuilder, WorkflowContext
from tests.conftest import short_folder
from tests.support import probe
from tests.support.fleet import Fleet, eventually
from tests.support.shapes import echo, outputs, ran
from tests.worker.faults.flows import POOLS


@pytest.fixture(scope="module", params=POOLS, autouse=True)
def fleet(request):
    with short_folder() as folder, Fleet(folder, [__name__]) as started:
        started.start_worker(*POOLS[request.param])
        yield started


def note_task(message):
    request = current_task.request
    probe.mark(f"routed-{message[0]}", [current_task.name, request.id, request.parent_id])
    return True


def sender(delay=0):
    async def send(message: list, ctx: WorkflowContext[list]) -> None:
        probe.mark(f"sent-{message[0]}", current_task.request.id)
        await ctx.send_message(message, delay=delay)

    return FunctionExecutor(send, "send")


def guarded(name, condition, delay=0):
    first = sender(delay)
    builder = WorkflowBuilder(name=name, start_executor=first)
    return builder.add_edge(first, echo("last"), condition=condition).build()


async def note_after_a_wait(message):
    await asyncio.sleep(0.001)
    return note_task(message)


def raise_until_mended(message):
    if not probe.is_open(f"mended-{message[0]}"):
        raise LookupError("no such rate")
    return True


def spoil(message):
    message.append("spoiled")
    return True


plain = guarded("plain", note_task)
waiting = guarded("waiting", note_after_a_wait)
delayed = guarded("delayed", note_task, delay=0.05)
raising = guarded("raising", raise_until_mended)
spoiling = guarded("spoiling", spoil)


def test_a_condition_runs_in_a_dispatch_task_inside_its_senders():
    assert outputs(plain.submit(["plain"])) == [["plain"]]
    [sent], [[task, id, parent]] = probe.marks("sent-plain"), probe.marks("routed-plain")
    assert (task, parent) == ("flowq.dispatch", sent)
    assert id.startswith(f"{sent}/")


@pytest.mark.parametrize("workflow", [waiting, delayed], ids=lambda workflow: workflow.name)
def test_routing_that_must_wait_is_a_queued_task(workflow):
    name = workflow.name
    assert outputs(workflow.submit([name])) == [[name]]
    [sent], [[task, id, _]] = probe.marks(f"sent-{name}"), probe.marks(f"routed-{name}")
    assert task == "flowq.dispatch"
    assert not id.startswith(sent)


def test_a_condition_that_raises_never_runs_its_sender_again():
    run = raising.submit(["rate"])
    with pytest.raises(RunFailed, match="no such rate"):
        run.result(30)
    probe.open_gate("mended-rate")
    run.resume()
    assert outputs(run) == [["rate"]]
    assert ran(run) == ["send", "last"]
    assert len(probe.marks("sent-rate")) == 1


def test_a_condition_gets_its_own_copy_of_the_message():
    assert outputs(spoiling.submit(["clean"])) == [["clean"]]


@signals.task_prerun.connect
@signals.task_success.connect
def note_signal(signal, sender, **_):
    if sender.request.id.startswith("counted"):
        probe.mark("signals", [signal.name, sender.name])


def test_celery_signals_and_counts_routing_as_it_does_any_task():
    def dispatches():
        [stats] = flowq.app.control.inspect(limit=1, timeout=30).stats().values()
        return stats["total"].get("flowq.dispatch", 0)

    before = dispatches()
    plain.submit(["counted"], run_id="counted").result(30)
    eventually(lambda: len(probe.marks("signals")) == 6)
    tasks = ["flowq.dispatch", "flowq.execute", "flowq.execute"]
    expected = [[signal, task] for signal in ("task_prerun", "task_success") for task in tasks]
    assert sorted(probe.marks("signals")) == expected
    eventually(lambda: dispatches() == before + 1)
