"""`run.explain()` for each kind of wait, and `flowq.runs()`, on real workers."""

import re
import time

import pytest

import flowq
from flowq import (
    InvalidInput,
    Limit,
    Retry,
    RunFailed,
    WorkflowBuilder,
    WorkflowExecutor,
    WorkflowRunState,
    executor,
)
from tests.support import operated, probe
from tests.support.fleet import eventually
from tests.support.shapes import echo, outputs

pytestmark = pytest.mark.usefixtures("workers")


def single(name, start):
    return WorkflowBuilder(name=name, start_executor=start).build()


def wait_of(run, kind):
    def find():
        return next((wait for wait in run.explain().waits if wait.kind == kind), None)

    return eventually(find, what=lambda: str(run.explain()))


async def hold(gate: str) -> str:
    probe.mark(gate)
    await probe.gate(gate)
    return gate


held = single("held", executor(hold))


def test_a_running_step_names_its_worker_and_how_long_it_has_run():
    run = held.submit("running")
    [pid] = eventually(lambda: probe.marks("running"))
    wait_of(run, "running")
    assert re.fullmatch(
        rf"Run '{run.id}' of 'held' is running\.\n"
        rf"- 'hold' has run on worker w\d@test/{pid}\.\w+ for [\d.]+ m?s \(attempt 1\)\.",
        str(run.explain()),
    )
    probe.open_gate("running")
    run.result(30)
    assert str(run.explain()) == f"Run '{run.id}' of 'held' has completed."


def test_a_queue_with_no_worker_comes_with_the_command_to_start_one():
    text = wait_of(operated.unserved.submit(1), "no_worker").text
    assert text.startswith("'render' has been in the queue 'gpu' for ")
    assert "Start `celery -A flowq worker -Q gpu`" in text


def test_a_workflow_that_no_worker_has_is_named_with_its_version():
    workflow = WorkflowBuilder(name="held", version=7, start_executor=echo("new")).build()
    text = wait_of(workflow.submit(1), "no_worker").text
    assert "No live worker serves workflow 'held', version 7, on the queue 'flowq'." in text


crowded = single("crowded", executor(queue="narrow")(hold))


def test_a_step_behind_others_in_a_served_queue_is_not_blamed_on_a_missing_worker(workers):
    workers.start_worker("-Q", "narrow", "-c", "1")
    crowded.submit("crowded")
    eventually(lambda: probe.marks("crowded"))
    assert wait_of(crowded.submit("crowded"), "queued").text.endswith("Its workers are busy.")
    probe.open_gate("crowded")


def test_a_paused_run_names_its_request_and_the_missing_sources_of_its_join():
    run = operated.approval.submit("tea")
    run.result(30)
    assert str(run.explain()).splitlines() == [
        f"Run '{run.id}' of 'approval' is paused.",
        "- 'approver' waits for a person to answer request 'boss'.",
        "- The join into 'ship' waits for 'approver'.",
    ]


def test_a_timer_says_how_long_is_left():
    run = held.submit("never", delay=3 * 3600)
    assert wait_of(run, "timer").text == "'hold' is delayed for another 3 h."


limited = single("limited", executor(limit=Limit("the api", concurrency=1, key=len))(hold))


def test_a_step_in_the_line_of_a_limit_names_the_limit():
    limited.submit("limited")
    eventually(lambda: probe.marks("limited"))
    run = limited.submit("limited")
    assert wait_of(run, "limit").text == "'hold' waits for the limit 'the api'."
    probe.open_gate("limited")
    assert outputs(run) == ["limited"]


retried = single("retried", executor(retry=Retry(3, backoff=86400 * 3))(operated.explode))


def test_a_retry_gives_its_time_and_its_last_error_on_one_line():
    assert wait_of(retried.submit("no\n\x1b[0m"), "retry").text == (
        r"'explode' makes attempt 2 in 3 days. The last failed with RuntimeError: no\n\x1b[0m"
    )


parent = single("parent", WorkflowExecutor(operated.approval, "ask"))


def test_a_child_run_is_named_and_explained_in_turn():
    run = parent.submit("tea")
    run.result(30)
    [child] = [each for each in flowq.runs("approval", children=True) if each.id.startswith(run.id)]
    assert str(run.explain()).splitlines()[1:] == [
        f"- 'ask' waits for child run '{child.id}'.",
        "  - 'approver' waits for a person to answer request 'boss'.",
        "  - The join into 'ship' waits for 'approver'.",
    ]


items, mapper = echo("items"), executor(hold)
mapped = (
    WorkflowBuilder(name="mapped", start_executor=items)
    .add_map_edges(items, mapper, echo("results"))
    .build()
)


def test_a_map_gives_its_progress_and_many_alike_waits_are_counted():
    probe.open_gate("quick")
    run = mapped.submit(["quick"] * 2 + ["slow"] * 8)
    expected = "'results' waits for a map: 2 of 10 items are done."
    eventually(lambda: len(probe.marks("slow")) == 8 and wait_of(run, "map").text == expected)
    lines = str(run.explain()).splitlines()
    assert len(lines) == 8
    assert lines[-1] == "- ...and 3 more of the kind 'running'."
    probe.open_gate("slow")


def test_a_failed_run_gives_its_error_and_waits_for_resume():
    run = operated.payment.submit("visa")
    with pytest.raises(RunFailed):
        run.result(30)
    assert str(run.explain()).splitlines() == [
        f"Run '{run.id}' of 'payment' failed in 'charge' with ValueError: visa was declined",
        "- 'charge' waits for resume().",
    ]


def test_a_session_waits_for_its_turns_and_then_for_input():
    run = held.submit("session", keep_open=True)
    turn = run.send("session")
    assert wait_of(run, "turn").executor_id == "hold"
    probe.open_gate("session")
    turn.result(30)
    assert wait_of(run, "input").text == "The session waits for send() or close()."


listed, other = single("listed", echo("only")), single("other", echo("only"))


def test_runs_are_listed_newest_first_by_workflow_and_status():
    def submit(workflow, **options):
        """Runs are ordered by the millisecond."""
        run = workflow.submit(1, **options)
        submitted = flowq.runs(workflow, limit=1)[0].submitted.timestamp()
        eventually(lambda: time.time() > submitted + 0.002)
        return run

    def ids(*arguments, **options):
        return [run.id for run in flowq.runs(*arguments, **options)]

    done, waiting = submit(listed), submit(listed, delay=3600)
    cancelled, unrelated = submit(listed, delay=3600), submit(other)
    done.result(30)
    cancelled.cancel()

    assert ids(listed) == ids("listed") == [cancelled.id, waiting.id, done.id]
    assert ids(limit=2) == [unrelated.id, cancelled.id]
    assert ids(listed, "running") == ids(listed, WorkflowRunState.IN_PROGRESS) == [waiting.id]
    assert ids(listed, WorkflowRunState.IDLE) == [done.id]
    assert ids("no such workflow") == []
    [found] = flowq.runs(listed, "completed")
    assert (found.workflow, found.version, found.trace_id) == ("listed", 1, done.trace_id)
    assert outputs(found) == [1]
    cancelled.delete()
    assert ids(listed, limit=1) == [waiting.id]


def test_runs_whose_keys_have_expired_do_not_use_up_the_limit(workers):
    workflow = single("expiring", echo("only"))
    kept = workflow.submit(1, run_id="a")
    for n in range(9):
        workflow.submit(1, run_id=f"gone{n}")
        workers.redis.client.delete(f"flowq:run:gone{n}", f"flowq:log:gone{n}")
    assert [run.id for run in flowq.runs(workflow, limit=1)] == [kept.id]
    assert [run.id for run in flowq.runs(limit=1)] == [kept.id]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"status": "stuck"}, "status is 'stuck', but must be"), ({"limit": 0}, "limit is 0")],
)
def test_a_bad_filter_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        flowq.runs(**options)
