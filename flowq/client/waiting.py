"""Waiting on a run: for its next halt, or for its events. Both outlast an outage of Redis."""

import asyncio
import logging
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from flowq.client.results import WorkflowRunResult, result_of
from flowq.errors import Unavailable
from flowq.store import Store
from flowq.store.connection import Refused
from flowq.store.inbox import Letter, Mailbox
from flowq.store.records import Entry, Meta, Snapshot
from flowq.store.runs import Report
from flowq.store.writes import Start
from flowq.views.events import WorkflowEvent
from flowq.views.explanation import how_to_serve

T = TypeVar("T")

logger = logging.getLogger("flowq.client")

_REMIND_SECONDS = 3


async def patiently(store: Store, read: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await read()
        except Unavailable as error:
            if isinstance(error, Refused) or not store.link.connection.is_worth_waiting_for:
                raise


class _Reminder:
    """Says so when a workflow that someone is waiting for has no worker."""

    def __init__(self) -> None:
        self._awaited: dict[Mailbox, Snapshot] = {}
        self._told: set[tuple[str, str | None]] = set()
        self._is_set = False
        self._check: asyncio.Task[None] | None = None

    async def wait(self, store: Store, mailbox: Mailbox, snapshot: Snapshot) -> Letter | None:
        if snapshot.status != "running":
            return await mailbox.get()
        self._awaited[mailbox] = snapshot
        self._set(store)
        try:
            return await mailbox.get()
        finally:
            del self._awaited[mailbox]

    def _set(self, store: Store) -> None:
        if not self._is_set:
            self._is_set = True
            asyncio.get_running_loop().call_later(_REMIND_SECONDS, self._ring, store)

    def _ring(self, store: Store) -> None:
        self._is_set = False
        if self._awaited:
            if self._check is None or self._check.done():
                self._check = asyncio.create_task(self._look(store))
            self._set(store)

    async def _look(self, store: Store) -> None:
        try:
            survey = await store.fleet.survey()
        except Unavailable:
            return
        metas = [snapshot.meta for snapshot in self._awaited.values()]
        names = {name for meta in metas for name in (meta.workflow, *meta.descendants)}
        unserved = [each for each in survey.queues if not each.workers and each.workflow in names]
        for each in unserved:
            if (each.queue, each.workflow) not in self._told:
                logger.warning("%s", how_to_serve(each.queue, each.workflow, each.version))
        self._told = {(each.queue, each.workflow) for each in unserved}


_reminders: weakref.WeakKeyDictionary[Store, _Reminder] = weakref.WeakKeyDictionary()


def _next_letter(store: Store, mailbox: Mailbox, snapshot: Snapshot) -> Awaitable[Letter | None]:
    reminder = _reminders.get(store) or _reminders.setdefault(store, _Reminder())
    return reminder.wait(store, mailbox, snapshot)


def has_halted(report: Report) -> bool:
    return report.snapshot.status != "running" or report.turn.has_ended


async def halt_of(
    store: Store, run_id: str, turn_id: str | None, new: tuple[Meta, Start] | None = None
) -> Report:
    """Given a `new` run, this submits it too, which saves asking where it stands."""

    def look() -> Awaitable[Report]:
        return store.runs.watch(run_id, inbox=store.inbox.id, turn_id=turn_id)

    with store.inbox.mailbox(run_id) as mailbox:
        if new:
            new[1]["inbox"] = store.inbox.id
        if new and await store.runs.start(run_id, new[1]) is None:
            report = Report.of_new_run(new[0])
        else:
            report = await patiently(store, look)
        while not has_halted(report):
            letter = await _next_letter(store, mailbox, report.snapshot)
            if letter is None or turn_id is not None:
                report = await patiently(store, look)
            elif letter.report.snapshot.events > report.snapshot.events:
                report = letter.report
        return report


def result_at(store: Store, halt: Report, *, is_turn: bool) -> Awaitable[WorkflowRunResult]:
    run_id = halt.snapshot.meta.run_id
    return patiently(store, lambda: result_of(store, run_id, halt, is_turn=is_turn))


async def pages_of(
    store: Store, run_id: str, after: int, *, until_halt: bool
) -> AsyncIterator[list[WorkflowEvent]]:
    """The run's events, as many at a time as there are, until it has ended or halted."""
    with store.inbox.mailbox(run_id) as mailbox:
        snapshot: Snapshot | None = None
        while True:
            letter = None
            if snapshot and after >= snapshot.events:
                if snapshot.has_ended:
                    return
                # The reader may have answered a request meanwhile, so a halt is checked afresh.
                if not (until_halt and snapshot.status != "running"):
                    letter = await _next_letter(store, mailbox, snapshot)
            if letter and snapshot and letter.report.snapshot.events <= after:
                snapshot = max(snapshot, letter.report.snapshot, key=lambda each: each.events)
                continue
            if letter and after + len(letter.entries or ()) == letter.report.snapshot.events:
                snapshot, entries = letter.report.snapshot, letter.entries or []
            else:
                snapshot, entries = await patiently(
                    store,
                    lambda: store.runs.follow(run_id, after, store.inbox.id),  # noqa: B023
                )
                if until_halt and not entries and snapshot.status != "running":
                    return
            if entries:
                yield [
                    WorkflowEvent.from_entry(run_id, after + i, Entry.read(entry))
                    for i, entry in enumerate(entries, 1)
                ]
                after += len(entries)


async def pages_of_turn(
    store: Store, run_id: str, turn_id: str, after: int
) -> AsyncIterator[list[WorkflowEvent]]:
    """A turn's events, through its pauses."""

    def look() -> Awaitable[Report]:
        return store.runs.watch(run_id, turn_id=turn_id)

    report = await patiently(store, look)
    turn = report.turn
    after = max(after, turn.events[0] if turn.events else report.snapshot.events)
    if turn.has_ended and after >= turn.events[1]:
        return
    async for page in pages_of(store, run_id, after, until_halt=False):
        # Turns begin and end with a change of status.
        if not turn.has_ended and any(event.state for event in page):
            turn = (await patiently(store, look)).turn
        if turn.events:
            last = turn.events[1] if turn.has_ended else page[-1].id
            yield [event for event in page if turn.events[0] < event.id <= last]
            if turn.has_ended and page[-1].id >= last:
                return
