"""Finds what is wrong once every run has ended: in what clients saw, and in what Redis holds."""

import time
from collections import defaultdict

from flowq.store.keys import Keys
from flowq.store.packing import unpack
from flowq.store.records import Entry
from flowq.values import codec
from tests.support.audit import Audit, each

_KEYS = Keys("")
# Redis drops each of these once it is empty.
_OF_WORK_IN_HAND = (
    *("ready", "strays", "rejected", "losses", "lease", "timers", "cancelling", "staged"),
    *("limit", "starts", "waiting", "exclusive", "next", "tasks"),
)
# What a completed run keeps, by the part of the field's name before the colon.
_OF_A_RESULT = {"format", "spec", "head", "tags", "signals", "x", "v", "o", "e", "q", "t", "d"}


def check(played, client, *, patience=30):
    """Returns one line for each broken promise. `client` is a plain Redis client."""
    problems = [f"{case.id}: {p}" for case, outcome in played for p in _compare(case, outcome)]
    # A dead worker's entries, and the last steps of an abandoned child run, take a moment to go.
    deadline = time.monotonic() + patience
    while (in_fleet := list(_check_fleet(Audit(client)))) and time.monotonic() < deadline:
        time.sleep(0.2)
    audit, cases = Audit(client), {case.id: case for case, _ in played}
    return [*problems, *in_fleet, *audit.problems(), *_check_runs(audit, cases)]


def by_channel(plan, outputs):
    """All that the contract fixes of some outputs: their order only where a lane keeps it."""
    channels = defaultdict(list)
    for channel, value, *_ in outputs:
        channels[channel].append(value)
    for node in plan.nodes.values():
        if not node.is_ordered and node.id in channels:
            channels[node.id].sort()
    return dict(channels)


def _compare(case, outcome):
    expected = case.expected
    end = "JoinStalled" if expected.batches_left else "completed"
    if outcome.end != end:
        yield f"should be {end}, but is {outcome.end}"
        return
    if outcome.failures > expected.seen["broken"]:
        yield f"failed {outcome.failures} times for {expected.seen['broken']} broken steps"
    position = 0
    for n, outputs in enumerate(expected.turns):
        is_last = n == len(expected.turns) - 1
        got = outcome.outputs[position : None if is_last else position + len(outputs)]
        position += len(outputs)
        wanted, found = by_channel(case.plan, outputs), by_channel(case.plan, got)
        if wrong := [c for c in wanted | found if wanted.get(c) != found.get(c)]:
            c = wrong[0]
            yield f"outputs of {c!r} in turn {n} should be {wanted.get(c)}, but are {found.get(c)}"
        if outcome.turns.get(n, got) != got:
            yield f"the result of turn {n} differs from its part of the run's"


def _check_fleet(audit):
    client = audit.client
    yield from (f"{name} is left over" for stem in _OF_WORK_IN_HAND for name in audit.under(stem))
    workers = client.zrangebyscore(_KEYS("workers"), client.time()[0] * 1000, "+inf")
    known = {*client.hkeys(_KEYS("roster")), *client.zrange(_KEYS("idle"), 0, -1)}
    known |= {name.removeprefix(_KEYS("serves")).encode() for name in audit.under("serves")}
    for worker in known - set(workers):
        yield f"dead worker {worker.decode()} is still listed"


def _check_runs(audit, cases):
    for name, fields in each(audit.client, ["HGETALL"], audit.under("run")):
        run_id = name.removeprefix(_KEYS("run"))
        fields = {field.decode(): value for field, value in fields.items()}
        yield from (f"{run_id}: {p}" for p in _check_run(fields, cases.get(run_id)))


def _of_kind(fields, letter):
    return [value for name, value in fields.items() if name.startswith(f"{letter}:")]


def _check_run(fields, case):
    """With no case, it is a child run."""
    head = unpack(fields["head"])
    places = [step[b"place"].decode() for step in map(unpack, _of_kind(fields, "s"))]
    if b"ended" not in head:
        yield f"has not ended, and has steps in {places}"
    elif moving := {*places} & {"lease", "applying", "child"}:
        yield f"has ended with steps in {moving}"
    if head[b"status"] == b"completed":
        if left := [name for name in fields if _is_left_over(name)]:
            yield f"has leftovers: {left}"
    if case:
        yield from _check_effects(fields, case)


def _is_left_over(field):
    is_history = field.startswith("g:") or field.endswith(":children")
    return not is_history and field.partition(":")[0] not in _OF_A_RESULT


def _check_effects(fields, case):
    total = codec.decode(unpack(fields["v:total"])[b"value"]) if "v:total" in fields else 0
    if total != case.expected.total:
        yield f"its total should be {case.expected.total}, but is {total}"
    for entry in map(Entry.read, _of_kind(fields, "o")):
        attempt = codec.decode(entry.value).attempt
        if attempt != entry.attempt:
            yield f"attempt {attempt} committed while attempt {entry.attempt} held the lease"
