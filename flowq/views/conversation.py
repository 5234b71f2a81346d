"""A session's turns, each with what it was sent, what its agents said, and its outputs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from flowq.store import Store
from flowq.store.packing import Record
from flowq.store.records import Snapshot, text
from flowq.views.glimpse import Glimpse, glimpse, glimpse_of, outlined
from flowq.views.steps import described, finished_steps
from flowq.views.story import Utterance

LAST_TURNS = 20
_LAST_OUTPUTS = 5


@dataclass(frozen=True)
class Turn:
    id: str
    """Empty for the run's own input."""
    number: int
    status: str
    """queued, running, paused, completed, failed or cancelled."""
    input: Glimpse
    utterances: list[Utterance]
    outputs: list[Glimpse]


def is_session(run: Snapshot) -> bool:
    return b"idle_timeout" in run.head or b"closed" in run.head


def _covered(bounds: Sequence[int], latest: int) -> list[range]:
    return [range(a, b) for a, b in zip(bounds[::2], [*bounds[1::2], latest], strict=False)]


def _status(run: Snapshot, id: str, record: Record) -> str:
    own = text(record, b"status") or ""
    if own != "begun":
        return "failed" if b"error" in record else own
    return run.status if text(run.head, b"turn") == id or run.has_ended else "paused"


def _is_of_turn(utterance: Utterance, id: str, events: Sequence[range]) -> bool:
    if utterance.turn_id is not None:
        return utterance.turn_id == id
    return any(utterance.position - 1 in part for part in events)


async def _input(store: Store, run: Snapshot, record: Record) -> Any:
    if still_open := await store.reads.open_step(run.run_id, record[b"first"]):
        found = await described(store, run, [still_open])
    elif b"events" in record:
        found, _ = await finished_steps(store, run, record[b"events"][0], 1, step=record[b"first"])
    else:  # It was dropped before it began.
        found = []
    return replace(found[0], decode=outlined).input if found else None


async def turns_of(store: Store, run: Snapshot, utterances: Sequence[Utterance]) -> list[Turn]:
    """The latest, oldest first."""
    records = await store.reads.records(run.run_id, "t:")
    ordered = sorted(records, key=lambda id: records[id][b"first"])

    async def read(number: int, id: str) -> Turn:
        record = records[id]
        events = _covered(record.get(b"events", []), run.events)
        wanted = [n for part in _covered(record.get(b"outputs", []), run.outputs) for n in part]
        known = [n for n in wanted if n < run.outputs]
        outputs = await store.reads.outputs(run, known[-_LAST_OUTPUTS:])
        return Turn(
            *(id, number, _status(run, id, record), glimpse(await _input(store, run, record))),
            [each for each in utterances if _is_of_turn(each, id, events)],
            [await glimpse_of(store, entry.value) for entry in outputs],
        )

    return await asyncio.gather(*(read(*it) for it in [*enumerate(ordered, 1)][-LAST_TURNS:]))
