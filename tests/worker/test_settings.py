"""Each of Celery's settings and flags is honoured, or refused by name when the worker starts."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatch

import pytest
from celery import Celery
from celery.app.defaults import DEFAULTS as CELERY_DEFAULTS
from celery.bin.celery import celery as celery_command
from celery.bin.worker import worker as worker_command
from celery.worker.control import Panel
from kombu import Exchange, Queue
from kombu.common import Broadcast

import flowq
from flowq import InvalidInput
from flowq.worker.celery import refusals
from flowq.worker.celery.defaults import set_defaults
from tests.support import probe
from tests.support.fleet import ROOT, eventually
from tests.support.ports import free_port
from tests.support.shapes import outputs
from tests.worker.faults.flows import DIAMOND, POOLS, begun, diamond, fleet_in, held, held_task
from tests.worker.test_start import start_in_folder, write

FLOWS = "tests.worker.faults.flows"
ROWS = re.findall(
    r"^\| (`.*?) \| (honoured|prefork|refused) \|", (ROOT / "docs/celery.md").read_text(), re.M
)
VERDICTS = {name: verdict for names, verdict in ROWS for name in re.findall("`(.*?)`", names)}


def listed(verdict):
    return {name for name in VERDICTS if VERDICTS[name] == verdict}


def test_the_manual_lists_everything_that_the_installed_celery_has():
    flags = [
        next(spelling for spelling in option.opts if spelling.startswith("--"))
        for option in (*worker_command.params, *celery_command.params)
    ]
    commands = [name for name in Panel.meta if name != "forget_revoked_step"]
    names = [*CELERY_DEFAULTS, *flags, *commands]
    assert [name for name in names if not any(fnmatch(name, each) for each in VERDICTS)] == []
    assert not [name for name in VERDICTS if re.match(r"(worker|task|broker)_.*\*", name)]


def test_the_manual_and_the_worker_refuse_the_same_settings():
    settings = set(CELERY_DEFAULTS)
    assert listed("refused") & settings == {*refusals.REFUSED, *refusals.NEED_A_RESULT_BACKEND}
    assert listed("prefork") & settings == set(refusals.NEED_PREFORK)
    assert set(refusals.TRANSPORT_OPTIONS) <= listed("honoured")


def problems_with(**changes):
    app = Celery(set_as_current=False, changes=changes)
    app.on_after_configure.connect(set_defaults)
    return list(refusals.unfit_settings(refusals.Configuration(app.conf)))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("worker_concurrency", -1),
        ("worker_concurrency", "many"),
        ("worker_concurrency", 2.5),
        ("worker_max_tasks_per_child", "10"),
        ("worker_prefetch_multiplier", True),
        ("task_time_limit", "60"),
        ("task_soft_time_limit", float("nan")),
        ("worker_soft_shutdown_timeout", -1),
        ("task_queues", [Broadcast("everyone")]),
        ("task_queues", {"everyone": {"exchange": "all", "exchange_type": "fanout"}}),
        ("task_default_exchange_type", "fanout"),
        ("task_routes", [{"flowq.dispatch": {"queue": "routing"}}]),
        ("task_annotations", {"flowq.execute": {"rate_limit": "1/s"}}),
        ("broker_transport_options", {"visibility_timeout": 60}),
    ],
)
def test_a_value_that_cannot_work_is_refused_by_its_settings_name(name, value):
    [problem] = problems_with(**{name: value})
    assert problem.startswith(name)


def test_defaults_and_what_equals_them_are_accepted():
    assert not problems_with(
        broker_url=flowq.settings.current().redis_url,
        broker_use_ssl=None,
        task_protocol=2,
        worker_concurrency="8",
        task_queues=[Queue("plain"), Queue("feed", Exchange("feeds", "topic"), "feed.#")],
        result_backend="redis://",
        redis_db=3,
    )


@pytest.fixture
def fleet(folder):
    with fleet_in(folder, lease_seconds=600) as started:
        yield started


def configured(fleet, source, *flags, **options):
    """Start a worker whose `workers/` runs the source, with `conf` for `flowq.app.conf`."""
    write(fleet, "workers.py", f"import flowq, {FLOWS}\nconf = flowq.app.conf\n{source}")
    return start_in_folder(fleet, *flags, **options)


def refusal_of(worker):
    assert worker.wait() == 1, worker.log()
    assert "Traceback" not in worker.log()
    return worker.log()


def test_every_refused_setting_is_named_at_once_and_no_password_is_shown(fleet):
    names = sorted((listed("refused") | listed("prefork")) & set(CELERY_DEFAULTS))
    changes = dict.fromkeys(names, "redis://:hunter2@localhost")
    changes |= {name: 7 for name in names if re.search("child|multiplier", name)}
    changes["broker_transport_options"] = {"sep": ":", "priority_steps": list(range(10))}
    said = refusal_of(configured(fleet, f"conf.update({changes})", wait=False))
    for name in (*names, "'sep'", "'priority_steps'"):
        assert re.search(f"{name} is .*, but .* Remove it|has {name}, but .* Remove it", said), name
    assert "hunter2" not in said


def test_every_refused_flag_is_named_at_once(fleet):
    before = ["--broker=redis://:hunter2@localhost", "--result-backend=rpc://", "--loader=app"]
    after = ["--autoscale=4,2", "--max-tasks-per-child=1", "--max-memory-per-child=1"]
    after += ["--prefetch-multiplier=4", "--pool-start-method=spawn"]
    command = [sys.executable, "-m", "celery", "-A", "flowq", *before, "worker", *after]
    env = fleet.env | {"REMAP_SIGTERM": "SIGQUIT"}
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    named = set(re.findall(r"^(?:flowq: )?(--\S+|REMAP\S+) ", ended.stderr, re.M))
    flags = {name for name in listed("refused") | listed("prefork") if name.startswith("--")}
    assert (ended.returncode, named) == (1, {*flags, "REMAP_SIGTERM"})
    assert "--max-tasks-per-child (worker_max_tasks_per_child) is 1" in ended.stderr
    assert "hunter2" not in ended.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("conf.worker_pool = 'eventlet'", "does not run on the pool 'eventlet'"),
        ("import gevent.monkey; gevent.monkey.patch_all()", "gevent has patched this process"),
    ],
    ids=["pool", "gevent"],
)
def test_green_threads_are_refused(fleet, source, message):
    assert message in refusal_of(configured(fleet, source, wait=False))


def test_a_worker_that_may_not_retry_does_not_wait_for_redis(fleet):
    env = {"FLOWQ_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    worker = configured(fleet, "conf.broker_connection_max_retries = 1", env=env, wait=False)
    assert refusal_of(worker).count("Cannot reach Redis") == 2


def test_a_client_refuses_to_send_tasks_to_lists_that_no_worker_serves(fleet, monkeypatch):
    monkeypatch.setitem(flowq.app.conf.changes, "broker_transport_options", {"sep": ":"})
    with pytest.raises(InvalidInput, match="broker_transport_options has 'sep'"):
        held_task.apply_async(["never"], priority=6)
    with pytest.raises(InvalidInput, match="broker_transport_options has 'sep'"), flowq.local():
        pass


def ask(command):
    return getattr(flowq.app.control.inspect(limit=1, timeout=30), command)()["w0@test"]


SETTINGS = {"worker_pool": "prefork", "worker_concurrency": 1, "worker_prefetch_multiplier": 3}
AS_A_MODULE = "\n".join(f"{name} = {value!r}" for name, value in SETTINGS.items())
WAYS = {
    "in workers": (f"conf.update({SETTINGS})", [], {}),
    "in an included module": ("", ["-I", "included"], {}),
    "by a config module": ("", [], {"CELERY_CONFIG_MODULE": "config"}),
    "by config_from_object": ("flowq.app.config_from_object('config')", [], {}),
    "by flags, which come first": (
        "conf.update(worker_concurrency=5, worker_prefetch_multiplier=5)",
        ["-P", "prefork", "-c", "1", "--prefetch-multiplier", "3"],
        {"CELERY_CONFIG_MODULE": "config"},
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_setting_holds_wherever_it_is_set(fleet, way):
    source, flags, env = WAYS[way]
    write(fleet, "config.py", AS_A_MODULE)
    write(fleet, "included.py", f"import flowq; flowq.app.conf.update({SETTINGS})")
    configured(fleet, source, *flags, env=env)
    stats = ask("stats")
    assert (len(stats["pool"]["processes"]), stats["prefetch_count"]) == (1, 3)
    assert outputs(diamond.submit(0)) == DIAMOND


def test_concurrency_and_imports_that_are_set_in_workers_hold_on_the_default_pool(fleet):
    write(fleet, "more.py", "import flowq\n@flowq.app.task(name='more')\ndef more(): return 1")
    configured(fleet, "conf.update(worker_concurrency=2, imports=['more'], worker_state_db='db')")
    assert flowq.app.send_task("more").get(30) == 1
    for _ in range(5):
        held.submit("step")
    begun("step", 2)
    assert (ask("stats")["prefetch_count"], fleet.survey().workers[0].holds) == (2, 2)
    assert list(fleet.folder.glob("db*"))


UNUSUAL = """
from kombu import Exchange, Queue
conf.update(
    accept_content=["json"],
    task_acks_late=False,
    task_annotations={"*": {"acks_late": False, "rate_limit": "1/h", "ignore_result": False}},
    task_default_rate_limit="1/h",
    task_track_started=True,
    task_default_queue="mine",
    task_queues=[Queue("mine"), Queue("feed", Exchange("feeds", "topic"), "feed.#")],
    task_create_missing_queues=False,
    worker_direct=True,
    worker_disable_prefetch=True,
    worker_log_format="[%(levelname)s in my format] %(message)s",
    broker_transport_options={"socket_timeout": 20, "client_name": "mine"},
)

@flowq.app.task(name="echo")
def echo(value):
    return value
"""


@pytest.mark.parametrize("pool", POOLS)
def test_settings_for_ordinary_tasks_hold_for_them_and_leave_steps_alone(fleet, pool):
    worker = configured(fleet, UNUSUAL, *POOLS[pool], "-E", "-l", "info")
    runs = [diamond.submit(0) for _ in range(5)]
    assert [outputs(run) for run in runs] == [DIAMOND] * 5
    assert not [event for run in runs for event in run.events() if event.type == "executor_failed"]
    assert sorted(fleet.survey().workers[0].queues) == ["feed", "flowq", "mine", "w0@test.dq2"]

    feeds = Exchange("feeds", "topic")
    route = {"exchange": feeds, "routing_key": "feed.news", "declare": [feeds]}
    assert flowq.app.send_task("echo", [1], compression="zlib", **route).get(30) == 1
    task = held_task.apply_async(["task"], queue="mine")
    begun("task")
    assert task.state == "STARTED"
    eventually(lambda: fleet.survey().workers[0].holds == 0)
    assert "[INFO in my format]" in worker.log()
    assert "mine" in {client["name"] for client in fleet.redis.client.client_list()}


def test_autoscale_grows_from_no_children_for_steps(fleet):
    fleet.start_worker("-P", "prefork", "--autoscale", "2,0")
    runs = [held.submit("step") for _ in range(2)]
    begun("step", 2)
    probe.open_gate("step")
    assert len({outputs(run)[0] for run in runs}) == 2


def test_a_soft_shutdown_waits_for_what_finishes_in_time_and_hands_back_the_rest(fleet):
    worker = configured(fleet, "conf.worker_soft_shutdown_timeout = 3")
    quick, _ = held.submit("quick"), held.submit("endless")
    begun("quick"), begun("endless")
    worker.signal(signal.SIGQUIT)
    worker.wait_for_log("Finishing the steps in flight")
    probe.open_gate("quick")
    assert worker.wait() == 1
    assert "executor_completed" in [event.type for event in first_events(quick, 5)]
    assert fleet.survey().workers == []


def first_events(run, count):
    events = run.events()
    return [next(events) for _ in range(count)]


def test_a_detached_worker_purges_tasks_keeps_runs_and_runs_beat(fleet):
    purged, run = held_task.delay("purged"), diamond.submit(0)
    source = f"flowq.app.add_periodic_task(0.2, {FLOWS}.held.s('scheduled'))"
    flags = ["--detach", "--pidfile", "pid", "--logfile", "log", "--purge", "--beat", "-s", "beat"]
    assert configured(fleet, source, *flags, wait=False).wait() == 0
    pidfile = fleet.folder / "pid"
    pid = int(eventually(lambda: pidfile.exists() and pidfile.read_text()))
    try:
        probe.open_gate("scheduled")
        assert (outputs(run), begun("scheduled", 2)) == (DIAMOND, pid)
        assert (purged.state, probe.marks("purged")) == ("PENDING", [])
        flowq.app.control.shutdown()
        eventually(lambda: not pidfile.exists())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(os.getpgid(pid), signal.SIGKILL)
