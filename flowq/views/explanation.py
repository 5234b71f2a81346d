"""Says in plain words what a run is waiting for."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from flowq.errors import NotFound
from flowq.graph.options import DEFAULT_QUEUE
from flowq.store import Store
from flowq.store.fleet import Survey
from flowq.store.keys import unescape
from flowq.store.records import Snapshot, Step
from flowq.views.text import printable

Kind = Literal[
    "running", "queued", "no_worker", "lane", "join", "map", "person", "timer", "retry", "limit",
    "child", "resume", "turn", "input",
]  # fmt: skip

_MOST_OF_A_KIND = 5
_MOST_SOURCES = 10
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Wait:
    kind: Kind
    executor_id: str | None
    text: str
    inner: list["Wait"] = field(default_factory=list)
    """What a child run waits for in turn."""


@dataclass(frozen=True)
class Explanation:
    """Print it, or read its `waits`."""

    run_id: str
    status: str
    summary: str
    waits: list[Wait]

    def __str__(self) -> str:
        return "\n".join([self.summary, *_lines(self.waits, "")])


def _lines(waits: list[Wait], indent: str) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for wait in waits:
        seen[wait.kind] += 1
        if seen[wait.kind] <= _MOST_OF_A_KIND:
            yield f"{indent}- {wait.text}"
            yield from _lines(wait.inner, indent + "  ")
    for kind, count in seen.items():
        if count > _MOST_OF_A_KIND:
            yield f"{indent}- ...and {count - _MOST_OF_A_KIND:,} more of the kind {kind!r}."


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def how_to_serve(queue: str, workflow: str | None, version: int | None) -> str:
    flag = "" if queue == DEFAULT_QUEUE else f" -Q {shlex.quote(queue)}"
    return (
        f"No live worker serves workflow {workflow!r}, version {version}, on the queue {queue!r}. "
        f"Start `celery -A flowq worker{flag}` where its module is in workers/ or FLOWQ_IMPORTS."
    )


async def explain(store: Store, run_id: str) -> Explanation:
    return await explanation_of(store, (await store.runs.watch(run_id)).snapshot)


async def explanation_of(store: Store, snapshot: Snapshot) -> Explanation:
    run_id, waits = snapshot.meta.run_id, []
    if snapshot.status != "completed":
        waits = await waits_of(store, snapshot, await store.runs.open_steps(run_id))
    return Explanation(run_id, snapshot.status, _summary(snapshot), waits)


async def waits_of(store: Store, snapshot: Snapshot, steps: list[Step]) -> list[Wait]:
    # The fleet is read after the steps, or it might not yet list the queue that one is in.
    return await _Reading(store, snapshot, await store.fleet.survey()).waits(steps)


async def half_filled_joins(
    store: Store, run_id: str, steps: list[Step]
) -> dict[str, tuple[str, list[str]]]:
    """The target and the missing sources of each, by its edge group."""
    arrived = {(step.group_id, step.executor_id) for step in steps if step.place == "join"}
    planned = await store.runs.planned_joins(run_id) if arrived else {}
    return {
        group: (target, missing)
        for group, (target, sources) in planned.items()
        if (missing := [each for each in sources if (group, each) not in arrived]) != sources
    }


def brief(error_type: str, message: str) -> str:
    """An error on one line."""
    cut = "..." if len(message) > _LONGEST_MESSAGE else ""
    return printable(f"{error_type}: {message[:_LONGEST_MESSAGE]}{cut}" if message else error_type)


def _summary(snapshot: Snapshot) -> str:
    run, error = f"Run {snapshot.meta.run_id!r} of {snapshot.meta.workflow!r}", snapshot.error
    if not snapshot.stopped:
        return f"{run} {'has' if snapshot.status == 'completed' else 'is'} {snapshot.status}."
    why = "was cancelled."
    if error:
        where = f" in {error.executor_id!r}" if error.executor_id else ""
        why = f"failed{where} with {brief(error.type, error.message)}"
    return f"{run} {why}" + ("" if snapshot.has_ended else " (It halts after its steps in flight.)")


class _Reading:
    def __init__(self, store: Store, snapshot: Snapshot, survey: Survey) -> None:
        self._store = store
        self._snapshot = snapshot
        self._survey = survey

    async def waits(self, steps: list[Step]) -> list[Wait]:
        waits = [self._of_step(step) for step in steps if step.place not in ("join", "child")]
        children = [step for step in steps if step.place == "child"]
        waits += [
            await self._of_child(step, i < _MOST_OF_A_KIND) for i, step in enumerate(children)
        ]
        joins = await half_filled_joins(self._store, self._snapshot.meta.run_id, steps)
        waits += [_of_join(*join) for join in joins.values()]
        if self._snapshot.status == "idle":
            waits.append(Wait("input", None, "The session waits for send() or close()."))
        return waits

    def _of_step(self, step: Step) -> Wait:
        who = f"Routing from {step.executor_id!r}" if step.group_id else repr(step.executor_id)
        kind, text = self._describe(step)
        return Wait(kind, step.executor_id, f"{who} {text}")

    def _describe(self, step: Step) -> tuple[Kind, str]:
        now = self._survey.time
        age, due = duration(now - (step.since or now)), duration((step.due or now) - now)
        if step.place == "lease":
            alive = any(each.id == step.worker and each.alive for each in self._survey.workers)
            doubt = "" if alive else " That worker is silent. Another takes over after its lease."
            return "running", (
                f"has run on worker {step.worker} for {age} (attempt {step.attempt}).{doubt}"
            )
        if step.place == "request":
            expiry = f" It times out in {due}." if step.due else ""
            return "person", f"waits for a person to answer request {step.request_id!r}.{expiry}"
        if step.place == "map":
            return "map", "waits for a map: {:,} of {:,} items are done.".format(*step.progress)
        if step.place == "lane":
            return "lane", "has a message waiting behind an earlier one."
        if step.place == "turn":
            return "turn", "has a turn waiting for the one before it to end."
        if self._snapshot.stopped and step.role != "failure":
            return "resume", "waits for resume()."
        if step.place == "delay":
            return "timer", f"is delayed for another {due}."
        if step.place == "backoff" and (error := step.last_error):
            return "retry", (
                f"makes attempt {step.attempt} in {due}. "
                f"The last failed with {brief(error.type, error.message)}"
            )
        if step.place == "limit":
            name = unescape((step.blocked_by or "").partition(":")[0])
            return "limit", f"waits for the limit {name!r}."
        return self._queued(unescape(step.queue), age)

    def _queued(self, queue: str, age: str) -> tuple[Kind, str]:
        meta = self._snapshot.meta
        which, text = (
            (queue, meta.workflow, meta.version),
            f"has been in the queue {queue!r} for {age}.",
        )
        for each in self._survey.queues:
            if (each.queue, each.workflow, each.version) == which and not each.workers:
                return "no_worker", f"{text} {how_to_serve(*which)}"
        return "queued", f"{text} Its workers are busy."

    async def _of_child(self, step: Step, in_depth: bool) -> Wait:
        child_id, inner = unescape(step.child or ""), []
        if in_depth:
            with suppress(NotFound):
                inner = (await explain(self._store, child_id)).waits
        text = f"{step.executor_id!r} waits for child run {child_id!r}."
        return Wait("child", step.executor_id, text, inner)


def _of_join(target: str, missing: list[str]) -> Wait:
    named = ", ".join(map(repr, missing[:_MOST_SOURCES]))
    more = f" and {len(missing) - _MOST_SOURCES:,} more" if missing[_MOST_SOURCES:] else ""
    return Wait("join", target, f"The join into {target!r} waits for {named}{more}.")
