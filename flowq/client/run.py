"""A handle on a run, for blocking code: a thin layer over `AsyncRun`, which documents it."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from flowq.client.async_run import AsyncRun, AsyncTurn, state_of
from flowq.client.results import WorkflowRunResult
from flowq.errors import InvalidInput, NewerFormat, NotFound, check_count
from flowq.store import Store
from flowq.store.records import Meta, Snapshot
from flowq.store.runs import STATUSES
from flowq.threads import blocking
from flowq.views.events import STATE_OF_STATUS, WorkflowEvent, WorkflowRunState, failure
from flowq.views.explanation import Explanation


class _Outcome:
    def __init__(self, twin: AsyncRun | AsyncTurn) -> None:
        self._twin = twin
        self.id = twin.id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r}>"

    def result(self, timeout: float | None = None) -> WorkflowRunResult:
        """Wait for the next halt. Raises `RunFailed`, `RunCancelled` or `TimeoutError`."""
        return blocking(self._twin.result(timeout))

    def events(self, after: int | str | None = None) -> Iterator[WorkflowEvent]:
        """Every event in order, from the start or after that id, through pauses to the end."""
        pages = self._twin._pages(after)
        while (page := blocking(_next_page(pages))) is not None:
            yield from page


async def _next_page(pages: Any) -> list[WorkflowEvent] | None:
    page: list[WorkflowEvent] | None = await anext(pages, None)
    return page


class Turn(_Outcome):
    """One input of a session. Its result and events are its own alone."""


class Run(_Outcome):
    """Any process can reattach with a run's id. A wrong one raises `NotFound` when it is used."""

    def __init__(self, run_id: str, *, _meta: Meta | None = None) -> None:
        self._run = AsyncRun(run_id, _meta=_meta)
        super().__init__(self._run)

    @property
    def trace_id(self) -> str:
        return self._run.trace_id

    def status(self) -> WorkflowRunState:
        return blocking(self._run.status())

    def explain(self) -> Explanation:
        return blocking(self._run.explain())

    def cancel(self) -> None:
        blocking(self._run.cancel())

    def resume(self) -> None:
        blocking(self._run.resume())

    def delete(self) -> None:
        blocking(self._run.delete())

    def pending_requests(self) -> list[WorkflowEvent]:
        return blocking(self._run.pending_requests())

    def respond(self, request_id: str, value: Any) -> None:
        blocking(self._run.respond(request_id, value))

    def send(self, message: Any, id: str | None = None) -> Turn:
        return Turn(blocking(self._run.send(message, id)))

    def close(self) -> None:
        blocking(self._run.close())


class ListedRun(Run):
    """A run, with how it stood when it was listed."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.meta.run_id, _meta=snapshot.meta)
        self.workflow = snapshot.meta.workflow
        self.version = snapshot.meta.version
        self.submitted = datetime.fromtimestamp(snapshot.created, UTC)
        self.state = state_of(snapshot)
        self.error = failure(self.id, snapshot.error) if snapshot.error else None
        self.phase = snapshot.status
        """running, paused, idle, completed, failed or cancelled."""


def runs(
    workflow: Any = None, status: WorkflowRunState | str | None = None, limit: int = 100
) -> list[ListedRun]:
    """List runs, newest first.

    Args:
        workflow: A workflow or its name.
        status: A `WorkflowRunState`, or running, paused, idle, completed, failed or cancelled.
    """
    name = getattr(workflow, "name", workflow)
    return blocking(_list(name, _statuses(status), status, check_count("limit", limit)))


def _statuses(status: str | None) -> list[str]:
    if status == WorkflowRunState.IN_PROGRESS_PENDING_REQUESTS:
        return ["running"]
    found = [each for each in STATUSES if status in (None, each, STATE_OF_STATUS[each])]
    if not found and status != WorkflowRunState.STARTED:
        raise InvalidInput(
            f"status is {status!r}, but must be a WorkflowRunState or one of {', '.join(STATUSES)}."
        )
    return found


async def _list(
    workflow: str | None, statuses: list[str], status: str | None, limit: int
) -> list[ListedRun]:
    store = Store.shared()

    async def look(run_id: str) -> ListedRun | None:
        try:
            run = ListedRun((await store.runs.watch(run_id)).snapshot)
        except (NotFound, NewerFormat):
            return None
        return run if status in (None, run.phase, run.state) else None

    # Some may have expired or moved on since they were indexed, so look further until it is full.
    seen: dict[str, ListedRun | None] = {}
    count = limit
    while True:
        ids = await store.runs.newest(workflow, statuses, count)
        unseen = [run_id for run_id in ids if run_id not in seen]
        seen.update(zip(unseen, await asyncio.gather(*map(look, unseen)), strict=True))
        found = [run for run_id in ids if (run := seen[run_id])]
        if len(found) >= limit or len(ids) < count:
            return found[:limit]
        count *= 4
