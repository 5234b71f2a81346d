"""`TaskExecutor`, against the real broker and workers of another Celery app."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from uuid import uuid4

import pytest
from celery import Celery, chord, group, signals

import flowq
from flowq import FunctionExecutor, Limit, Retry, TaskExecutor, WorkflowBuilder, executor
from tests.conftest import short_folder
from tests.engine import shop
from tests.engine.shop import add, charge, nothing, total
from tests.support import probe
from tests.support.collector import Collector
from tests.support.fleet import Fleet, eventually
from tests.support.shapes import echo, outputs, waits_for


@pytest.fixture(scope="module")
def workers():
    """The shop's second worker never has a task, but hears every revocation."""
    with (
        short_folder() as folder,
        shop.broker(folder) as broker,
        Fleet(folder, [__name__], lease_seconds=2) as fleet,
        shop.worker(folder),
        shop.worker(folder, "idle"),
    ):
        fleet.start_worker()
        fleet.shop = broker.client
        yield fleet


@dataclass
class Charge:
    order: str


def refund(order: str) -> None:
    probe.mark(f"{order}-ledger", "refunded")


def node(task, id, **options):
    return WorkflowBuilder(start_executor=TaskExecutor(task, id, **options)).build()


def id_of_task(run):
    return waits_for(run, "task").text.split()[-1].removesuffix(".")


def new(kind):
    return f"{kind}-{uuid4().hex}"


charging = node(charge, "charging", input=str, output=Charge, retry=Retry(2, backoff=0))
refunding = node(charge, "refunding", undo=refund)
parent = WorkflowBuilder(start_executor=flowq.WorkflowExecutor(refunding, "parent")).build()
CANVASES = {
    "task": (add, 2),
    "signature": (add.s(10), 11),
    "by name": (shop.app.signature("add"), 2),
    "immutable": (add.si(7), 8),
    "chain": (add.s() | add.s(10) | add.s(100), 112),
    "group": (group(add.s(), add.s(10) | add.s(), group(add.s(2), add.s(3))), [2, 12, 3, 4]),
    "chord": (chord([add.s(), add.s(10)], total.s()), 13),
    "chord in a chain": (add.s() | group(add.s(), add.s(10)) | total.s() | add.s(), 16),
    "chain into a group": (add.s() | group(add.s(), add.s(10)), [3, 12]),
}
NODES = {name: node(canvas, name) for name, (canvas, _) in CANVASES.items()}


@pytest.mark.parametrize("name", CANVASES)
def test_a_task_or_a_canvas_gets_the_message_and_its_result_goes_on(workers, name):
    runs = [NODES[name].submit(1) for _ in range(2)]
    assert [outputs(run) for run in runs] == [[CANVASES[name][1]]] * 2


quiet = TaskExecutor(nothing)
passing_none = WorkflowBuilder(start_executor=quiet).add_edge(quiet, FunctionExecutor(repr)).build()
ending_in_none = node(nothing, "ending in none")


def test_none_goes_on_to_the_next_executor_but_is_no_output(workers):
    assert outputs(passing_none.submit(1)) == ["None"]
    assert outputs(ending_in_none.submit(1)) == []


def test_the_task_has_its_own_retries_the_steps_key_and_holds_no_worker(workers):
    order = new("flaky")
    run = charging.submit(order)
    assert outputs(run) == [Charge(order)]
    [(id, key), again] = probe.marks(order)
    assert (id, again) == (f"{key}.1", [id, key])
    assert key.startswith(f"{run.id}:")

    run = charging.submit(order := new("slow"))
    [(id, *_)] = eventually(lambda: probe.marks(order))
    assert id in waits_for(run, "task").text
    eventually(lambda: not any(worker.holds for worker in workers.survey().workers))
    probe.open_gate(order)
    assert outputs(run) == [Charge(order)]


def test_the_tasks_failure_is_the_steps_and_each_new_try_is_a_new_generation(workers):
    run = charging.submit(order := new("declined"))
    with pytest.raises(flowq.RunFailed, match="ConnectionError: card declined") as raised:
        run.result(30)
    assert 'shop.py", line' in raised.value.traceback
    probe.open_gate(order)
    run.resume()
    assert outputs(run) == [Charge(order)]
    key = probe.marks(order)[0][1]
    assert probe.marks(order) == [[f"{key}.{n}", key] for n in (1, 2, 3)]


BROKEN = {
    "chain": node(charge.s() | nothing.s() | nothing.s(), "broken chain"),
    "chord": node(chord([charge.s(), nothing.s()], nothing.s()), "broken chord"),
    "group": node(group(nothing.s(), charge.s() | group(nothing.s(), nothing.s())), "broken group"),
}


def test_a_failure_inside_a_canvas_is_the_steps(workers):
    for run in [workflow.submit(new("declined")) for workflow in BROKEN.values()]:
        with pytest.raises(flowq.RunFailed, match="ConnectionError: card declined"):
            run.result(30)


@pytest.mark.parametrize("workflow", [refunding, parent], ids=["own", "in a child"])
def test_an_undo_waits_for_the_task_to_end_even_once_celery_calls_it_revoked(workers, workflow):
    run = workflow.submit(order := new("slow"))
    [(id, *_)] = eventually(lambda: probe.marks(order))
    run.cancel()
    eventually(lambda: b"REVOKED" in (workers.shop.get(f"celery-task-meta-{id}") or b""))
    with workers.shop.pubsub(ignore_subscribe_messages=True) as questions:
        questions.psubscribe("*celery.pidbox")
        for _ in range(3):
            eventually(questions.get_message)
    assert "It has been revoked, and has yet to end." in str(run.explain())
    probe.open_gate(order)
    with pytest.raises(flowq.RunCancelled):
        run.result(30)
    assert probe.marks(f"{order}-ledger") == ["charged", "refunded"]


delayed = node(charge.s().set(countdown=2), "delayed", limit=Limit("card", concurrency=1))


def test_cancelling_revokes_the_task_and_resuming_sends_another(workers):
    run = delayed.submit(order := new("plain"))
    id = id_of_task(run)
    behind = delayed.submit(new("plain"))
    waits_for(behind, "limit")
    behind.cancel()
    run.cancel()
    with pytest.raises(flowq.RunCancelled):
        run.result(30)
    waits_for(run, "resume")
    run.resume()
    assert outputs(run) == [{"order": order}]
    assert [call[0] for call in probe.marks(order)] == [f"{id.removesuffix('.1')}.2"]


gated = node(charge, "gated", limit=Limit("gated", concurrency=1))
unserved = node(add.s().set(queue="unserved"), "unserved")


def test_a_task_that_ends_while_its_run_is_stopped_is_not_sent_again(workers):
    run = gated.submit(order := new("slow"))
    eventually(lambda: probe.marks(order))
    run.cancel()
    probe.open_gate(order)
    assert outputs(gated.submit(other := new("plain"))) == [{"order": other}]
    run.resume()
    assert outputs(run) == [{"order": order}]
    assert len(probe.marks(order)) == 1


def test_the_task_of_a_deleted_run_is_revoked_and_then_forgotten(workers):
    run = unserved.submit(1)
    id = id_of_task(run)
    run.cancel()
    run.delete()
    eventually(lambda: b"REVOKED" in (workers.shop.get(f"celery-task-meta-{id}") or b""))
    eventually(lambda: not workers.redis.client.keys("*:tasks:unserved*"))


@executor
def numbers(count: int) -> list[int]:
    return list(range(count))


mapping = WorkflowBuilder(start_executor=numbers)
mapping = mapping.add_map_edges(numbers, TaskExecutor(add), echo("all")).build()


def test_a_task_can_be_a_mapper(workers):
    assert outputs(mapping.submit(50)) == [list(range(1, 51))]


@executor
def alert(failed: flowq.Failed) -> None:
    probe.mark("alerts", failed.error_type)


alerting = WorkflowBuilder(start_executor=TaskExecutor(add, "alerting"), on_failure=alert).build()


def test_a_task_that_cannot_be_sent_fails_its_step(workers):
    with pytest.raises(flowq.RunFailed, match="EncodeError"):
        alerting.submit(Charge("not JSON")).result(30)
    assert probe.marks("alerts") == ["EncodeError"]


def die_at(moment, body, **_):
    order = str(body[0][0])
    if f"-dies {moment}-" in order and probe.mark(f"{order}-deaths") == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@signals.before_task_publish.connect(sender="charge")
def before_sending(**details):
    die_at("before", **details)


@signals.after_task_publish.connect(sender="charge")
def after_sending(**details):
    die_at("after", **details)


@pytest.mark.parametrize("kind", ["plain-dies before", "plain-dies after", "slow-dies after"])
def test_a_worker_that_dies_around_sending_neither_loses_nor_doubles_the_task(workers, kind):
    run = charging.submit(order := new(kind))
    workers.workers[-1].wait()
    workers.start_worker()
    if kind.startswith("slow"):
        waits_for(run, "task")
        probe.open_gate(order)
    assert outputs(run) == [Charge(order)]
    assert len(probe.marks(order)) == 1


traced = node(add.s().set(queue="traced") | total.si([1]).set(queue="traced"), "traced")


def test_under_prefork_each_task_of_a_canvas_is_in_the_runs_trace(workers):
    def tasks_in(spans):
        return [span.name for span in spans if span.name.startswith("run/")]

    workers.workers[-1].stop()
    with Collector() as collector, shop.worker(workers.folder, "traced", collector.env()):
        worker = workers.start_worker("-P", "prefork", "-c", "1", env=collector.env())
        run = traced.submit(1)
        assert outputs(run) == [1]
        spans = collector.trace(run.trace_id, until=lambda spans: len(tasks_in(spans)) == 2)
        assert sorted(tasks_in(spans)) == ["run/add", "run/total"]
        collector.wait(lambda: collector.total("flowq.tasks", executor="traced") == 1)
        worker.stop()
    workers.start_worker()


def test_a_task_of_flowqs_own_app_works_inside_local():
    with flowq.local():
        assert outputs(node(triple, "local").submit(2)) == [6]


def test_a_backend_other_than_redis_is_read_too(tmp_path):
    app = Celery(set_as_current=False, broker="memory://", backend=f"file://{tmp_path}")
    workflow = node(app.signature("elsewhere"), "on files")
    with flowq.local():
        run = workflow.submit(1)
        app.backend.mark_as_done(id_of_task(run), "done")
        assert outputs(run) == ["done"]


def test_an_eager_app_fails_the_step_with_advice(tmp_path):
    app = Celery(set_as_current=False, broker="memory://", backend=f"file://{tmp_path}")
    app.conf.task_always_eager = True
    with flowq.local(), pytest.raises(flowq.RunFailed, match="has task_always_eager"):
        node(app.signature("elsewhere"), "eager").submit(1).result(30)


@flowq.app.task(shared=False)
def triple(n):
    return 3 * n


@pytest.mark.parametrize(("backend", "why"), [(None, "no result backend"), ("rpc://", "rpc://")])
def test_a_task_whose_result_could_not_be_read_is_refused(backend, why):
    app = Celery(set_as_current=False, broker="memory://", backend=backend)
    with pytest.raises(flowq.InvalidWorkflow, match=f"'pay' has .*{why}.*Set its result_backend"):
        TaskExecutor(app.signature("charge"), "pay")


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda: TaskExecutor(refund), "needs a Celery task"),
        (lambda: TaskExecutor(add.s() | add.s()), "Give its TaskExecutor an id="),
        (lambda: TaskExecutor(add, timeout=5), "Give the task a time_limit"),
        (lambda: TaskExecutor(add.map([1]), "all"), "add_map_edges"),
        (lambda: executor(shop.app.tasks["add"]), r"TaskExecutor\(task, id="),
        (lambda: executor(add), r"TaskExecutor\(task, id="),
        (lambda: FunctionExecutor(add.s(), "add"), r"TaskExecutor\(task, id="),
        (lambda: WorkflowBuilder(start_executor=add), r"TaskExecutor\(task, id="),
        (lambda: WorkflowBuilder(start_executor=numbers, on_failure=quiet).build(), "@executor"),
    ],
)
def test_a_misplaced_task_is_refused_with_advice(attempt, advice):
    with pytest.raises(flowq.InvalidWorkflow, match=advice):
        attempt()


def test_importing_flowq_does_not_import_celery():
    check = "import flowq, sys; flowq.TaskExecutor; assert 'celery' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
