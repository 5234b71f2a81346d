"""Makes runs in each kind of wait and saves them: `python -m tests.stored_runs`."""

import json
import sys

import pytest

from flowq import RunFailed
from flowq.store.schema import FORMAT
from tests.conftest import short_folder
from tests.stored_runs import flows
from tests.stored_runs.dump import FOLDER, dump
from tests.support import probe
from tests.support.fleet import ROOT, Fleet, eventually

# A run also keeps its expiry inside a value, where a load does not move it.
DECADES = 50 * 365 * 86400


def kinds_of(run):
    return {wait.kind for wait in run.explain().waits}


def make_runs_since_format_2():
    listening = flows.listening.submit("first", run_id="listening")
    listening.signal("second", 2)
    eventually(lambda: "signal" in kinds_of(listening))
    flows.booking.submit(flows.PARCEL, run_id="undoable", record=True).result(30)
    undoing = flows.booking.submit(flows.PARCEL, run_id="undoing")
    undoing.result(30)
    undoing.cancel("changed my mind")
    eventually(lambda: ("undo", "running") in [(it.role, it.status) for it in undoing.steps()])
    options = {"key": "customer", "tags": {"team": "blue"}, "priority": 3, "tenant": "shop"}
    flows.approval.submit(flows.PARCEL, run_id="key-holder", **options).result(30)
    flows.approval.submit(flows.PARCEL, run_id="key-waiter", **options)
    turns = flows.approval.submit(
        flows.PARCEL, run_id="turns", keep_open=True, idle_timeout=DECADES
    )
    turns.result(30)
    turns.send(flows.PARCEL, id="dropped")


def make_runs(fleet):
    worker = fleet.start_worker()
    flows.approval.submit(flows.PARCEL, run_id="paused").result(30)
    flows.nesting.submit(flows.PARCEL, run_id="parent").result(30)
    session = flows.tally.submit(1, run_id="session", keep_open=True, idle_timeout=DECADES)
    session.send(2, id="second").result(30)
    with pytest.raises(RunFailed):
        flows.failing.submit(flows.PARCEL, run_id="failed").result(30)

    make_runs_since_format_2()

    half_joined = flows.joining.submit(flows.PARCEL, run_id="half-joined")
    eventually(lambda: "join" in kinds_of(half_joined))
    mid_map = flows.mapping.submit(list(range(8)), run_id="mid-map")
    eventually(lambda: "3 of 8" in str(mid_map.explain()) and 4 in probe.marks("ran"))
    flows.held.submit("leased", run_id="leased")
    eventually(lambda: probe.marks("held"))
    retried = flows.retried.submit("called", run_id="retried")
    eventually(lambda: kinds_of(retried) == {"retry"})
    worker.kill()

    flows.held.submit("queued", run_id="queued")
    flows.held.submit("delayed", run_id="delayed", delay=2)


def main():
    settings = {"lease_seconds": 3, "retention_seconds": DECADES}
    with short_folder() as folder, Fleet(folder, [flows.__name__], **settings) as fleet:
        make_runs(fleet)
        text = json.dumps(dump(fleet.redis.client), indent=1)
    # Tracebacks name this machine's directories. Stored strings carry their length, so keep it.
    for directory in (str(ROOT), sys.prefix, sys.base_prefix):
        text = text.replace(f"{directory}/", "_" * len(directory) + "/")
    path = FOLDER / f"format-{FORMAT}.json"
    path.write_text(f"{text}\n")
    print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
