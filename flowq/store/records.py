"""What the scripts and the run's hash hand back, read into Python objects."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgpack

from flowq.store.scripts import unpack
from flowq.store.writes import Value


class Meta(NamedTuple):
    """What a run knows of itself. The scripts carry it and never look inside."""

    run_id: str
    workflow: str
    version: int
    instance: str
    """Tells apart workflows of one name inside `flowq.local()`."""
    streaming: bool
    descendants: Sequence[str]
    """The names of the workflows that it may run as children."""
    trace: Sequence[Any]

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(tuple(self))
        return packed

    @classmethod
    def read(cls, packed: bytes) -> Self:
        return cls(*msgpack.unpackb(packed))


class Error(NamedTuple):
    type: str
    message: str
    traceback: str = ""
    executor_id: str | None = None

    @classmethod
    def read(cls, fields: list[bytes]) -> Self:
        return cls(*(field.decode() for field in fields))


class Step:
    """An open step. `lua/lib/steps.lua` explains its site and place."""

    __slots__ = ("_fields", "attempt", "executor_id", "group_id", "laps", "n", "role", "values")

    def __init__(self, fields: dict[bytes, Any]) -> None:
        self._fields = fields
        kind, _, rest = fields[b"site"].decode().partition(":")
        self.group_id: str | None = None
        if kind == "g":
            self.group_id, _, rest = rest.partition(":")
        self.executor_id: str = rest
        """For a dispatch step, the executor that sent."""
        self.n: int = fields[b"n"]
        self.attempt: int = fields[b"attempt"]
        self.values: list[Value] = fields[b"values"]
        self.laps: int = fields.get(b"laps", 0)
        self.role: str = self._text(b"role") or "message"
        """message, join, item, collector, response or failure."""

    def _text(self, name: bytes) -> str | None:
        value = self._fields.get(name)
        return value.decode() if value else None

    @property
    def sources(self) -> list[str]:
        return [source.decode() for source in self._fields.get(b"sources", ())]

    @property
    def notes(self) -> list[tuple[str | None, bool]]:
        """For each message of a dispatch step: its addressee, and whether every target that it is
        addressed to can take it."""
        return [(to.decode() if to else None, fits) for to, fits in self._fields[b"notes"]]

    @property
    def failures(self) -> int:
        """The attempts that count against `Retry`: lost ones do not."""
        return int(self._fields.get(b"failures", 0))

    @property
    def follows_loss(self) -> bool:
        return b"lost" in self._fields

    @property
    def journal_length(self) -> int:
        return int(self._fields.get(b"journal", 0))

    @property
    def child_has_ended(self) -> bool:
        return b"returned" in self._fields

    @property
    def child(self) -> str | None:
        return self._text(b"child")

    @property
    def cause(self) -> tuple[Error, str]:
        """For an on_failure step: the error, and the role of the step that had it."""
        return Error.read(self._fields[b"cause"]), self._text(b"cause_role") or "message"

    @property
    def results(self) -> tuple[int, int] | None:
        """For a collector, or the on_failure step after one: its number, and how many it has."""
        if b"map" in self._fields:
            return self.n, self.progress[1]
        return self._fields.get(b"results")

    @property
    def progress(self) -> tuple[int, int]:
        """For a collector: how many items have a result, and how many there are."""
        return self._fields[b"map"][b"done"], self._fields[b"map"][b"count"]

    @property
    def place(self) -> str:
        return str(self._fields[b"place"].decode())

    @property
    def queue(self) -> bytes:
        return bytes(self._fields[b"queue"])

    @property
    def worker(self) -> str | None:
        return self._text(b"worker")

    @property
    def blocked_by(self) -> str | None:
        return self._text(b"blocked_by")

    @property
    def since(self) -> float | None:
        return _seconds(self._fields.get(b"since"))

    @property
    def due(self) -> float | None:
        return _seconds(self._fields.get(b"due"))

    @property
    def last_error(self) -> Error | None:
        return Error.read(self._fields[b"error"]) if b"error" in self._fields else None

    @property
    def request_id(self) -> str:
        return str(self._fields[b"aliases"][0][1].decode())


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds else None


class Ticket:
    """A leased step, with all that is needed to begin it."""

    __slots__ = (
        *("attributes", "invocation", "is_recorded", "lease", "links", "meta", "queue_wait"),
        *("run", "settled", "step"),
    )

    def __init__(self, taken: list[Any], worker: str, headers: dict[str, Any]) -> None:
        token, _, _, step, meta, invocation, is_recorded, attributes, waited = taken
        self.lease: tuple[str, str, bytes] = (headers["id"], worker, token)
        self.run: str = headers["root_id"]
        self.links: list[str] = headers["flowq_links"]
        self.step = Step(step)
        self.meta = Meta.read(meta)
        self.invocation: int = invocation
        self.is_recorded: bool = is_recorded
        self.attributes: Value | None = attributes[0] if attributes else None
        self.queue_wait: float = waited / 1000
        self.settled = False
        """Whether Redis has ended this lease."""

    def __repr__(self) -> str:
        return f"<Ticket {self.lease[0]}>"


class Snapshot(NamedTuple):
    status: str
    """running, paused, idle, completed, failed or cancelled."""
    stopped: str | None
    """failed or cancelled, from the moment of the stop."""
    requests: int
    outputs: int
    events: int
    error: Error | None
    created: float
    meta: Meta

    @classmethod
    def read(cls, fields: list[Any]) -> Self:
        status, stopped, requests, outputs, events, error, created, meta = fields
        return cls(
            status.decode(),
            stopped.decode() if stopped else None,
            requests,
            outputs,
            events,
            Error.read(error) if error else None,
            created / 1000,
            Meta.read(meta),
        )

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


class Entry(NamedTuple):
    """One event of a run's log."""

    time: float
    type: str
    executor_id: str | None
    step: int | None
    attempt: int | None
    payload: bytes | None
    detail: Any

    @classmethod
    def read(cls, packed: bytes) -> Self:
        time, kind, executor, step, attempt, payload, detail = unpack(packed)
        return cls(
            time / 1000,
            kind.decode(),
            executor.decode() if executor else None,
            step or None,
            attempt or None,
            payload or None,
            detail or None,
        )


class Ending(NamedTuple):
    """A halt, which ends an invocation span and perhaps a session span. Times are in seconds."""

    meta: Meta
    status: str
    error: Error | None
    time: float
    invocation: int
    invoked: float | None
    session: int
    began: float | None

    @classmethod
    def read(cls, fields: list[Any]) -> Self:
        meta, status, error, time, invocation, invoked, session, began = fields
        return cls(
            Meta.read(meta),
            status.decode(),
            Error.read(error) if error else None,
            time / 1000,
            invocation,
            _seconds(invoked),
            session,
            _seconds(began),
        )
