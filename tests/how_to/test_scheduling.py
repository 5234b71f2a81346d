"""`workflow.s()`, and the schedule of docs/how-to/scheduling.md under a real beat."""

import base64
import json
import subprocess
import sys

import pytest

import flowq
from flowq.values import codec
from tests.support.fleet import eventually
from tests.support.pages import Page
from tests.support.shapes import alone, outputs

SECRET = "a private message"


@alone
def measure(message: str | tuple[int, bytes]) -> int:
    return len(message)


@flowq.app.task
def give(value):
    return value


def result_of(signature):
    return signature.delay().get(timeout=30)


def test_beat_submits_a_new_run_each_time(fleet):
    Page("docs/how-to/scheduling.md").write_files(fleet.folder)
    command = [sys.executable, "-m", "celery", "-A", "flowq", "beat"]
    with subprocess.Popen(command, cwd=fleet.folder, env=fleet.env) as beat:
        try:
            fleet.start_worker(cwd=fleet.folder)
            eventually(lambda: len(flowq.runs("reports")) >= 3, timeout=60, what=fleet.logs)
            assert beat.poll() is None
        finally:
            beat.kill()  # a SIGTERM just after a send can land in Celery's __del__, and be lost
    assert [outputs(run) for run in flowq.runs("reports")].count(["the live report"]) >= 2


def test_a_message_keeps_its_type_and_a_redelivered_task_starts_one_run(workers):
    signature = measure.s((1, b"two")).set(task_id="twice")
    assert result_of(signature) == "twice"
    flowq.app.AsyncResult("twice").forget()
    assert result_of(signature) == "twice"
    run = flowq.Run("twice")
    assert outputs(run) == [2]
    assert [event.type for event in run.events()].count("output") == 1


def test_in_a_chain_its_own_message_wins_over_the_result_before_it(workers):
    assert outputs(flowq.Run(result_of(give.s("abc") | measure.s()))) == [3]
    assert outputs(flowq.Run(result_of(give.s("abc") | measure.s("a")))) == [1]


def test_a_wrong_or_missing_message_is_refused(workers):
    with pytest.raises(flowq.InvalidInput, match="measure"):
        measure.s(1.5)
    with pytest.raises(flowq.InvalidInput, match="measure"):
        result_of(give.s(1.5) | measure.s())
    with pytest.raises(flowq.InvalidInput, match="needs a message"):
        result_of(measure.s())


def test_a_submission_waits_for_a_worker_with_its_workflow_and_never_shows_its_message(fleet):
    with fleet.redis.client.pubsub(ignore_subscribe_messages=True) as channel:
        channel.psubscribe("*celeryev*")
        events = []

        def times_received():
            while message := channel.get_message():
                body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                events.extend(body if isinstance(body, list) else [body])
            return sum(event["type"] == "task-received" for event in events)

        fleet.start_worker("-E", "--loglevel=info", cwd=fleet.folder)
        submission = measure.s(SECRET).delay()
        eventually(lambda: times_received() >= 2, what=fleet.logs)
        fleet.start_worker(env={"FLOWQ_IMPORTS": __name__})
        assert outputs(flowq.Run(submission.get(timeout=60))) == [len(SECRET)]

    shown = json.dumps(events) + fleet.logs()
    assert SECRET not in shown
    assert base64.b64encode(codec.encode(SECRET)).decode() not in shown


def test_a_signature_works_inside_local():
    with flowq.local():
        assert outputs(flowq.Run(result_of(give.s("ab") | measure.s()))) == [2]
