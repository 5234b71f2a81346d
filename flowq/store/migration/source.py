"""Reads a frozen run's old records, never much at once."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from flowq.store.link import Link
from flowq.store.packing import Record, unpack
from flowq.store.refusals import accepted

_AT_ONCE = 256
_READ_COST = 100


class Source:
    def __init__(self, link: Link, run: str) -> None:
        self._link = link
        self._run = run

    async def entries(self) -> list[bytes]:
        """The first of the log's entries that are left."""
        key = self._link.keys("old_log", self._run)
        found: list[bytes] = await self._link.connection.call("LRANGE", key, 0, _AT_ONCE - 1)
        return found

    async def steps_and_attributes(self) -> tuple[list[Record], dict[bytes, Any]]:
        found = await self._link.scan(self._link.keys("old_run", self._run), "[sx]:*")
        records = {field: unpack(text) for field, text in found.items()}
        steps = [record for field, record in records.items() if field.startswith(b"s")]
        return steps, {field: it[0] for field, it in records.items() if field.startswith(b"x")}

    async def named(self, fields: Sequence[bytes], is_gather: bool = False) -> AsyncIterator[bytes]:
        done = 0
        while done < len(fields):
            for _, value in await self.some(is_gather, fields[done : done + _AT_ONCE]):
                done += 1
                yield value

    async def some(
        self, is_gather: bool, fields: Sequence[bytes] | None = None
    ) -> list[tuple[bytes, bytes]]:
        """The first of those fields with their values, or else any that are left."""
        read = {"run": self._run, "is_gather": is_gather, "fields": fields}
        reply = await self._link.read.call("read_old", read, _READ_COST)
        keys, found = self._link.keys, []
        key = f"{keys.base}gather:{self._run}" if is_gather else keys("old_run", self._run)
        for field, value in accepted(reply, "convert a run"):
            whole = await self._link.connection.call("HGET", key, field) if value is True else value
            if not isinstance(whole, bytes):
                raise LookupError(f"the field {field.decode(errors='replace')} is missing")
            found.append((field, whole))
        return found
