"""Assembles the Lua files into one Redis function library, and calls it in batches."""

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
from flowq.store.connection import CommandFailed, Connection, Refused
from flowq.store.keys import FORMAT, Keys

_MOST_OPERATIONS = 128
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Script:
    """A way into the library."""

    name: str
    runs_when_full: bool
    keeps_reply: bool


WORK = Script("work", runs_when_full=False, keeps_reply=True)
UPKEEP = Script("upkeep", runs_when_full=True, keeps_reply=True)
READ = Script("read", runs_when_full=True, keeps_reply=False)

# As a function library, the code is set up once, where EVAL would set it up on every call.
# Redis hides Lua's standard library while it loads one, so that waits for the first call.
_FRAME = """\
local function define()
local STEMS, FORMAT = {{ {stems} }}, '{format}'
{code}
end
local main
local function enter(_, arguments)
  main = main or define()
  return main(unpack(arguments))
end
"""


def source() -> str:
    folder = files(__package__) / "lua"
    paths = [*(folder / "lib").iterdir(), *folder.iterdir()]
    parts = {path.name: path.read_text("utf-8") for path in paths if path.name.endswith(".lua")}
    base, main = parts.pop("base.lua"), parts.pop("main.lua")
    code = "\n".join([base, *(f"do\n{parts[name]}end" for name in sorted(parts)), main])
    stems = ", ".join(f"{name} = '{stem}'" for name, stem in Keys("").stems.items())
    return _FRAME.format(stems=stems, format=FORMAT, code=code)


@cache
def library() -> tuple[str, str]:
    """Its name and text. The name follows from the code, so releases can share a Redis."""
    code = source()
    name = f"flowq_{hashlib.blake2b(code.encode(), digest_size=8).hexdigest()}"
    entrances = (
        f"redis.register_function{{ function_name = '{name}_{script.name}', callback = enter, "
        f"flags = {{ {repr('allow-oom') if script.runs_when_full else ''} }} }}"
        for script in (WORK, UPKEEP, READ)
    )
    return name, "\n".join([f"#!lua name={name}", code, *entrances])


def packer() -> Any:
    # Redis's msgpack knows no binary type, but its strings hold any bytes.
    return msgpack.Packer(use_bin_type=False, unicode_errors="backslashreplace")


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, raw=True, strict_map_key=False)


Receiver = asyncio.Future[Any] | Callable[[Any], None]
Trailer = tuple[str, Mapping[str, Any], Callable[[Any], None]]


class Batcher:
    """Sends all the operations of one loop pass as one script call, one call at a time."""

    def __init__(
        self,
        connection: Connection,
        script: Script,
        prefix: str,
        caller: Mapping[str, bool],
        on_notice: Callable[[list[Any]], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        caller_id = secrets.token_hex(12) if script.keeps_reply else ""
        self._command = ("FCALL", f"{library()[0]}_{script.name}", "0", prefix, caller_id)
        self._serial = 0
        self._packer = packer()
        self._opening = b"\x92" + self._packer.pack(caller)
        self._on_notice = on_notice
        self._waiting: deque[tuple[bytes, Receiver]] = deque()
        self._due = False
        self._pump: asyncio.Task[None] | None = None
        self.trailers: Callable[[], list[Trailer]] = list
        """Asked just before each call for operations to add at its end."""

    def call(self, operation: str, arguments: Mapping[str, Any]) -> asyncio.Future[Any]:
        result = self._loop.create_future()
        self._waiting.append((self._packer.pack((operation, arguments)), result))
        self.nudge()
        return result

    @property
    def is_idle(self) -> bool:
        return self._pump is None

    def nudge(self) -> None:
        """Make a call soon, if only for its trailers."""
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
        for operation, arguments, receiver in self.trailers():
            batch.append((self._packer.pack((operation, arguments)), receiver))
        return batch

    async def _deliver(self, batch: list[tuple[bytes, Receiver]]) -> None:
        try:
            _, results, notices = unpack(await self._evaluate([packed for packed, _ in batch]))
        except FlowqError as error:
            if isinstance(error, CommandFailed) and len(batch) > 1:
                # The script changed no run, so the others need not suffer for the faulty one.
                for single in batch:
                    await self._deliver([single])
                return
            results, notices = [error] * len(batch), []
        answers = []
        for (_, receiver), result in zip(batch, results, strict=True):
            if asyncio.isfuture(receiver):
                answers.append((receiver, result))
            else:
                receiver(result)
        if len(answers) == len(batch):
            self._answer(answers, notices)
        elif answers or notices:
            # What the trailers began goes first. The rest can happen while Redis has the next call.
            self._loop.call_soon(self._answer, answers, notices)

    def _answer(self, answers: list[tuple[asyncio.Future[Any], Any]], notices: list[Any]) -> None:
        for waiter, result in answers:
            if waiter.done():
                continue
            if isinstance(result, FlowqError):
                waiter.set_exception(result)
            else:
                waiter.set_result(result)
        for notice in notices:
            self._loop.call_soon(self._on_notice, notice)

    async def _evaluate(self, operations: list[bytes]) -> Any:
        self._serial += 1
        count = self._packer.pack_array_header(len(operations))
        body = b"".join((self._opening, count, *operations))
        while True:
            try:
                return await self._connection.call(*self._command, b"%016d" % self._serial, body)
            except CommandFailed as error:
                if str(error).startswith("ERR unknown command"):
                    raise Refused("flowq needs Redis 7.0 or later, or Valkey.") from None
                if not str(error).startswith("ERR Function not found"):
                    raise
            await self._connection.call("FUNCTION", "LOAD", "REPLACE", library()[1])
