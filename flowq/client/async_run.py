"""A handle on a run, for async code. `Run` is the same, blocking."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from flowq.client import results, waiting
from flowq.client.results import WorkflowRunResult
from flowq.errors import InvalidInput, ResultTimeout, Unavailable, check_seconds
from flowq.graph.options import check_name
from flowq.store import Store
from flowq.store.records import Meta, Snapshot
from flowq.store.runs import Report
from flowq.telemetry.origin import Origin
from flowq.threads import blocking
from flowq.values import codec
from flowq.values.json import as_declared
from flowq.values.types import load_type
from flowq.views.events import STATE_OF_STATUS, WorkflowEvent, WorkflowRunState
from flowq.views.explanation import Explanation, explain

_LAST_LOOK_SECONDS = 1


def state_of(snapshot: Snapshot) -> WorkflowRunState:
    if snapshot.stopped == "cancelled":
        return WorkflowRunState.CANCELLED
    if snapshot.status == "running" and snapshot.requests:
        return WorkflowRunState.IN_PROGRESS_PENDING_REQUESTS
    return STATE_OF_STATUS[snapshot.status]


def _position(after: int | str | None) -> int:
    if after is not None and not str(after).isdecimal():
        raise InvalidInput(f"after is {after!r:.80}, but must be the id of an event, or None.")
    return min(int(after or 0), 2**40)


class _Outcome:
    """What a run and a session's turn share: a result and events."""

    def __init__(self, run_id: str, turn_id: str | None) -> None:
        self._run_id = run_id
        self._turn_id = turn_id

    async def result(self, timeout: float | None = None) -> WorkflowRunResult:
        """Wait for the next halt. Neither a timeout nor a cancelled wait stops the run.

        Raises:
            RunFailed, RunCancelled: It halted for that reason.
            TimeoutError: It has not halted within `timeout` seconds. The message says why.
        """
        store = Store.shared()
        if timeout is None:
            report = await waiting.halt_of(store, self._run_id, self._turn_id)
        else:
            report = await self._halt_within(store, check_seconds("timeout", timeout))
        return await waiting.result_at(store, report, is_turn=self._turn_id is not None)

    async def _halt_within(self, store: Store, timeout: float) -> Report:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await waiting.halt_of(store, self._run_id, self._turn_id)
        why = f"Redis at {store.link.settings.address} is not answering."
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_LAST_LOOK_SECONDS):
                report = await store.runs.watch(self._run_id, turn_id=self._turn_id)
                if waiting.has_halted(report):
                    return report
                why = str(await explain(store, self._run_id))
        raise ResultTimeout(f"Run {self._run_id!r} has no result after {timeout:g} s. {why}")

    async def events(self, after: int | str | None = None) -> AsyncIterator[WorkflowEvent]:
        """Every event in order, from the start or after that id, through pauses to the end."""
        async for page in self._pages(after):
            for event in page:
                yield event

    async def _pages(self, after: int | str | None) -> AsyncIterator[list[WorkflowEvent]]:
        store, position = Store.shared(), _position(after)
        if self._turn_id is None:
            pages = waiting.pages_of(store, self._run_id, position, until_halt=False)
        else:
            pages = waiting.pages_of_turn(store, self._run_id, self._turn_id, position)
        async for page in pages:
            yield page


class AsyncTurn(_Outcome):
    """One input of a session. Its result and events are its own alone."""

    def __init__(self, run_id: str, id: str) -> None:
        super().__init__(run_id, id)
        self.id = id


class AsyncRun(_Outcome):
    """Any process can reattach with a run's id. A wrong one raises `NotFound` when it is used."""

    def __init__(self, run_id: str, *, _meta: Meta | None = None) -> None:
        if not isinstance(run_id, str) or not run_id.isprintable() or not run_id:
            raise InvalidInput(f"A run's id is {run_id!r:.80}, but must be printable text.")
        super().__init__(run_id, None)
        self.id = run_id
        self._meta = _meta

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id!r}>"

    @property
    def trace_id(self) -> str:
        """As Jaeger shows it. On a reattached run, the first use makes one blocking read."""
        self._meta = self._meta or blocking(self._snapshot()).meta
        return Origin(*self._meta.trace).trace_id.hex()

    async def _snapshot(self) -> Snapshot:
        return (await Store.shared().runs.watch(self.id)).snapshot

    async def status(self) -> WorkflowRunState:
        return state_of(await self._snapshot())

    async def explain(self) -> Explanation:
        """What the run is waiting for, in plain words."""
        return await explain(Store.shared(), self.id)

    async def cancel(self) -> None:
        """Stop the run and its children, and cancel its `async` handlers in flight."""
        await Store.shared().runs.cancel(self.id)

    async def resume(self) -> None:
        """Continue a failed or cancelled run. Committed steps do not run again."""
        await Store.shared().runs.resume(self.id)

    async def delete(self) -> None:
        """Remove a run that has ended, without waiting for it to expire."""
        await Store.shared().runs.delete(self.id)

    async def pending_requests(self) -> list[WorkflowEvent]:
        """The unanswered requests of this run and its children, oldest first."""
        has_any = (await self._snapshot()).requests
        return await results.pending_requests(Store.shared(), self.id) if has_any else []

    async def _request(self, request_id: str) -> WorkflowEvent:
        if not isinstance(request_id, str):
            raise InvalidInput(
                f"request_id is {request_id!r:.80}, but must be an event's request_id."
            )
        entry = await Store.shared().runs.request(self.id, request_id)
        return WorkflowEvent.from_entry(self.id, 0, entry)

    async def respond(self, request_id: str, value: Any) -> None:
        """Answer a request, once. The same answer again changes nothing."""
        request = await self._request(request_id)
        wanted = request.response_type
        value = as_declared(value, wanted, "answer", f"request {request_id!r} of run {self.id!r}")
        # An answer such as a ToolApproval knows more about what fits than its type can say.
        if check := getattr(type(value), "__flowq_check_answer__", None):
            check(value, request.data)
        payload = codec.encode(value, "answer")
        await Store.shared().runs.respond(self.id, request_id, payload, codec.digest(payload))

    async def send(self, message: Any, id: str | None = None) -> AsyncTurn:
        """Give a session its next input. A repeated `id` returns the same turn."""
        turn_id = secrets.token_hex(8) if id is None else check_name("A turn's id", id)
        runs = Store.shared().runs
        stored = await runs.input_type(self.id)
        wanted = load_type(stored) if stored else Any  # not a session, as the store will say
        message = as_declared(message, wanted, "input", f"session {self.id!r}")
        payload = codec.encode(message, "input")
        await runs.send(self.id, turn_id, payload, codec.digest(payload))
        return AsyncTurn(self.id, turn_id)

    async def close(self) -> None:
        """End a session, after the turns that it has already been sent."""
        await Store.shared().runs.close(self.id)
