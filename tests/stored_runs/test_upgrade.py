"""A fleet of the real flowq 0.1.0 is upgraded while it works."""

from collections import defaultdict

import pytest

import flowq
from flowq import Run
from flowq.store.packing import unpack
from tests.stored_runs import old_flows as flows
from tests.stored_runs.old_release import OldRelease, answer_of, leftovers
from tests.support import probe
from tests.support.fleet import Fleet, eventually
from tests.support.shapes import outputs


@pytest.fixture
def fleet(folder):
    with Fleet(folder, [flows.__name__], lease_seconds=6) as started:
        yield started


def test_under_load_every_run_finishes_and_each_effect_has_one_key(fleet):
    def acts(worker, times=30):
        before = len(probe.marks("ledger"))
        eventually(
            lambda: [it[2] for it in probe.marks("ledger")[before:]].count(worker.pid) > times
        )

    old, client = OldRelease(fleet), fleet.redis.client
    drained, killed = old.start_worker(), old.start_worker()
    shopper = old.start_client("shop_until", "enough")
    try:
        acts(killed)
        new = fleet.start_worker()
        # A new client takes runs away from under the old workers.
        for run in flowq.runs(status="running"):
            run.status()
        assert drained.stop() == 0
        acts(killed)
        killed.kill()
        acts(new, 60)
    finally:
        probe.open_gate("enough")
        count = answer_of(shopper)
    eventually(lambda: not leftovers(client), what=lambda: leftovers(client))

    assert [outputs(Run(f"order {n}")) for n in range(count)] == [[[1, 2, 3]]] * count
    keys, effects, doers = defaultdict(set), defaultdict(set), defaultdict(list)
    for effect, key, pid in probe.marks("ledger"):
        keys[effect].add(key)
        effects[key].add(effect)
        doers[effect].append(pid)
    assert len(keys) == len(effects) == 7 * count
    assert {len(each) for each in [*keys.values(), *effects.values()]} == {1}
    # Only what the killed worker held was done twice.
    assert {pid for pids in doers.values() for pid in pids[:-1]} <= {killed.pid}


def test_old_clients_that_wait_are_told_and_their_runs_are_picked_up(fleet):
    old, client = OldRelease(fleet), fleet.redis.client
    old.call("submit", "asking", "early")
    waiting = [old.start_client("wait", how, "early") for how in ("result", "events")]

    def is_awaited():
        head = unpack(client.hget("flowq:run:early", "head"))
        return b"waiters" in head and b"followers" in head and len(client.pubsub_channels()) == 2

    try:
        eventually(is_awaited)
        fleet.start_worker()
    finally:
        answers = [*map(answer_of, waiting)]
    assert ["Upgrade flowq" in answer for answer in answers] == [True, True]
    eventually(lambda: not leftovers(client))

    old.call("submit", "asking", "late")
    eventually(lambda: not leftovers(client))
    assert [outputs(Run(name)) for name in ("early", "late")] == [["early"], ["late"]]


def test_limits_hold_across_both_releases_and_a_stranded_run_is_taken_over(fleet):
    def waits_for_limit(run):
        return eventually(lambda: [wait.kind for wait in run.explain().waits] == ["limit"])

    old, client = OldRelease(fleet), fleet.redis.client
    old_worker = old.start_worker()
    fleet.start_worker("-Q", f"flowq,{flows.UNSERVED}")
    old.call("submit", "paired", "old-1")
    flows.paired.submit("new-1")
    eventually(lambda: len(probe.marks("paired")) == 2)
    assert waits_for_limit(second := flows.paired.submit("new-2"))
    old.call("submit", "paired", "old-2")
    eventually(lambda: client.llen("flowq:1:line:pair") == 1)
    assert len(probe.marks("paired")) == 2
    for name in ("new-1", "new-2", "old-2"):
        probe.open_gate(name)
    eventually(lambda: len(probe.marks("paired")) == 4)
    probe.open_gate("old-1")
    assert outputs(second) == ["new-2"]

    old.call("submit", "hourly", "old-start")
    assert old.call("wait", "result", "old-start") == ["old-start"]
    assert outputs(flows.hourly.submit("new-start")) == ["new-start"]
    assert waits_for_limit(flows.hourly.submit("new-excess"))
    old.call("submit", "hourly", "old-excess")
    eventually(lambda: client.llen("flowq:1:line:hourly") == 1)

    # The old worker lives, but does not serve the queue of this run's second step.
    old.call("strand", "stranded")
    eventually(lambda: client.hget("flowq:run:stranded", "format") == b"2")
    assert outputs(Run("stranded"))[-1] is True

    assert old_worker.stop() == 0
    assert waits_for_limit(Run("old-excess"))
    fleet.is_spoiled = True  # The old starts keep their TTL until the hour has passed.
