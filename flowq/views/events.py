"""What a reader of a run sees: its events and its state."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from typing import Any, Self

import msgpack

from flowq.errors import RunFailed
from flowq.store.records import Entry, Error
from flowq.values import codec
from flowq.values.types import load_type

ENGINE_EVENTS = frozenset(
    {"started", "status", "failed", "output", "request_info", "map_started"}
    | {"executor_invoked", "executor_completed", "executor_failed"}
)


class WorkflowRunState(StrEnum):
    STARTED = "STARTED"
    IN_PROGRESS = "IN_PROGRESS"
    IN_PROGRESS_PENDING_REQUESTS = "IN_PROGRESS_PENDING_REQUESTS"
    IDLE = "IDLE"
    """Completed, or a session between turns."""
    IDLE_WITH_PENDING_REQUESTS = "IDLE_WITH_PENDING_REQUESTS"
    """Paused until someone answers."""
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


STATE_OF_STATUS = {
    "running": WorkflowRunState.IN_PROGRESS,
    "paused": WorkflowRunState.IDLE_WITH_PENDING_REQUESTS,
    "idle": WorkflowRunState.IDLE,
    "completed": WorkflowRunState.IDLE,
    "failed": WorkflowRunState.FAILED,
    "cancelled": WorkflowRunState.CANCELLED,
}


def recording(payloads: list[bytes], *, as_list: bool) -> bytes:
    """The payload of a recorded run's `executor_invoked` and `executor_completed`."""
    packed: bytes = msgpack.packb((as_list, payloads))
    return packed


class WorkflowEvent:
    """Something that happened in a run. Make one, with a type of your own, for `ctx.add_event`."""

    id: int = 0
    """Its place in the run's log, from 1. Pass it as `after=` to go on from here."""
    run_id: str = ""
    timestamp: float = 0
    executor_id: str | None = None
    step_id: int | None = None
    attempt: int | None = None
    """An attempt that fails or is lost is followed by an `executor_failed` with its numbers."""
    state: WorkflowRunState | None = None
    """For `status`."""
    request_id: str = ""
    """For `request_info`."""
    worker: str | None = None
    """For `executor_invoked`."""
    source_executor_ids: Sequence[str] = ()
    """For `executor_invoked`: who sent its message."""
    details: RunFailed | None = None
    """For `failed` and `executor_failed`, where it is also the data."""
    map_id: int | None = None
    """For `map_started`, and the `executor_completed` of each of that map's items."""

    _payload: bytes | None = None
    _response_type: bytes | None = None

    def __init__(self, type: str, data: Any = None) -> None:
        self.type = type
        self._data = data

    def __repr__(self) -> str:
        about = self.state or self.executor_id
        return f"<WorkflowEvent {self.id} {self.type}{f' {about}' if about else ''}>"

    @property
    def data(self) -> Any:
        """Decoded on first use, so a reader needs only the classes that it looks at."""
        if self._payload is not None:
            self._data, self._payload = self._decode(self._payload, codec.decode), None
        return self._data

    def outline(self) -> Any:
        """The data for display, where its classes are not loaded: each record as a dict."""
        if self._payload is None:
            return self._data
        return self._decode(self._payload, partial(codec.decode, outline=True))

    def _decode(self, payload: bytes, decode: Callable[[bytes], Any]) -> Any:
        if self.type not in ("executor_invoked", "executor_completed"):
            return decode(payload)
        as_list, payloads = msgpack.unpackb(payload)
        return [*map(decode, payloads)] if as_list else decode(payloads[-1])

    @property
    def source_executor_id(self) -> str | None:
        return self.executor_id

    @property
    def request_type(self) -> Any:
        """For `request_info`: the class of its data."""
        return type(self.data)

    @property
    def response_type(self) -> Any:
        """For `request_info`: the type that its answer must have."""
        return self._response_type and load_type(self._response_type)

    @classmethod
    def from_entry(cls, run_id: str, position: int, entry: Entry) -> Self:
        event = cls(entry.type)
        event.id, event.run_id, event.timestamp = position, run_id, entry.time
        event.executor_id, event.step_id, event.attempt = (
            entry.executor_id,
            entry.step,
            entry.attempt,
        )
        event._payload, detail = entry.payload, entry.detail
        match entry.type:
            case "status":
                event.state = STATE_OF_STATUS[detail.decode()]
            case "executor_invoked":
                event.worker = detail[0].decode()
                event.source_executor_ids = [source.decode() for source in detail[1]]
            case "executor_completed":
                event.map_id = detail
            case "map_started":
                event.executor_id, event._data = detail[0].decode(), detail[1]
                event.map_id = entry.step
            case "request_info":
                event.request_id, event._response_type = detail[0].decode(), detail[1]
            case "failed" | "executor_failed":
                event._data = event.details = failure(run_id, Error.read(detail))
                event.executor_id = event.details.executor_id
        return event


def failure(run_id: str, error: Error) -> RunFailed:
    """The exception for a stored error: a subclass where flowq has one of that name."""
    ours = {
        cls.__name__: cls for cls in RunFailed.__subclasses__() if cls.__module__ == "flowq.errors"
    }
    kind = ours.get(error.type, RunFailed)
    return kind(error.message, error.type, error.executor_id, error.traceback, run_id)
