"""What a handler is given: `WorkflowContext`, or for a `def` handler `SyncWorkflowContext`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, TypeVar

from flowq.engine.once import Journal, scope
from flowq.engine.outbox import NO_DEFAULT, Outbox
from flowq.engine.runtime import Runtime
from flowq.engine.state import SharedState
from flowq.errors import Conflict, InvalidInput
from flowq.graph.handlers import DeclaresTypes, Sent, Yielded
from flowq.graph.nodes import Node
from flowq.graph.options import check_name
from flowq.store.records import Ticket
from flowq.values import codec
from flowq.views.events import ENGINE_EVENTS, WorkflowEvent

T = TypeVar("T")

_EVENTS_IN_FLIGHT = 64


async def _done(result: T) -> T:
    return result


class Context(DeclaresTypes[Sent, Yielded]):
    """What the two contexts share. Nothing but live events leaves before the step commits."""

    def __init__(self, runtime: Runtime, ticket: Ticket, node: Node, outbox: Outbox) -> None:
        self._runtime = runtime
        self._ticket = ticket
        self._node = node
        self._outbox: Outbox | None = outbox
        self._state: SharedState | None = None
        self._events_sent = 0

    @property
    def run_id(self) -> str:
        return self._ticket.meta.run_id

    @property
    def attempt(self) -> int:
        """From 1. It rises with every attempt, also after a lost worker or `resume()`."""
        return self._ticket.step.attempt

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this step, and for no other step."""
        return self._ticket.lease[0]

    @property
    def source_executor_ids(self) -> list[str]:
        """Who sent the message: several after a join, and nobody for a run's input."""
        return self._ticket.step.sources

    def get_source_executor_id(self) -> str:
        if len(sources := self.source_executor_ids) != 1:
            raise InvalidInput(f"This message has {len(sources)} sources. Use source_executor_ids.")
        return sources[0]

    def is_streaming(self) -> bool:
        """Whether the run was started with `stream=True`."""
        return self._ticket.meta.streaming

    def is_mapping(self) -> bool:
        """Whether this step is one item of a map, and so must change no attribute."""
        return self._node.map is not None

    def get_state(self, key: str, default: Any = None) -> Any:
        """A copy of a key of the run's shared state."""
        return self._shared().get(key, default)

    def set_state(self, key: str, value: Any) -> None:
        """If this step read the key and another wrote it since, it fails with `StateConflict`."""
        self._shared().set(key, value)

    def update_state(self, key: str, fn: Callable[[Any], Any], default: Any = None) -> None:
        """Apply `fn` to the key's latest value at commit. It must be pure, as it may run again."""
        self._shared().update(key, fn, default)

    def _open(self) -> Outbox:
        if self._outbox is None:
            raise Conflict(
                f"The step of {self._node.id!r} has ended, so its ctx can do nothing more. Await "
                "every task that uses ctx before the handler returns."
            )
        return self._outbox

    def _shared(self) -> SharedState:
        self._open()
        self._state = self._state or SharedState(self._runtime, self._ticket)
        return self._state

    def _close(self) -> SharedState | None:
        self._outbox = None
        return self._state

    def _encode_event(self, event: WorkflowEvent) -> bytes:
        self._open()
        if not isinstance(event, WorkflowEvent) or event.type in ENGINE_EVENTS:
            raise InvalidInput(
                f"add_event got {event!r:.80}, but needs a WorkflowEvent with a type of your own, "
                'such as WorkflowEvent("progress", 0.5).'
            )
        check_name("An event's type", event.type)
        return codec.encode(event.data, "event.data")

    async def _emit(self, kind: str, payload: bytes) -> None:
        stored = self._runtime.store.steps.emit(self._ticket, kind, payload)
        self._events_sent += 1
        # Yielding once lets it leave. Waiting now and then holds back a handler that outruns Redis.
        await (asyncio.sleep(0) if self._events_sent % _EVENTS_IN_FLIGHT else stored)


class WorkflowContext(Context[Sent, Yielded]):
    """For `async def` handlers. `WorkflowContext[A, B]` sends `A` and yields `B`."""

    # What is held for the commit is taken at the call, so a forgotten `await` loses nothing.

    def send_message(
        self, message: Sent, target_id: str | None = None, *, delay: float = 0
    ) -> Coroutine[Any, Any, None]:
        """Send along this executor's edges, or only to `target_id`, after `delay` seconds."""
        self._open().send(message, target_id, delay)
        return _done(None)

    def yield_output(self, output: Yielded) -> Coroutine[Any, Any, None]:
        self._open().output(output, self._node.yields_as)
        return _done(None)

    async def add_event(self, event: WorkflowEvent) -> None:
        """Tell the run's readers now. The event stays even if this attempt fails."""
        payload = self._encode_event(event)
        await self._emit(event.type, payload)

    def request_info(
        self,
        request_data: Any,
        response_type: Any,
        request_id: str | None = None,
        *,
        timeout: float | None = None,
        default: Any = NO_DEFAULT,
    ) -> Coroutine[Any, Any, str]:
        """Ask a person, whose answer goes to a `@response_handler`. Returns the request's id.

        After `timeout` seconds `default` answers, or without one the run fails.
        """
        outbox = self._open()
        return _done(outbox.request(request_data, response_type, request_id, timeout, default))

    async def once(self, key: str, call: Callable[[], Awaitable[T]]) -> T:
        """Await `call()` and record its result, which later attempts get for that key instead.

        An attempt may use a key once. Keys that are used inside `call` are scoped by this one.
        """
        self._open()
        return await self._journal.once(key, call)

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Within this block, the keys of `once` are apart from those of every other scope."""
        return scope(name)

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._runtime.store.steps, self._ticket)


class SyncWorkflowContext(Context[Sent, Yielded]):
    """For `def` handlers, which run in a thread: `WorkflowContext`'s methods, with no `await`."""

    def send_message(
        self, message: Sent, target_id: str | None = None, *, delay: float = 0
    ) -> None:
        self._open().send(message, target_id, delay)

    def yield_output(self, output: Yielded) -> None:
        self._open().output(output, self._node.yields_as)

    def add_event(self, event: WorkflowEvent) -> None:
        payload = self._encode_event(event)
        asyncio.run_coroutine_threadsafe(
            self._emit(event.type, payload), self._runtime.loop
        ).result()

    def request_info(
        self,
        request_data: Any,
        response_type: Any,
        request_id: str | None = None,
        *,
        timeout: float | None = None,
        default: Any = NO_DEFAULT,
    ) -> str:
        return self._open().request(request_data, response_type, request_id, timeout, default)
