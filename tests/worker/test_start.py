"""What `celery -A flowq worker` loads, serves and refuses."""

import logging
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowq
from flowq import FunctionExecutor, WorkflowBuilder, WorkflowChanged
from tests.support import probe
from tests.support.fleet import RedisServer, eventually
from tests.support.shapes import outputs
from tests.worker.faults.flows import DIAMOND, POOLS, begun, diamond, fleet_in, held, held_task


@pytest.fixture
def fleet(folder):
    with fleet_in(folder, lease_seconds=15) as started:
        yield started


def write(fleet, name, source):
    path = fleet.folder / name
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(textwrap.dedent(source))


def answering(name, answer, version=1):
    """A module whose workflow gives that answer to anything."""
    return f"""
        from flowq import WorkflowBuilder, executor

        @executor(id="only")
        async def answer(_: int) -> str:
            return {answer!r}

        WorkflowBuilder(name={name!r}, version={version}, start_executor=answer).build()
    """


async def stand_in(_: int) -> str:
    raise AssertionError("Only the workers' code may run.")


def submit(name, version=1, **options):
    """Submit a workflow of the shape that `answering` writes."""
    start = FunctionExecutor(stand_in, "only", **options)
    return WorkflowBuilder(name=name, version=version, start_executor=start).build().submit(0)


def submit_from_file(fleet, name, env=None):
    """Submit the workflow in the file of the same name, which this process must not import."""
    env = fleet.env | {"FLOWQ_IMPORTS": name, "PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    command = [sys.executable, "-m", "flowq", "submit", name, "0"]
    return flowq.Run(subprocess.check_output(command, env=env, cwd=fleet.folder, text=True).strip())


def start_in_folder(fleet, *flags, imports="", env=None, **options):
    env = {"FLOWQ_IMPORTS": imports, "PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
    return fleet.start_worker(*flags, env=env, cwd=fleet.folder, **options)


def test_with_no_flags_it_serves_the_workers_package_and_says_so(fleet):
    write(fleet, "workers/__init__.py", "")
    write(fleet, "workers/plain.py", answering("plain", "a"))
    write(fleet, "workers/deep/__init__.py", "")
    write(fleet, "workers/deep/inner.py", answering("inner", "b", version=3))
    worker = start_in_folder(fleet, plain=True)
    assert (outputs(submit("plain")), outputs(submit("inner", 3))) == (["a"], ["b"])
    assert "'inner' v3" in worker.log() and "'plain' v1" in worker.log()
    ping = [sys.executable, "-m", "celery", "-A", "flowq", "inspect", "ping"]
    eventually(lambda: b"pong" in subprocess.run(ping, env=fleet.env, capture_output=True).stdout)
    assert worker.stop() == 0


def test_it_serves_what_it_includes_on_the_queues_that_it_is_given(fleet):
    write(fleet, "named.py", answering("named", "a"))
    write(fleet, "included.py", answering("included", "b"))
    start_in_folder(fleet, "-I", "included", "-Q", "gpu,disk", imports="named")
    elsewhere = submit("named")
    assert outputs(submit("named", queue="gpu")) == ["a"]
    assert outputs(submit("included", queue="disk")) == ["b"]
    assert [wait.kind for wait in elsewhere.explain().waits] == ["no_worker"]


def test_concurrency_caps_the_steps_in_flight(fleet):
    fleet.start_worker("-c", "3")
    runs = [held.submit("step") for _ in range(10)]
    begun("step", 3)
    flowq.app.control.ping(limit=1, timeout=30)
    survey = fleet.survey()
    assert (survey.workers[0].holds, survey.queues[0].depth, len(probe.marks("step"))) == (3, 7, 3)
    probe.open_gate("step")
    assert all(outputs(run) for run in runs)


REFUSALS = {
    "pool": (["-P", "threads"], "", "does not run on the pool 'thread'"),
    "solo": (["-P", "solo"], "", "Leave -P out"),
    "import": ([], "broken", "Cannot import the module 'broken'"),
    "include": (["-I", "absent"], "", "No module named 'absent'"),
    "twins": ([], "one,other", "Two different workflows are named 'twin', version 1"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_it_refuses_to_start_with_the_cause_and_the_fix(fleet, case):
    flags, imports, message = REFUSALS[case]
    write(fleet, "broken.py", "1 / 0")
    write(fleet, "one.py", answering("twin", "a"))
    write(fleet, "other.py", answering("twin", "b"))
    worker = start_in_folder(fleet, *flags, imports=imports, wait=False)
    assert worker.wait() == 1
    assert message in worker.log()
    assert "Traceback" not in worker.log()


def test_a_worker_takes_only_the_workflows_and_versions_that_it_has(fleet, caplog):
    write(fleet, "old.py", answering("mixed", "old"))
    write(fleet, "new.py", answering("mixed", "new", version=2))
    early = submit("mixed", 2)
    with ThreadPoolExecutor() as threads, caplog.at_level(logging.WARNING):
        waiting = threads.submit(outputs, early, 60)
        start_in_folder(fleet, imports="old")
        assert outputs(submit("mixed")) == ["old"]
        eventually(lambda: "No live worker serves workflow 'mixed', version 2" in caplog.text)
        assert "Start `celery -A flowq worker`" in caplog.text
        start_in_folder(fleet, imports="new")
        assert waiting.result() == ["new"]
    runs = [submit("mixed", 1 + n % 2) for n in range(40)]
    assert [outputs(run) for run in runs] == [["old"], ["new"]] * 20
    assert not [e for run in runs for e in run.events() if e.type == "executor_failed"]


def shop(fields="", second="ship"):
    return f"""
        from dataclasses import dataclass
        from flowq import Executor, WorkflowBuilder, WorkflowContext, executor, handler

        @dataclass
        class Order:
            number: int
            {fields}

        @executor(id="only")
        async def take(number: int) -> Order:
            return Order(number)

        @executor(id={second!r}, queue="shipping")
        async def ship(order: Order) -> dict:
            return vars(order)

        WorkflowBuilder(name="shop", start_executor=take).add_edge(take, ship).build()
    """


def test_a_step_that_no_longer_fits_fails_its_run_and_resumes_on_code_that_does(fleet):
    write(fleet, "shop.py", shop())
    start_in_folder(fleet, imports="shop")
    run = submit_from_file(fleet, "shop")
    eventually(lambda: any(queue.queue == "shipping" for queue in fleet.survey().queues))

    write(fleet, "shop.py", shop(second="renamed"))
    renamed = start_in_folder(fleet, "-Q", "shipping", imports="shop")
    with pytest.raises(WorkflowChanged, match=r"no executor 'ship'.*resume"):
        run.result(30)
    renamed.stop()

    write(fleet, "shop.py", shop(fields="express: bool = False"))
    start_in_folder(fleet, "-Q", "shipping", imports="shop")
    run.resume()
    assert outputs(run) == [{"number": 0, "express": False}]


OWN_APP = """
    import os
    from celery import Celery, current_app, shared_task
    from flowq import WorkflowBuilder, executor

    app = Celery("own", broker=os.environ["CELERY_BROKER_URL"])
    app.conf.task_routes = {"mail": {"queue": "mail"}}

    @shared_task(name="mail", ignore_result=True)
    def mail():
        pass

    @executor(id="only")
    async def on_the_loop(_: int) -> str:
        mail.delay()
        return current_app.main

    @executor
    def in_a_thread(first: str) -> list:
        mail.delay()
        return [first, current_app.main]

    builder = WorkflowBuilder(name="own", start_executor=on_the_loop)
    builder.add_edge(on_the_loop, in_a_thread).build()
"""


@pytest.mark.parametrize("pool", POOLS)
def test_a_programs_own_app_keeps_its_broker_and_its_broker_does_not_move_flowq(fleet, pool):
    write(fleet, "own.py", OWN_APP)
    (fleet.folder / "own").mkdir()
    theirs = RedisServer(fleet.folder / "own").start()
    try:
        env = {"CELERY_BROKER_URL": theirs.url, "CELERY_RESULT_BACKEND": theirs.url}
        start_in_folder(fleet, *POOLS[pool], imports="own,tests.worker.faults.flows", env=env)
        assert outputs(submit_from_file(fleet, "own", env)) == [["own", "own"]]
        probe.open_gate("task")
        assert [held_task.delay("task").get(30)] == probe.marks("task")
        assert theirs.client.llen("mail") == 2
        assert [key for key in theirs.client.scan_iter() if not key.endswith(b"mail")] == []
    finally:
        theirs.kill()


SHARED_TASK = """
    from celery import shared_task
    from flowq import WorkflowBuilder, executor

    @shared_task(name="mail", ignore_result=True)
    def mail():
        pass

    @executor(id="only")
    def in_a_thread(_: int) -> int:
        {first}
        mail.delay()
        return 1

    @executor
    async def on_the_loop(_: int) -> int:
        mail.delay()
        return 2

    builder = WorkflowBuilder(name="shared", start_executor=in_a_thread)
    builder.add_edge(in_a_thread, on_the_loop).build()
"""


@pytest.mark.parametrize(
    ("pool", "named_in"),
    [
        *((pool, "the environment") for pool in POOLS),
        ("asyncio", "Django's settings"),
        ("prefork", "an app that a handler imports"),
    ],
)
def test_a_shared_task_goes_to_its_broker_though_workers_does_not_import_its_app(
    fleet, pool, named_in
):
    (fleet.folder / "own").mkdir()
    theirs = RedisServer(fleet.folder / "own").start()
    try:
        env = {
            "the environment": {"CELERY_BROKER_URL": theirs.url},
            "Django's settings": {"DJANGO_SETTINGS_MODULE": "site_settings"},
        }.get(named_in)
        write(fleet, "site_settings.py", f"CELERY_BROKER_URL = {theirs.url!r}")
        write(fleet, "own_app.py", f"import celery; app = celery.Celery(broker={theirs.url!r})")
        write(fleet, "shared.py", SHARED_TASK.format(first="" if env else "import own_app"))
        start_in_folder(fleet, *POOLS[pool], "-c", "1", imports="shared", env=env)
        assert outputs(submit_from_file(fleet, "shared")) == [2]
        assert theirs.client.llen("celery") == 2
    finally:
        theirs.kill()


class Connection:
    def __init__(self):
        probe.mark("opened")

    async def aclose(self):
        probe.mark("closed")


connection = flowq.resource(Connection)


async def use_connection(_: int) -> bool:
    return callable(connection.aclose)


connected = WorkflowBuilder(start_executor=FunctionExecutor(use_connection, "connected")).build()


@pytest.mark.parametrize("pool", POOLS)
def test_a_resource_is_made_once_per_process_and_closed_at_shutdown(fleet, pool):
    worker = fleet.start_worker(*POOLS[pool], "-I", __name__)
    assert probe.marks("opened") == []
    runs = [connected.submit(n) for n in range(20)]
    assert [outputs(run) for run in runs] == [[True]] * 20
    assert probe.marks("closed") == []
    assert worker.stop() == 0
    assert sorted(probe.marks("closed")) == sorted(set(probe.marks("opened")))
    assert len(probe.marks("closed")) == len(probe.marks("opened"))


def test_an_idle_worker_sends_redis_only_its_heartbeats(fleet):
    fleet.start_worker()
    assert outputs(diamond.submit(0)) == DIAMOND
    with fleet.redis.client.monitor() as monitor:
        sent = (each for each in monitor.listen() if each["client_type"] != "lua")
        first = next(sent)["time"]
        count = next(n for n, each in enumerate(sent) if each["time"] > first + 2)
    assert count < 15
