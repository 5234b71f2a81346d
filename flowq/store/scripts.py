"""Assembles the Lua files into scripts, and calls them in batches."""

import asyncio
import contextvars
import hashlib
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import msgpack

from flowq.errors import FlowqError
from flowq.store.keys import FORMAT, Keys
from flowq.store.wire import CommandFailed, Wire

_MOST_OPERATIONS = 128
_MOST_BYTES = 1 << 20
_LIBRARY = "runs values events steps queues leases timers joins maps limits requests children life"


@dataclass(frozen=True)
class Script:
    operations: str
    runs_when_full: bool
    keeps_reply: bool


WORK = Script(
    "start take commit fail emit remember acquire spawn release reconcile post respond send resume",
    runs_when_full=False,
    keeps_reply=True,
)
UPKEEP = Script("beat tick leave cancel close delete", runs_when_full=True, keeps_reply=True)
READ = Script("watch follow survey", runs_when_full=True, keeps_reply=False)


@cache
def source(script: Script, prefix: str) -> tuple[bytes, str]:
    """The script's text and its SHA-1."""

    def read(name: str) -> str:
        return (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8")

    stems = ", ".join(f"{name} = '{stem}'" for name, stem in Keys(prefix).stems.items())
    parts = [f"lib/{name}" for name in _LIBRARY.split()] + script.operations.split()
    text = "\n".join(
        [
            "#!lua flags=allow-oom" if script.runs_when_full else "#!lua",
            f"local key, FORMAT = {{ {stems} }}, '{FORMAT}'",
            read("lib/base"),
            *(f"do\n{read(name)}end" for name in parts),
            read("main"),
        ]
    ).encode()
    return text, hashlib.sha1(text, usedforsecurity=False).hexdigest()


def packer() -> Any:
    # Redis's msgpack knows no binary type, but its strings hold any bytes.
    return msgpack.Packer(use_bin_type=False, unicode_errors="backslashreplace")


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, raw=True, strict_map_key=False)


Receiver = asyncio.Future[Any] | Callable[[Any], None]
Rider = tuple[str, Mapping[str, Any], Callable[[Any], None]]


class Batcher:
    """Sends all the operations of one loop pass as one script call, one call at a time."""

    def __init__(
        self,
        wire: Wire,
        script: Script,
        prefix: str,
        caller: Mapping[str, bool],
        on_notice: Callable[[list[Any]], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._wire = wire
        self._text, self._sha = source(script, prefix)
        self._id = secrets.token_hex(12) if script.keeps_reply else ""
        self._serial = 0
        self._packer = packer()
        self._opening = b"\x92" + self._packer.pack(caller)
        self._on_notice = on_notice
        self._waiting: deque[tuple[bytes, Receiver]] = deque()
        self._due = False
        self._pump: asyncio.Task[None] | None = None
        self.riders: Callable[[], list[Rider]] = list
        """Asked just before each call for operations to add at its end."""

    def call(self, operation: str, arguments: Mapping[str, Any]) -> asyncio.Future[Any]:
        result = self._loop.create_future()
        self._waiting.append((self._packer.pack((operation, arguments)), result))
        self.nudge()
        return result

    def nudge(self) -> None:
        """Make a call soon, if only for its riders."""
        self._due = True
        if self._pump is None:
            self._pump = self._loop.create_task(self._drain(), context=contextvars.Context())

    async def _drain(self) -> None:
        try:
            while self._due or self._waiting:
                self._due = False
                if batch := self._next_batch():
                    await self._deliver(batch)
                    # Those who were just answered may have more to send.
                    await asyncio.sleep(0)
        finally:
            self._pump = None

    def _next_batch(self) -> list[tuple[bytes, Receiver]]:
        batch: list[tuple[bytes, Receiver]] = []
        size, waiting = 0, self._waiting
        while waiting and len(batch) < _MOST_OPERATIONS and size < _MOST_BYTES:
            batch.append(waiting.popleft())
            size += len(batch[-1][0])
        for operation, arguments, receiver in self.riders():
            batch.append((self._packer.pack((operation, arguments)), receiver))
        return batch

    async def _deliver(self, batch: list[tuple[bytes, Receiver]]) -> None:
        try:
            results, notices = unpack(await self._evaluate([packed for packed, _ in batch]))
        except FlowqError as error:
            if isinstance(error, CommandFailed) and len(batch) > 1:
                # The script changed no run, so the others need not suffer for the faulty one.
                for single in batch:
                    await self._deliver([single])
                return
            results, notices = [error] * len(batch), []
        for (_, receiver), result in zip(batch, results, strict=True):
            if not isinstance(receiver, asyncio.Future):
                receiver(result)
            elif receiver.done():
                continue
            elif isinstance(result, FlowqError):
                receiver.set_exception(result)
            else:
                receiver.set_result(result)
        for notice in notices:
            self._loop.call_soon(self._on_notice, notice)

    async def _evaluate(self, operations: list[bytes]) -> Any:
        self._serial += 1
        count = self._packer.pack_array_header(len(operations))
        body = b"".join((self._opening, count, *operations))
        arguments = (0, self._id, b"%016d" % self._serial, body)
        try:
            return await self._wire.call("EVALSHA", self._sha, *arguments)
        except CommandFailed as error:
            if not str(error).startswith("NOSCRIPT"):
                raise
        return await self._wire.call("EVAL", self._text, *arguments)
