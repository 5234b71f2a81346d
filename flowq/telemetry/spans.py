"""The spans of a workflow: their names, attributes, events and links."""

import json
import reprlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from flowq.graph.edges import EdgeGroup
from flowq.graph.graph import Graph
from flowq.graph.nodes import Node
from flowq.graph.options import TelemetryOptions
from flowq.telemetry import installed, tracers
from flowq.telemetry.origin import SESSION, Origin, sample

DELIVERED = "delivered"
BUFFERED = "buffered"
TARGET_MISMATCH = "dropped target mismatch"
TYPE_MISMATCH = "dropped type mismatch"
CONDITION_FALSE = "dropped condition false"
EXCEPTION = "exception"

_LONGEST_TEXT = 4096
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_short = reprlib.Repr()
_short.maxstring = _short.maxother = _short.maxlong = _LONGEST_TEXT
_short.maxlist = _short.maxtuple = _short.maxdict = _short.maxset = 20
_short.maxlevel = 4


class Problem(Protocol):
    @property
    def type(self) -> str: ...
    @property
    def message(self) -> str: ...
    @property
    def traceback(self) -> str: ...


def _show(value: object) -> str:
    try:
        return _short.repr(value)[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
    except Exception:
        return f"<{type(value).__name__}>"


def _mark_failed(span: Span, problem: Problem, sensitive: bool, at: int | None = None) -> None:
    span.set_attribute("error.type", problem.type)
    span.set_status(StatusCode.ERROR, problem.message[:_LONGEST_TEXT] if sensitive else None)
    if sensitive:
        span.set_attribute("error.message", problem.message[:_LONGEST_TEXT])
        details = {
            "exception.type": problem.type,
            "exception.message": problem.message[:_LONGEST_TEXT],
            "exception.stacktrace": problem.traceback,
        }
        span.add_event("exception", details, at)


@contextmanager
def building(
    name: str,
    version: int,
    description: str | None,
    options: TelemetryOptions,
    problem_of: Callable[[BaseException], Problem],
) -> Iterator[Callable[[Graph], None]]:
    """The span around `build()`. Yields what to call with the graph once it is valid."""
    provider = installed.provider("traces")
    if options.disable_workflow_build or not installed.is_sdk(provider):
        yield lambda graph: None
        return
    attributes = {"workflow.id": f"{name}@{version}", "workflow_builder.name": name}
    if description:
        attributes["workflow_builder.description"] = description
    tracer = provider.get_tracer(options.source_name)
    span = tracer.start_span("workflow.build", Context(), attributes=attributes)

    def validated(graph: Graph) -> None:
        span.add_event("build.validation_completed")
        span.set_attribute("workflow.definition", json.dumps(graph.to_dict()))

    span.add_event("build.started")
    try:
        yield validated
        span.add_event("build.completed")
    except Exception as error:
        span.add_event("build.error")
        _mark_failed(span, problem_of(error), options.enable_sensitive_data)
        raise
    finally:
        span.end()


class RunTrace:
    """One process's view of a run's trace, within one invocation."""

    def __init__(self, origin: Origin, run_id: str, invocation: int) -> None:
        self.origin = origin
        self.options = origin.options
        self._run_id = run_id
        self._invocation = invocation
        self._trace_id = int.from_bytes(origin.trace_id)
        provider = installed.provider("traces")
        has_sdk = installed.is_sdk(provider)
        sampled = origin.sampled
        if sampled is None:
            sampled = has_sdk and sample(provider, Context(), self._trace_id).decision.is_sampled()
        no_outer_spans = self.options.disable_workflow_run
        self.parent_id = origin.caller if no_outer_spans else origin.invocation_id(invocation)
        self.context = origin.context(self.parent_id, sampled)
        self.tracer = None
        if has_sdk and sampled:
            self.tracer = tracers.tracer_for(provider, self.options.source_name)
            if not self.parent_id:
                self.tracer = tracers.with_ids(self.tracer, self._trace_id)

    @staticmethod
    def may_be_wanted() -> bool:
        return installed.provider("traces") is not None

    @classmethod
    def if_wanted(cls, stored: Sequence[Any], run_id: str, invocation: int) -> "RunTrace | None":
        """None when there is neither a provider nor baggage, so that telemetry costs nothing."""
        if not cls.may_be_wanted() and not stored[_BAGGAGE]:
            return None
        return cls(Origin(*stored), run_id, invocation)

    def _links(self, traceparents: Sequence[str]) -> list[Link]:
        limit = tracers.most_links(self.tracer)
        if limit is not None and len(traceparents) > limit:
            tracers.warn_of_cut_links(limit)
        return [
            Link(SpanContext(self._trace_id, int(each[36:52], 16), True, _SAMPLED))
            for each in traceparents[:limit]
        ]

    def executor(
        self,
        executor_id: str,
        node: Node | None,
        *,
        inputs: tuple[Any, ...],
        links: Sequence[str],
        attempt: int,
        queue_wait: float,
        follows_loss: bool,
        began: int,
    ) -> "ExecutorSpan":
        """Begin an attempt's span and make it current, until its `end()`."""
        span = None
        if self.tracer and not self.options.disable_executor_process:
            attributes: dict[str, Any] = {
                "executor.id": executor_id,
                "session.id": self._run_id,
                "flowq.attempt": attempt,
                "flowq.queue_wait": queue_wait,
            }
            if node:
                attributes["executor.type"] = type(node.executor).__name__
                attributes["executor.implementation.id"] = node.implementation
            if inputs:
                attributes["message.type"] = type(inputs[-1]).__name__
                attributes["message.payload_type"] = type(inputs[-1]).__name__
                if self.options.enable_sensitive_data:
                    attributes["executor.input"] = _show(inputs[-1])
            span = self.tracer.start_span(
                f"executor.process {executor_id}",
                self.context,
                attributes=attributes,
                links=self._links(links),
                start_time=began,
            )
            if follows_loss:
                span.add_event("flowq.worker_lost", timestamp=began)
        return ExecutorSpan(self, executor_id, span)

    def edge_group(
        self,
        group: EdgeGroup,
        source_id: str,
        targets: Sequence[str],
        status: str,
        *,
        links: Sequence[str],
        began: int,
        problem: Problem | None = None,
    ) -> None:
        """Emit one message's routing span, after the fact."""
        if not self.tracer or self.options.disable_edge_group_process:
            return
        attributes: dict[str, Any] = {
            "edge_group.type": group.kind,
            "edge_group.id": group.id,
            "edge_group.delivered": status in (DELIVERED, BUFFERED),
            "edge_group.delivery_status": status,
            "message.source_id": source_id,
            "message.target_id": ",".join(targets)[:_LONGEST_TEXT],
        }
        span = self.tracer.start_span(
            f"edge_group.process {group.kind}",
            self.context,
            attributes=attributes,
            links=self._links(links),
            start_time=began,
        )
        if problem:
            _mark_failed(span, problem, self.options.enable_sensitive_data)
        span.end()

    def halted(
        self,
        workflow: str,
        version: int,
        status: str,
        problem: Problem | None,
        *,
        at: float,
        invoked: float | None,
        session: int,
        began: float | None,
    ) -> None:
        """Emit the invocation's span and the session's, each if its start is given."""
        if not self.tracer or self.options.disable_workflow_run:
            return
        origin, end = self.origin, int(at * 1e9)
        attributes = {
            "workflow.id": f"{workflow}@{version}",
            "workflow.name": workflow,
            "session.id": self._run_id,
            "flowq.status": status,
        }
        if origin.description:
            attributes["workflow.description"] = origin.description
        session_id, invocation_id = origin.session_id(session), self.parent_id
        for name, events, span_id, parent_id, start in (
            ("workflow_invoke", "workflow", invocation_id, session_id, invoked),
            (SESSION, "session", session_id, origin.caller, began),
        ):
            if start is None:
                continue
            span = tracers.with_ids(self.tracer, self._trace_id, span_id).start_span(
                name,
                origin.context(parent_id, sampled=True),
                attributes=attributes,
                start_time=int(start * 1e9),
            )
            span.add_event(f"{events}.started", timestamp=int(start * 1e9))
            span.add_event(f"{events}.{'error' if problem else 'completed'}", timestamp=end)
            if problem:
                _mark_failed(span, problem, self.options.enable_sensitive_data, end)
            span.end(end)


_BAGGAGE = Origin._fields.index("baggage")


class ExecutorSpan:
    """An attempt's span, if it has one, and those of its sends."""

    def __init__(self, run: RunTrace, executor_id: str, span: Span | None) -> None:
        self._run = run
        self._executor_id = executor_id
        self._span = span
        self._context = trace.set_span_in_context(span, run.context) if span else run.context
        self._token = context.attach(self._context)
        self._sends: list[tuple[Span, int]] = []
        self._results: list[str] = []

    @property
    def id(self) -> int:
        """What a child run's session nests under."""
        return self._span.get_span_context().span_id if self._span else self._run.parent_id

    def result(self, value: object) -> None:
        if self._run.options.enable_sensitive_data and len(self._results) < 20:
            self._results.append(_show(value))

    def send(self, message: object, target_id: str | None, began: int) -> str | None:
        """Returns the traceparent that the message's receivers link to."""
        self.result(message)
        tracer, options = self._run.tracer, self._run.options
        if not tracer or options.disable_message_send:
            return None
        attributes = {
            "message.type": type(message).__name__,
            "message.source_id": self._executor_id,
        }
        if target_id is not None:
            attributes["message.target_id"] = target_id
            attributes["message.destination_executor_id"] = target_id
        if options.enable_sensitive_data:
            attributes["message.content"] = _show(message)
        span = tracer.start_span(
            "message.send", self._context, SpanKind.PRODUCER, attributes, start_time=began
        )
        # It is exported with the attempt's span, when it is known whether it committed.
        self._sends.append((span, time.time_ns()))
        ids = span.get_span_context()
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-01"

    def end(self, problem: Problem | None) -> None:
        context.detach(self._token)
        for span, sent in self._sends:
            if problem:
                span.set_attribute("flowq.committed", False)
            span.end(sent)
        if self._span:
            if self._results:
                self._span.set_attribute(
                    "executor.output", ", ".join(self._results)[:_LONGEST_TEXT]
                )
            if problem:
                _mark_failed(self._span, problem, self._run.options.enable_sensitive_data)
            self._span.end()
