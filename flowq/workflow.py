"""The builder and the workflow as users meet them: a graph that can be submitted."""

from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any, Literal, Unpack, overload

from flowq.client import waiting
from flowq.client.async_run import AsyncRun
from flowq.client.options import RunOptions, check_run_options
from flowq.client.results import WorkflowRunResult, result_of
from flowq.client.run import Run
from flowq.client.submission import Submission, new_run, submittable
from flowq.engine.problems import describe_error
from flowq.errors import InvalidInput
from flowq.graph import catalog
from flowq.graph.builder import GraphBuilder
from flowq.graph.graph import Graph
from flowq.graph.validation import validate
from flowq.store import Store
from flowq.store.packing import Item, encode, payload_of
from flowq.store.records import Meta
from flowq.telemetry import origin
from flowq.telemetry.build_span import building
from flowq.telemetry.setup import ensure_telemetry
from flowq.threads import blocking
from flowq.values.types import describe, describe_value
from flowq.views.drawing.viz import WorkflowViz
from flowq.views.events import WorkflowEvent


class Workflow(Graph):
    """Made by `WorkflowBuilder.build()`. It serves any number of runs, which share nothing."""

    def submit(self, message: Any, *, stream: bool = False, **options: Unpack[RunOptions]) -> Run:
        """Start a run, and return once Redis has it.

        `stream=True` records the run, and has its agents send their tokens as events.
        """
        meta = blocking(_store(self._prepare(message, options, stream)))
        return Run(meta.run_id, _meta=meta)

    async def start(
        self, message: Any, *, stream: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncRun:
        """`submit`, for async code."""
        meta = await _store(self._prepare(message, options, stream))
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
        store, new = Store.shared(), self._prepare(message, options, False)
        halt = await waiting.halt_of(store, new.meta.run_id, new)
        return await waiting.patiently(store, partial(result_of, store, halt, None))

    def s(self, *message: Any, **options: Unpack[RunOptions]) -> Any:
        """A Celery signature that submits a run and returns its id, for `celery beat` and chains.

        With no message, it takes the result of the task before it.
        """
        from flowq.worker.celery.tasks import submission_signature

        check_run_options(options)
        if len(message) > 1:
            raise InvalidInput(f"s() got {len(message)} messages, but a run has one input.")
        return submission_signature(
            self, payload_of(self._encode(*message)) if message else None, options
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """A notebook shows a workflow as its drawing."""
        return WorkflowViz(self)._repr_mimebundle_()

    def _encode(self, message: Any) -> Item:
        start = self.start_node
        if not start.takes(message):
            raise InvalidInput(
                f"The input is {describe_value(message)}, but {start.id!r}, the start of workflow "
                f"{self.name!r}, takes {describe(start.accepts)}."
            )
        return encode(message, "input")

    def _prepare(self, message: Any, options: RunOptions, stream: bool) -> Submission:
        if options:
            check_run_options(options)
        item, workflow = self._encode(message), submittable(self)
        ensure_telemetry()
        return new_run(workflow, item, origin.mint(workflow), options, streaming=stream)


async def _store(new: Submission) -> Meta:
    earlier = await new.store(Store.shared())
    return earlier.meta if earlier else new.meta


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
