"""Being told instead of asking: one subscription, however many are waiting."""

import asyncio
import contextvars
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from flowq.store.connection import Connection
from flowq.store.keys import escape
from flowq.store.link import Link
from flowq.store.runs import Report
from flowq.store.scripts import unpack

_PING_SECONDS = 10
_MOST_LETTERS = 256


class Subscription:
    """Stays subscribed. `on_gap` is called each time that it begins, as it may have missed some."""

    def __init__(
        self,
        link: Link,
        channel: str,
        on_message: Callable[[bytes], None],
        on_gap: Callable[[], None],
    ) -> None:
        self._connection = Connection(
            link.settings, True, (channel,), lambda _, message: on_message(message)
        )
        self._on_gap = on_gap
        self._task = asyncio.create_task(self._stay(), context=contextvars.Context())

    async def _stay(self) -> None:
        connections = 0
        while True:
            await self._connection.call("PING")
            if connections != self._connection.connections:
                connections = self._connection.connections
                self._on_gap()
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    await self._connection.wait_until_dropped()
            except TimeoutError:
                continue

    def close(self) -> None:
        self._task.cancel()
        self._connection.close()


class Letter(NamedTuple):
    report: Report
    entries: list[bytes] | None
    """The newest events, if they were asked for and are small."""


class Mailbox:
    """The letters about one run, for one reader. None among them means "look for yourself"."""

    def __init__(self) -> None:
        self._letters: deque[Letter | None] = deque()
        self._arrival: asyncio.Future[None] | None = None

    def put(self, letter: Letter | None) -> None:
        if len(self._letters) == _MOST_LETTERS:
            self._letters.clear()
            letter = None
        self._letters.append(letter)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def get(self) -> Letter | None:
        if not self._letters:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        return self._letters.popleft()


class Inbox:
    def __init__(self, link: Link) -> None:
        self.id = secrets.token_hex(8)
        self._link = link
        self._mailboxes: dict[bytes, list[Mailbox]] = {}
        self._subscription: Subscription | None = None

    @property
    def has_readers(self) -> bool:
        return bool(self._mailboxes)

    @contextmanager
    def mailbox(self, run_id: str) -> Iterator[Mailbox]:
        if self._subscription is None:
            channel = self._link.keys("inbox", self.id)
            self._subscription = Subscription(self._link, channel, self._sort, self._alert_all)
        run, mailbox = escape(run_id).encode(), Mailbox()
        readers = self._mailboxes.setdefault(run, [])
        readers.append(mailbox)
        try:
            yield mailbox
        finally:
            readers.remove(mailbox)
            if not readers:
                del self._mailboxes[run]

    def _sort(self, message: bytes) -> None:
        for run, report, entries in unpack(message):
            if readers := self._mailboxes.get(run):
                letter = Letter(Report.read(report), entries or None)
                for mailbox in readers:
                    mailbox.put(letter)

    def _alert_all(self) -> None:
        for readers in self._mailboxes.values():
            for mailbox in readers:
                mailbox.put(None)

    def close(self) -> None:
        if self._subscription:
            self._subscription.close()
        self._alert_all()
