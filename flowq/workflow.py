"""The builder and the workflow as users meet them: a graph that can be submitted."""

import secrets
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any, Literal, TypedDict, Unpack, overload

from flowq.client import waiting
from flowq.client.async_run import AsyncRun
from flowq.client.results import WorkflowRunResult
from flowq.client.run import Run
from flowq.client.submission import new_run, wrong_input
from flowq.engine.problems import describe_error
from flowq.errors import InvalidInput, check_seconds
from flowq.graph import catalog
from flowq.graph.builder import GraphBuilder
from flowq.graph.graph import Graph
from flowq.graph.options import check_name
from flowq.graph.validation import validate
from flowq.store import Store
from flowq.store.records import Meta
from flowq.store.writes import Start
from flowq.telemetry import origin
from flowq.telemetry.build_span import building
from flowq.telemetry.setup import ensure_telemetry
from flowq.threads import blocking
from flowq.values import codec
from flowq.views.drawing.viz import WorkflowViz
from flowq.views.events import WorkflowEvent

_SESSION_IDLE_SECONDS = 7 * 86400


class RunOptions(TypedDict, total=False):
    run_id: str | None
    """Default: a random one. The same id with the same input returns the existing run."""
    delay: float
    """Seconds to wait, in Redis, before the first step."""
    keep_open: bool
    """Make it a session, which takes more inputs by `send()` until `close()`."""
    idle_timeout: float
    """Seconds without input after which a session closes. Default: 7 days."""
    record: bool
    """Keep each step's input and results in its events."""


class Workflow(Graph):
    """Made by `WorkflowBuilder.build()`. It serves any number of runs, which share nothing."""

    def submit(self, message: Any, *, stream: bool = False, **options: Unpack[RunOptions]) -> Run:
        """Start a run, and return once Redis has it.

        `stream=True` records the run, and has its agents send their tokens as events.
        """
        meta = blocking(_store(*self._prepare(message, stream=stream, **options)))
        return Run(meta.run_id, _meta=meta)

    async def start(
        self, message: Any, *, stream: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncRun:
        """`submit`, for async code."""
        meta = await _store(*self._prepare(message, stream=stream, **options))
        return AsyncRun(meta.run_id, _meta=meta)

    @overload
    def run(
        self, message: Any, *, stream: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> Coroutine[Any, Any, WorkflowRunResult]: ...
    @overload
    def run(
        self, message: Any, *, stream: Literal[True], **options: Unpack[RunOptions]
    ) -> "EventStream": ...
    def run(self, message: Any, *, stream: bool = False, **options: Unpack[RunOptions]) -> Any:
        """Start a run and await its result, or with `stream=True` iterate over its events."""
        return EventStream(self, message, options) if stream else self._run(message, options)

    async def _run(self, message: Any, options: RunOptions) -> WorkflowRunResult:
        store, new = Store.shared(), self._prepare(message, stream=False, **options)
        halt = await waiting.halt_of(store, new[0].run_id, None, new)
        return await waiting.result_at(store, halt, is_turn=False)

    def s(self, *message: Any) -> Any:
        """A Celery signature that submits a run and returns its id, for `celery beat` and chains.

        With no message, it takes the result of the task before it.
        """
        from flowq.worker.celery.tasks import submission_signature

        return submission_signature(self, *map(self._encode, message))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """A notebook shows a workflow as its drawing."""
        return WorkflowViz(self)._repr_mimebundle_()

    def _encode(self, message: Any) -> bytes:
        start = self.start_node
        if not start.takes(message):
            taker = f"{start.id!r}, the start of workflow {self.name!r},"
            raise wrong_input(message, start.accepts, taker)
        return codec.encode(message, "input")

    def _prepare(
        self,
        message: Any,
        *,
        stream: bool,
        run_id: str | None = None,
        delay: float = 0,
        keep_open: bool = False,
        idle_timeout: float | None = None,
        record: bool = False,
    ) -> tuple[Meta, Start]:
        payload = self._encode(message)
        if run_id is None:
            run_id = secrets.token_hex(16)
        elif not check_name("run_id", run_id).isprintable():
            raise InvalidInput(f"run_id is {run_id!r}, but must be printable text.")
        if delay != 0:
            check_seconds("delay", delay)
        if idle_timeout is not None:
            check_seconds("idle_timeout", idle_timeout, zero=False)
            if not keep_open:
                raise InvalidInput("idle_timeout is for sessions. Pass keep_open=True as well.")
        ensure_telemetry()
        return new_run(
            self,
            run_id,
            payload,
            origin.mint(self),
            streaming=stream,
            record=record or stream,
            delay=delay,
            idle_timeout=(idle_timeout or _SESSION_IDLE_SECONDS) if keep_open else None,
        )


async def _store(meta: Meta, start: Start) -> Meta:
    return await Store.shared().runs.start(meta.run_id, start) or meta


class EventStream:
    """A run's events until it halts. A request answered inside the loop keeps it going.

    A failure ends the loop as it would end `result()`: by raising, after the `failed` event.
    """

    def __init__(self, workflow: Workflow, message: Any, options: RunOptions) -> None:
        self._begin = partial(workflow.start, message, stream=True, **options)
        self._run: AsyncRun | None = None

    async def _started(self) -> AsyncRun:
        self._run = self._run or await self._begin()
        return self._run

    async def __aiter__(self) -> AsyncIterator[WorkflowEvent]:
        run, state = await self._started(), None
        async for page in waiting.pages_of(Store.shared(), run.id, 0, until_halt=True):
            for event in page:
                state = event.state
                yield event
        if state in ("FAILED", "CANCELLED"):
            await run.result()

    async def get_final_response(self) -> WorkflowRunResult:
        return await (await self._started()).result()


class WorkflowBuilder(GraphBuilder):
    __doc__ = GraphBuilder.__doc__

    def build(self) -> Workflow:
        """Check the graph. Raises `InvalidWorkflow`, naming the executors and types at fault."""
        ensure_telemetry()
        about = self._name, self._version, self._description, self._telemetry
        with building(*about, describe_error) as validated:
            workflow = Workflow(self._blueprint())
            validate(workflow)
            validated(workflow)
        catalog.register(workflow)
        return workflow
