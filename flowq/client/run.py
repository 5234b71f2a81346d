"""A handle on a run, for blocking code: a thin layer over `AsyncRun`, which documents it."""

from collections.abc import Iterator
from typing import Any, Unpack

from flowq.client.async_run import AsyncRun, AsyncTurn
from flowq.client.fork import SAME_MESSAGE
from flowq.client.options import RunOptions
from flowq.client.results import WorkflowRunResult
from flowq.store.records import Meta
from flowq.threads import blocking
from flowq.views.events import WorkflowEvent, WorkflowRunState
from flowq.views.explanation import Explanation
from flowq.views.paging import Page
from flowq.views.steps import StepRecord
from flowq.views.usage import RunUsage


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

    _twin: AsyncTurn

    def status(self) -> WorkflowRunState:
        return blocking(self._twin.status())

    def cancel(self, *, by: str | None = None) -> None:
        blocking(self._twin.cancel(by=by))


class Run(_Outcome):
    """Any process can reattach with a run's id. A wrong one raises `NotFound` when it is used."""

    def __init__(self, run_id: str, *, _meta: Meta | None = None) -> None:
        self._run = AsyncRun(run_id, _meta=_meta)
        super().__init__(self._run)

    @property
    def trace_id(self) -> str:
        return self._run.trace_id

    @property
    def input(self) -> Any:
        return self._run.input

    def status(self) -> WorkflowRunState:
        return blocking(self._run.status())

    def explain(self) -> Explanation:
        return blocking(self._run.explain())

    def steps(self, limit: int | None = None, after: str | None = None) -> Page[StepRecord]:
        return blocking(self._run.steps(limit, after))

    def step(self, step: int | str) -> StepRecord:
        return blocking(self._run.step(step))

    def usage(self) -> RunUsage:
        return blocking(self._run.usage())

    def fork(
        self, step: int | str, *, message: Any = SAME_MESSAGE, **options: Unpack[RunOptions]
    ) -> "Run":
        forked = blocking(self._run.fork(step, message=message, **options))
        return Run(forked.id, _meta=forked._meta)

    def cancel(self, reason: str | None = None, *, by: str | None = None) -> None:
        blocking(self._run.cancel(reason, by=by))

    def resume(self, *, by: str | None = None) -> None:
        blocking(self._run.resume(by=by))

    def delete(self) -> None:
        blocking(self._run.delete())

    def pending_requests(self) -> list[WorkflowEvent]:
        return blocking(self._run.pending_requests())

    def respond(self, request_id: str, value: Any, *, by: str | None = None) -> None:
        blocking(self._run.respond(request_id, value, by=by))

    def signal(
        self, name: str, value: Any = None, id: str | None = None, *, by: str | None = None
    ) -> None:
        blocking(self._run.signal(name, value, id, by=by))

    def send(
        self,
        message: Any,
        id: str | None = None,
        *,
        while_paused: bool = False,
        by: str | None = None,
    ) -> Turn:
        return Turn(blocking(self._run.send(message, id, while_paused=while_paused, by=by)))

    def turn(self, id: str | None = None) -> Turn:
        return Turn(self._run.turn(id))

    def close(self, *, by: str | None = None) -> None:
        blocking(self._run.close(by=by))
