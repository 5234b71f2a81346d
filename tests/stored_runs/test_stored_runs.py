"""Runs that an earlier checkout stored still finish, and those of a later release come to no harm.

If a change breaks these, see "Changing the stored format" in CONTRIBUTING.md.
"""

import json
from decimal import Decimal

import pytest

import flowq
from flowq import Run
from flowq.store.keys import Keys
from flowq.store.schema import FORMAT, RUN_KEYS
from tests.stored_runs import flows
from tests.stored_runs.dump import FOLDER, contents, load
from tests.stored_runs.old_release import leftovers
from tests.support import probe
from tests.support.fleet import Fleet, eventually
from tests.support.shapes import outputs

key = Keys("")


@pytest.fixture
def stored_format():
    return FORMAT


@pytest.fixture
def fleet(folder, stored_format):
    with Fleet(folder, [flows.__name__], lease_seconds=3) as started:
        stored = (FOLDER / f"format-{stored_format}.json").read_text()
        load(started.redis.client, json.loads(stored))
        probe.open_gate(flows.LOADED)
        yield started


def finish_runs_since_format_2():
    assert [run.id for run in flowq.runs(tags={"team": "blue"})] == ["key-waiter", "key-holder"]
    Run("listening").signal("first", 1)
    assert outputs(Run("listening")) == ["first 1", "second 2"]
    assert outputs(Run("retried")) == ["called once"]

    reserved = Run("undoable").step("reserve")
    assert (reserved.input, reserved.sent) == (flows.PARCEL, [flows.PARCEL])
    assert Run("undoable").step(2).changes == {"currency": "EUR"}
    Run("undoable").cancel()
    for run_id in ("undoable", "undoing"):
        with pytest.raises(flowq.RunCancelled, match="undone"):
            Run(run_id).result(30)
    assert sorted(probe.marks("released")) == [["undoable", True], ["undoing", True]]

    assert Run("key-waiter").pending_requests() == []
    Run("turns").turn("dropped").cancel()
    Run("turns").close()
    for run_id in ("key-holder", "key-waiter", "turns"):
        Run(run_id).result(30)
        Run(run_id).respond("approval", True)
        assert outputs(Run(run_id)) == ["9.50 EUR, asked 1: True"]


@pytest.mark.parametrize("stored_format", range(1, FORMAT + 1))
def test_stored_runs_finish_without_repeating_a_committed_step(fleet, stored_format):
    phases = {run.id: run.phase for run in flowq.runs()}
    running = dict.fromkeys(["queued", "delayed", "leased", "half-joined", "mid-map"], "running")
    halted = {"paused": "paused", "parent": "paused", "session": "idle", "failed": "failed"}
    assert phases.items() >= (running | halted).items()
    with pytest.raises(flowq.RunFailed, match="ValueError: not yet"):
        Run("failed").result(30)
    assert [request.data for request in Run("parent").pending_requests()] == [flows.PARCEL]

    fleet.start_workers(2, "-Q", f"flowq,{flows.UNSERVED}")
    Run("failed").resume()
    Run("paused").respond("approval", True)
    Run("parent").respond("approval", False)
    assert outputs(Run("session").send(2, id="second")) == [3]
    assert outputs(Run("session").send(4)) == [7]
    Run("session").close()

    expected = {
        "queued": ["QUEUED"],
        "delayed": ["DELAYED"],
        "leased": ["LEASED"],
        "half-joined": [[Decimal("9.50"), flows.PARCEL]],
        "mid-map": [[n * n for n in range(8)]],
        "failed": [Decimal(19)],
        "paused": ["9.50 EUR, asked 1: True"],
        "parent": ["9.50 EUR, asked 1: False"],
        "session": [1, 3, 7],
    }
    assert {name: outputs(Run(name), 60) for name in expected} == expected
    assert set(probe.marks("ran")) == {3, 4, 5, 6, 7}
    assert {run.phase for run in flowq.runs() if run.id in expected} == {"completed"}
    for name, values in expected.items():
        assert [event.data for event in Run(name).events() if event.type == "output"] == values
    if stored_format >= 2:
        finish_runs_since_format_2()
    eventually(lambda: not leftovers(fleet.redis.client))


@pytest.fixture
def newer_runs(fleet):
    """Marks every run as a later release's. Gives a function that reads all their keys."""
    client = fleet.redis.client
    for name in client.keys(key("run", "*")):
        client.hset(name, "format", FORMAT + 1)
    fleet.is_spoiled = True  # The audit cannot count the values that such runs use.

    def read():
        stems = [*RUN_KEYS, f"{FORMAT}:value:"]
        names = [name for stem in stems for name in client.keys(f"{key.base}{stem}*")]
        return {name: (contents(client, name), client.pexpiretime(name)) for name in names}

    return read


def test_a_worker_says_that_a_run_is_newer_and_leaves_it_alone(fleet, newer_runs):
    client, before = fleet.redis.client, newer_runs()
    [dead_worker] = client.zrange(key("workers"), 0, -1)

    worker = fleet.start_worker("-Q", f"flowq,{flows.UNSERVED}")
    worker.wait_for_log(f"in format {FORMAT + 1}, from a newer flowq")
    eventually(lambda: client.zscore(key("workers"), dead_worker) is None)
    eventually(lambda: client.zscore(key("timers"), "run:delayed") is None)

    assert newer_runs() == before
    assert probe.marks("held") == probe.marks("ran") == []
    assert outputs(flows.held.submit("still serving")) == ["STILL SERVING"]


def test_a_client_is_refused_a_newer_run_and_changes_nothing(newer_runs):
    before = newer_runs()
    for call in (
        Run("queued").status,
        Run("queued").result,
        Run("queued").explain,
        Run("queued").cancel,
        Run("queued").steps,
        lambda: Run("listening").signal("first", 1),
        Run("failed").resume,
        Run("failed").delete,
        Run("session").close,
        Run("paused").pending_requests,
        lambda: next(Run("queued").events()),
        lambda: Run("paused").respond("approval", True),
        lambda: Run("session").send(1),
        lambda: flows.held.submit("queued", run_id="queued"),
    ):
        with pytest.raises(flowq.NewerFormat, match=f"format {FORMAT + 1}.*Upgrade flowq"):
            call()
    assert flowq.runs() == []
    assert newer_runs() == before
