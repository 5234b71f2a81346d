"""Finds what is wrong once every run has ended: in what clients saw, and in what Redis holds."""

import re
import time
from collections import Counter, defaultdict

from flowq.store.scripts import unpack

from flowq.store.keys import Keys
from flowq.store.records import Entry
from flowq.values import codec
from tests.model.plans import Output

_KEYS = Keys("")
_OF_A_RUN = tuple(map(_KEYS, ("run", "log", "gather", "alarms")))
# The only keys with no expiry. The first three list runs, whose entries go when they expire. The
# others describe live workers, and Celery's bindings for them.
_LASTING = (
    *map(_KEYS, ("workflows", "index", "expiry")),
    *map(_KEYS, ("workers", "roster", "idle", "serves", "servers")),
    "_kombu.binding",
)
_EXPIRING = tuple(map(_KEYS, ("reply", "starts", "endings")))
# Large values (b, c) are checked against their users.
_RESULT_FIELD = re.compile(r"format|head|meta|plan|digest|[oevnxqtbc]:.*")
_STALL_FIELD = re.compile(r"joins|marks|s:\d+|w:g:.*")


def check(played, client, *, patience=30):
    """Returns one line for each broken promise. `client` is a plain Redis client."""
    problems = [f"{case.id}: {p}" for case, outcome in played for p in _compare(case, outcome)]
    # A dead worker's entries, and the last steps of an abandoned child run, take a moment to go.
    deadline = time.monotonic() + patience
    while (in_fleet := list(_check_fleet(client))) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [*problems, *in_fleet, *_check_runs(client, {case.id: case for case, _ in played})]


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


def _names(client, pattern):
    return sorted({name.decode() for name in client.scan_iter(pattern, count=10000)})


def _each(client, command, names):
    for first in range(0, len(names), 500):
        with client.pipeline(transaction=False) as pipeline:
            for name in names[first : first + 500]:
                pipeline.execute_command(command, name)
            yield from zip(names[first : first + 500], pipeline.execute(), strict=True)


def _check_fleet(client):
    """Queues, leases, timers, limits' holders and lines: Redis drops such a key once empty."""
    names = [name for name in _names(client, "*") if not name.startswith(_OF_A_RUN + _LASTING)]
    for name, ttl in _each(client, "TTL", names):
        if ttl == -1 or (ttl >= 0 and not name.startswith(_EXPIRING)):
            yield f"{name} is left over"
    workers = client.zrangebyscore(_KEYS("workers"), client.time()[0] * 1000, "+inf")
    known = {*client.hkeys(_KEYS("roster")), *client.zrange(_KEYS("idle"), 0, -1)}
    known |= {name.removeprefix(_KEYS("serves")).encode() for name in _names(client, "*:serves:*")}
    for worker in known - set(workers):
        yield f"dead worker {worker.decode()} is still listed"


def _check_runs(client, cases):
    names = [name for stem in _OF_A_RUN for name in _names(client, f"{stem}*")]
    for name, ttl in _each(client, "TTL", names):
        if ttl == -1:
            yield f"{name} has no expiry"
    stored = [name for name in names if name.startswith(_KEYS("run"))]
    listed = sum(size for _, size in _each(client, "ZCARD", _names(client, _KEYS("index", "*"))))
    if not len(stored) == listed == (expiring := client.zcard(_KEYS("expiry"))):
        yield f"{len(stored)} runs have {listed} index entries, of which {expiring} will expire"
    everything = set(names)
    for name, fields in _each(client, "HGETALL", stored):
        run_id = name.removeprefix(_KEYS("run"))
        fields = {field.decode(): value for field, value in fields.items()}
        fields |= {stem: b"" for stem in ("gather", "alarms") if _KEYS(stem, run_id) in everything}
        yield from (f"{run_id}: {p}" for p in _check_run(fields, cases.get(run_id)))


def _of_kind(fields, letter):
    return {name[2:]: value for name, value in fields.items() if name.startswith(f"{letter}:")}


def _check_run(fields, case):
    """With no case, it is a child run."""
    head = {name.decode(): value for name, value in unpack(fields["head"]).items()}
    steps = [unpack(step) for step in _of_kind(fields, "s").values()]
    yield from _check_large_values(fields, steps)
    if case is None and head["status"] in (b"failed", b"cancelled"):
        # It was collected as a Failed, and keeps its steps until it expires.
        if moving := {step[b"place"] for step in steps} & {b"queue", b"lease"}:
            yield f"has ended with steps in {moving}"
        return
    batches = case.expected.batches_left if case else 0
    if [step[b"place"] for step in steps] != [b"join"] * batches:
        yield f"has open steps: {[(step[b'site'], step[b'place']) for step in steps]}"
    left = [name for name in fields if not _RESULT_FIELD.fullmatch(name)]
    if left := [name for name in left if not (batches and _STALL_FIELD.fullmatch(name))]:
        yield f"has leftovers: {left}"
    if counts := {name: head[name] for name in ("active", "leased", "requests") if head[name]}:
        yield f"still counts {counts}"
    if case:
        yield from _check_effects(fields, case)


def _check_large_values(fields, steps):
    held = [value for step in steps for value in step[b"values"]]
    held += [value for attributes in _of_kind(fields, "x").values() for value in unpack(attributes)]
    users = Counter(str(value) for value in held if isinstance(value, int))
    counted = {n: unpack(count)[0] for n, count in _of_kind(fields, "c").items()}
    if users != counted or users.keys() != _of_kind(fields, "b").keys():
        yield f"keeps large values {list(_of_kind(fields, 'b'))} for users {dict(users)}"


def _check_effects(fields, case):
    total = codec.decode(fields["v:total"]) if "v:total" in fields else 0
    if total != case.expected.total:
        yield f"its total should be {case.expected.total}, but is {total}"
    for entry in map(Entry.read, _of_kind(fields, "o").values()):
        output: Output = codec.decode(entry.payload)
        if output.attempt != entry.attempt:
            yield f"attempt {output.attempt} committed while attempt {entry.attempt} held the lease"
