"""Celery's own features on a flowq worker: ordinary tasks, inspect, events and signals."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from celery import chord, current_task, signals
from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

import flowq
from flowq import RunFailed, WorkflowBuilder, executor
from flowq.store.keys import Keys, flow
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import echo, outputs
from tests.worker.faults.flows import (
    DIAMOND,
    POOLS,
    begun,
    diamond,
    held,
    held_task,
    one_worker,
    single,
)

app = flowq.app


@pytest.fixture(scope="module", params=POOLS)
def fleet(request):
    with one_worker(__name__, *POOLS[request.param], "-c", "2") as started:
        yield started


pytestmark = pytest.mark.usefixtures("fleet")


def ask(command, **arguments):
    [reply] = app.control.broadcast(command, arguments, reply=True, limit=1, timeout=30)
    return reply["w0@test"]


@app.task(name="add_up")
def add(*numbers):
    return sum(n if isinstance(n, int) else sum(n) for n in numbers)


@app.task(name="fail")
def fail(kind):
    raise {"key": KeyError, "memory": MemoryError}[kind]("missing")


@app.task(name="flaky", bind=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0.05)
    return task.request.retries


@app.task(name="run_a_loop")
def run_a_loop():
    return asyncio.run(asyncio.sleep(0, "slept"))


@app.task(name="run_a_workflow")
def run_a_workflow():
    return outputs(diamond.submit(0))


@app.task(name="endless")
def endless():
    try:
        while True:
            time.sleep(0.01)
    except SoftTimeLimitExceeded:
        return "reminded"


@app.task(name="wait_for")
def wait_for(run_id):
    try:
        return outputs(flowq.Run(run_id))
    except SoftTimeLimitExceeded:
        return "reminded"


@app.task(name="note")
def note(name, value):
    probe.mark(name, value)


def test_a_task_gives_its_result_or_its_exception():
    assert add.delay(1, 2).get(30) == 3
    with pytest.raises(KeyError, match="missing"):
        fail.delay("key").get(30)


def test_a_task_that_runs_out_of_memory_fails_and_ends_its_lease(fleet):
    with pytest.raises(MemoryError):
        fail.delay("memory").get(30)
    eventually(lambda: [worker.holds for worker in fleet.survey().workers] == [0])


def test_a_task_can_retry():
    assert flaky.delay().get(30) == 2


def test_tasks_that_wait_for_their_countdown_hold_up_nothing():
    later = [add.apply_async([n], countdown=2) for n in range(3)]
    sent = time.monotonic()
    assert add.delay(7).get(30) == 7
    assert [each.get(30) for each in later] == [0, 1, 2]
    assert time.monotonic() - sent > 1


def test_chains_and_chords_work():
    canvas = add.s(1) | chord([add.s(n) for n in range(5)], add.s(100))
    assert canvas.delay().get(30) == 115


def test_a_task_can_run_an_event_loop_or_a_workflow():
    assert run_a_loop.delay().get(30) == "slept"
    assert run_a_workflow.delay().get(30) == DIAMOND


def test_time_limits_hold():
    assert endless.apply_async(soft_time_limit=0.1).get(30) == "reminded"
    with pytest.raises(TimeLimitExceeded):
        endless.apply_async(time_limit=0.1).get(30)
    assert add.delay(1).get(30) == 1


def test_a_time_limit_ends_a_wait_for_a_run():
    run = diamond.submit(0, delay=3600)
    assert wait_for.apply_async([run.id], soft_time_limit=0.5).get(20) == "reminded"
    run.cancel()


def test_queues_can_be_added_and_cancelled_and_priorities_order_what_waits(fleet):
    held_task.delay("one slot")
    begun("one slot")
    tasks = [note.apply_async(["order", n], queue="extra", priority=n) for n in (9, 0, 6, 3)]
    ask("add_consumer", queue="extra")
    for task in tasks:
        task.get(30)
    probe.open_gate("one slot")
    assert probe.marks("order") == [0, 3, 6, 9]
    assert outputs(on_extra.submit(1)) == [1]
    assert sorted(queue["name"] for queue in ask("active_queues")) == ["extra", "flowq"]

    ask("cancel_consumer", queue="extra")
    eventually(lambda: fleet.survey().workers[0].queues == ["flowq"])
    assert [wait.kind for wait in on_extra.submit(2).explain().waits] == ["no_worker"]
    assert outputs(diamond.submit(0)) == DIAMOND


on_extra = WorkflowBuilder(start_executor=echo("on_extra", queue="extra")).build()


def test_a_stock_celery_client_can_send_a_task(fleet):
    app = f"celery.Celery(broker={fleet.redis.url!r}, backend={fleet.redis.url!r})"
    program = f"import celery; print({app}.send_task('add_up', [2, 3], queue='flowq').get(30))"
    assert subprocess.check_output([sys.executable, "-c", program], env=fleet.env) == b"5\n"


def test_inspect_sees_steps_and_tasks():
    run, task = held.submit("seen step"), held_task.delay("seen task")
    begun("seen step"), begun("seen task")
    assert ask("ping") == {"ok": "pong"}
    eventually(lambda: sorted(t["name"] for t in ask("active")) == ["flowq.execute", "held_task"])
    step = next(each for each in ask("active") if each["name"] == "flowq.execute")
    assert (step["args"], run.id in step["id"]) == ("('held', 'hold')", True)
    assert {"flowq.execute", "flowq.dispatch", "add_up"} <= set(ask("registered"))
    probe.open_gate("seen step"), probe.open_gate("seen task")
    run.result(30), task.get(30)
    assert {"flowq.execute", "flowq.dispatch", "held_task"} <= set(ask("stats")["total"])
    eventually(lambda: ask("active") == [])


@executor
async def on_the_loop(_: str) -> list:
    await asyncio.sleep(0.001)
    return [(current_task.name, current_task.request.id)]


@executor
def in_a_thread(seen: list) -> list:
    return [*seen, (current_task.name, current_task.request.id)]


pair = WorkflowBuilder(start_executor=on_the_loop).add_edge(on_the_loop, in_a_thread).build()


def test_handlers_see_their_own_current_task():
    runs = [pair.submit("x") for _ in range(5)]
    for run in runs:
        [[(first, first_id), (second, second_id)]] = outputs(run)
        assert (first, second) == ("flowq.execute", "flowq.execute")
        assert first_id != second_id
        assert first_id.startswith(run.id) and second_id.startswith(run.id)


@signals.task_prerun.connect
@signals.task_postrun.connect
def note_signal(signal, task_id, task, **_):
    if task_id.startswith("signalled"):
        probe.mark("signals", [signal.name, task.name])


def test_celerys_signals_fire_for_each_step():
    pair.submit("x", run_id="signalled").result(30)
    eventually(lambda: len(probe.marks("signals")) == 6)
    steps = ["flowq.dispatch", "flowq.execute", "flowq.execute"]
    expected = [[signal, step] for signal in ("task_postrun", "task_prerun") for step in steps]
    assert sorted(probe.marks("signals")) == expected


@contextmanager
def task_events(fleet):
    seen, is_listening = [], threading.Event()
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": seen.append})
        receiver.on_iteration = lambda: seen and is_listening.set()
        thread = threading.Thread(target=receiver.capture)
        thread.start()
        try:
            assert is_listening.wait(30)
            ask("enable_events")
            yield seen
        finally:
            ask("disable_events")
            receiver.should_stop = True
            thread.join()


async def raise_it(message: str) -> None:
    raise ValueError(message)


raising = single(raise_it)


def test_every_step_sends_task_events_that_hold_no_payload(fleet):
    with task_events(fleet) as seen:
        with pytest.raises(RunFailed):
            raising.submit("canary").result(30)
        run = pair.submit("canary")
        run.result(30)

        def of_the_run(kind):
            return [e for e in seen if e["type"] == kind and e["uuid"].startswith(run.id)]

        eventually(lambda: len(of_the_run("task-succeeded")) == 3)
    assert len(of_the_run("task-started")) == 3
    assert [(event["name"], event["args"]) for event in of_the_run("task-received")] == [
        ("flowq.execute", "('on_the_loop', 'on_the_loop')"),
        ("flowq.dispatch", "('on_the_loop', 'on_the_loop')"),
        ("flowq.execute", "('on_the_loop', 'in_a_thread')"),
    ]
    assert "canary" not in json.dumps(seen)


def envelope(headers, body="W1tdLCB7fSwge31d", content_type="application/json"):
    properties = {"delivery_tag": "t", "body_encoding": "base64", "delivery_info": {}}
    fields = {"content-type": content_type, "content-encoding": "utf-8", "body": body}
    return json.dumps({"headers": headers, "properties": properties, **fields})


CORRUPT = [
    b"\xff\x00 not JSON",
    "[]",
    "null",
    "{}",
    "[" * 100_000,
    envelope({}),
    envelope(None),
    envelope({"task": "add_up"}),
    envelope({"task": ["add_up"], "id": "a"}),
    envelope({"task": "no such task", "id": "b"}),
    envelope({"task": "add_up", "id": "c"}, body="bm90IEpTT04="),
    envelope({"task": "add_up", "id": "d"}, body="Nw=="),
    envelope({"task": "add_up", "id": "e"}, content_type="application/x-python-serialize"),
    envelope({"task": "add_up", "id": "f", "eta": "soon"}),
]


@pytest.mark.parametrize("which", ["tasks", "steps"])
def test_corrupt_messages_are_set_aside_and_the_worker_goes_on(fleet, which):
    keys, client = Keys(""), fleet.redis.client
    client.delete(keys("rejected"))
    if which == "tasks":
        client.lpush("flowq", *CORRUPT)
    else:
        group = f"18:flowq:{flow('diamond', 1)}:"
        with client.pipeline() as together:
            together.lpush(keys("ready", f":{group}|"), *CORRUPT).lpush(
                keys("ready", f":{group}"), ""
            )
            together.hset(keys("ready", ":depths"), group, len(CORRUPT))
            together.zadd(keys("ready"), {group: 18 * 2**42}).execute()
    eventually(lambda: client.llen(keys("rejected")) == len(CORRUPT))
    assert (outputs(diamond.submit(0)), add.delay(1).get(30)) == (DIAMOND, 1)
    fleet.workers[0].wait_for_log(f"Set a message aside in the list {keys('rejected')}")
    eventually(lambda: [worker.holds for worker in fleet.survey().workers] == [0])
