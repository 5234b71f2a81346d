"""The connection and scripts that one event loop uses."""

from collections.abc import Callable, Sequence
from typing import Any

from flowq.settings import Settings
from flowq.store.connection import Connection
from flowq.store.keys import Keys
from flowq.store.scripts import READ, UPKEEP, WORK, Batcher

_FIELDS_AT_ONCE = 1000


class Link:
    def __init__(self, settings: Settings, on_notice: Callable[[list[Any]], None] | None) -> None:
        """Only workers pass `on_notice`, and only they never give up on Redis."""
        self.settings = settings
        self.keys = Keys(settings.prefix)
        self.is_worker = on_notice is not None
        self.connection = Connection(settings, patient=self.is_worker)
        caller = {"worker": self.is_worker, "private": settings.private}
        self.work, self.upkeep, self.read = (
            Batcher(self.connection, script, self.keys.celery, caller, on_notice or _ignore)
            for script in (WORK, UPKEEP, READ)
        )

    async def fields(self, key: str, names: Sequence[str]) -> list[Any]:
        """Read a hash with plain commands, which spares large values two copies in Lua."""
        found: list[Any] = []
        for first in range(0, len(names), _FIELDS_AT_ONCE):
            found += await self.connection.call(
                "HMGET", key, *names[first : first + _FIELDS_AT_ONCE]
            )
        return found

    async def scan(self, key: str, pattern: str) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        cursor = b"0"
        while True:
            cursor, page = await self.connection.call(
                "HSCAN", key, cursor, "MATCH", pattern, "COUNT", _FIELDS_AT_ONCE
            )
            found.update(zip(page[::2], page[1::2], strict=True))
            if cursor == b"0":
                return found


def _ignore(notice: list[Any]) -> None:
    pass
