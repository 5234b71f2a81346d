"""Says so when a workflow that someone is waiting for has no worker."""

import asyncio
import logging
import weakref
from collections.abc import Awaitable

from flowq.errors import FlowqError
from flowq.store import Store
from flowq.store.inbox import Mailbox
from flowq.store.records import Meta, Snapshot
from flowq.views.explanation import how_to_serve

logger = logging.getLogger("flowq.client")

_REMIND_SECONDS = 3


class _Reminder:
    def __init__(self) -> None:
        self._awaited: dict[Mailbox, Meta | Snapshot] = {}
        self._told: set[tuple[str, str | None]] = set()
        self._is_set = False
        self._check: asyncio.Task[None] | None = None

    async def wait(self, store: Store, mailbox: Mailbox, run: Meta | Snapshot) -> Snapshot | None:
        self._awaited[mailbox] = run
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
        except FlowqError:
            return
        metas = [it if isinstance(it, Meta) else it.meta for it in self._awaited.values()]
        names = {name for meta in metas for name in (meta.workflow, *meta.descendants)}
        unserved = [each for each in survey.queues if not each.workers and each.workflow in names]
        for each in unserved:
            if (each.queue, each.workflow) not in self._told:
                logger.warning("%s", how_to_serve(each, survey))
        self._told = {(each.queue, each.workflow) for each in unserved}


_reminders: weakref.WeakKeyDictionary[Store, _Reminder] = weakref.WeakKeyDictionary()


def next_letter(
    store: Store, mailbox: Mailbox, run: Meta | Snapshot | None
) -> Awaitable[Snapshot | None]:
    if run is None or (isinstance(run, Snapshot) and run.status != "running"):
        return mailbox.get()
    reminder = _reminders.get(store) or _reminders.setdefault(store, _Reminder())
    return reminder.wait(store, mailbox, run)
