"""Says in plain words what a run is waiting for."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from flowq.errors import NotFound
from flowq.graph.options import DEFAULT_QUEUE
from flowq.store import Store
from flowq.store.fleet import Survey
from flowq.store.keys import unescape
from flowq.store.records import Snapshot, Step

Kind = Literal[
    "running", "queued", "no_worker", "lane", "join", "map", "person", "timer", "retry", "limit",
    "child", "resume", "turn", "input",
]  # fmt: skip

_MOST_OF_A_KIND = 5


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
    return f"{seconds:.1f} s"


def how_to_serve(queue: str, workflow: str | None, version: int | None) -> str:
    flag = "" if queue == DEFAULT_QUEUE else f" -Q {shlex.quote(queue)}"
    return (
        f"No live worker serves workflow {workflow!r}, version {version}, on the queue {queue!r}. "
        f"Start `celery -A flowq worker{flag}` where its module is in workers/ or FLOWQ_IMPORTS."
    )


async def explain(store: Store, run_id: str, survey: Survey | None = None) -> Explanation:
    snapshot = (await store.runs.watch(run_id)).snapshot
    summary, waits = _summary(run_id, snapshot), []
    if snapshot.status != "completed":
        survey = survey or await store.fleet.survey()
        waits = await _Reading(store, snapshot, survey).waits()
    return Explanation(run_id, snapshot.status, summary, waits)


def _summary(run_id: str, snapshot: Snapshot) -> str:
    run, error = f"Run {run_id!r} of {snapshot.meta.workflow!r}", snapshot.error
    if not snapshot.stopped:
        return f"{run} {'has' if snapshot.status == 'completed' else 'is'} {snapshot.status}."
    why = "was cancelled."
    if error:
        why = f"failed in {error.executor_id!r} with {error.type}: {error.message}"
    return f"{run} {why}" + ("" if snapshot.has_ended else " It halts after its steps in flight.")


class _Reading:
    def __init__(self, store: Store, snapshot: Snapshot, survey: Survey) -> None:
        self._store = store
        self._snapshot = snapshot
        self._survey = survey
        self._run_id = snapshot.meta.run_id

    async def waits(self) -> list[Wait]:
        steps = await self._store.runs.open_steps(self._run_id)
        waits = [self._of_step(step) for step in steps if step.place not in ("join", "child")]
        children = [step for step in steps if step.place == "child"]
        waits += [
            await self._of_child(step, i < _MOST_OF_A_KIND) for i, step in enumerate(children)
        ]
        waits += await self._of_joins([step for step in steps if step.place == "join"])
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
            doubt = "" if alive else " That worker is silent, so any live one will take over."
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
                f"makes attempt {step.attempt} in {due}. The last failed with {error.type}: "
                f"{error.message:.200}"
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
        try:
            inner = (await explain(self._store, child_id, self._survey)).waits if in_depth else []
        except NotFound:
            inner = []
        return Wait(
            "child",
            step.executor_id,
            f"{step.executor_id!r} waits for child run {child_id!r}.",
            inner,
        )

    async def _of_joins(self, batches: list[Step]) -> list[Wait]:
        if not batches:
            return []
        arrived = {(batch.group_id, batch.executor_id) for batch in batches}
        waits = []
        for group, (target, sources) in (
            await self._store.runs.planned_joins(self._run_id)
        ).items():
            missing = [source for source in sources if (group, source) not in arrived]
            if len(missing) < len(sources):
                named = ", ".join(map(repr, missing[:10]))
                more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
                waits.append(
                    Wait("join", target, f"The join into {target!r} waits for {named}{more}.")
                )
        return waits
