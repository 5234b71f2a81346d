"""Reads a run's log as events, with the values that they refer to."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from flowq.store import Store
from flowq.store.packing import Record
from flowq.store.records import Entry, Snapshot, text
from flowq.store.refusals import Refusal
from flowq.store.schema import MIB
from flowq.store.values import Parcel, ValueGone
from flowq.views.events import WorkflowEvent
from flowq.views.inputs import Decode, message_of, values_of
from flowq.views.pasts import read_parts

_PAGE_BYTES = 16 * MIB
_RECORDED = {"executor_invoked": (b"input",), "executor_completed": (b"produced", b"sent")}

Placed = tuple[int, Entry]
"""An entry, and its position in the log."""


async def events_of(
    store: Store, snapshot: Snapshot, entries: Sequence[Placed]
) -> list[WorkflowEvent]:
    run_id = snapshot.run_id
    values = [entry.value for _, entry in entries if entry.value]
    payloads = iter(await store.values.read(values))
    recorded = await _recorded(store, run_id, entries) if snapshot.is_recorded else {}
    return [
        WorkflowEvent.from_entry(
            run_id,
            at,
            entry,
            partial(_decoded, next(payloads)) if entry.value else recorded.get(at),
        )
        for at, entry in entries
    ]


def _decoded(payload: bytes, decode: Decode) -> Any:
    return decode(payload)


async def _recorded(
    store: Store, run_id: str, entries: Sequence[Placed]
) -> dict[int, Callable[[Decode], Any]]:
    """The data of a recorded run's executor_invoked and executor_completed is its history."""
    wanted = [(at, it) for at, it in entries if it.type in _RECORDED and not it.is_users]
    apart = [it.step or 0 for _, it in wanted if it.detail.get(b"past") is True]
    stored = iter(await store.reads.pasts(run_id, apart))
    parts: list[tuple[int, bytes, Record] | None] = []
    for _, entry in wanted:
        past = entry.detail.get(b"past")
        past = (next(stored) if past is True else past) or {}
        name = next((each for each in _RECORDED[entry.type] if each in past), None)
        parts.append((entry.step or 0, name, past[name]) if name else None)
    found: dict[int, Callable[[Decode], Any]] = {}
    with suppress(ValueGone):  # Its history has just been dropped, for lack of memory.
        read = iter(await read_parts(store, run_id, [part for part in parts if part]))
        for (at, entry), part in zip(wanted, parts, strict=True):
            parcels = (next(read, None) if part else None) or []
            if entry.type == "executor_completed":
                found[at] = partial(_produced, parcels)
            else:
                found[at] = partial(message_of, text(entry.detail, b"role") or "", parcels, None)
    return found


def _produced(parcels: Sequence[Parcel], decode: Decode) -> list[Any]:
    return [value for parcel in parcels for value in values_of(parcel, decode)]


def in_pages(after: int, entries: Sequence[bytes]) -> Iterator[list[Placed]]:
    """Entries that follow that position, in pages whose values are not too much to hold at once."""
    page: list[Placed] = []
    size = 0
    for position, entry in enumerate(map(Entry.read, entries), after + 1):
        page.append((position, entry))
        size += entry.value[b"size"] if isinstance(entry.value, dict) else 0
        if size > _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


async def history(
    store: Store, run_id: str, wanted: range, *, with_data: bool = True
) -> AsyncIterator[WorkflowEvent]:
    """The events at those positions, from 0, without waiting for more."""
    after = wanted.start
    while after < wanted.stop:
        snapshot, entries = await store.reads.follow(run_id, after)
        if not entries:  # Another run has taken the id.
            raise Refusal("no_run").error("read", run_id)
        for page in in_pages(after, entries[: wanted.stop - after]):
            after = page[-1][0]
            if with_data:
                events = await events_of(store, snapshot, page)
            else:
                events = [WorkflowEvent.from_entry(run_id, *placed) for placed in page]
            for event in events:
                yield event


async def pending_requests(store: Store, snapshot: Snapshot) -> list[WorkflowEvent]:
    """The unanswered requests of a run and its descendants, oldest first."""
    if not snapshot.requests:
        return []
    return await events_of(store, snapshot, await store.reads.pending_requests(snapshot.run_id))
