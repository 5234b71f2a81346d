"""The spans of a run: their names, attributes, events and links."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, TraceFlags

from flowq.graph.edges import EdgeGroup
from flowq.graph.nodes import Node
from flowq.telemetry import celery_spans, installed, tracers
from flowq.telemetry.origin import SESSION, Origin, sample
from flowq.telemetry.sensitive import Problem, clip, mark_failed, show

DELIVERED = "delivered"
BUFFERED = "buffered"
TARGET_MISMATCH = "dropped target mismatch"
TYPE_MISMATCH = "dropped type mismatch"
CONDITION_FALSE = "dropped condition false"
EXCEPTION = "exception"

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_MOST_RESULTS_SHOWN = 20
_MILLISECOND = 1_000_000


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1000) * _MILLISECOND


class RunTrace:
    """One process's view of a run's trace, within one invocation."""

    def __init__(self, origin: Origin, run_id: str, invocation: int) -> None:
        self.origin = origin
        self.options = origin.options
        self._run_id = run_id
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
            if task_span := celery_spans.around_step(self._trace_id):
                self.context = trace.set_span_in_context(task_span, self.context)

    @staticmethod
    def may_be_wanted() -> bool:
        return installed.provider("traces") is not None

    @classmethod
    def if_wanted(cls, stored: Sequence[Any], run_id: str, invocation: int) -> "RunTrace | None":
        """None when there is neither a provider nor baggage, so that telemetry costs nothing."""
        if not cls.may_be_wanted() and not stored[_BAGGAGE]:
            return None
        return cls(Origin(*stored), run_id, invocation)

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """For a log record made outside an executor's span, so that it has the trace's id."""
        token = context.attach(self.context)
        try:
            yield
        finally:
            context.detach(token)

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
                    attributes["executor.input"] = show(inputs[-1])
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
        ended: int,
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
            "message.target_id": clip(",".join(targets)),
        }
        span = self.tracer.start_span(
            f"edge_group.process {group.kind}",
            self.context,
            attributes=attributes,
            links=self._links(links),
            start_time=began,
        )
        if problem:
            mark_failed(span, problem, self.options.enable_sensitive_data, ended)
        span.end(ended)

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
        origin, end = self.origin, _nanoseconds(at) + _MILLISECOND  # Redis's time is rounded down.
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
                start_time=_nanoseconds(start),
            )
            span.add_event(f"{events}.started", timestamp=_nanoseconds(start))
            span.add_event(f"{events}.{'error' if problem else 'completed'}", timestamp=end)
            if problem:
                mark_failed(span, problem, self.options.enable_sensitive_data, end)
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
        self._stopped: int | None = None

    @property
    def id(self) -> int:
        """What a child run's session nests under."""
        return self._span.get_span_context().span_id if self._span else self._run.parent_id

    def result(self, value: object) -> None:
        if self._run.options.enable_sensitive_data and len(self._results) < _MOST_RESULTS_SHOWN:
            self._results.append(show(value))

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
            attributes["message.content"] = show(message)
        span = tracer.start_span(
            "message.send", self._context, SpanKind.PRODUCER, attributes, start_time=began
        )
        # It is exported with the attempt's span, when it is known whether it committed.
        self._sends.append((span, time.time_ns()))
        ids = span.get_span_context()
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-01"

    def stop(self) -> None:
        """The outcome is about to go to Redis. Successors, and the run's end, come after this."""
        self._stopped = time.time_ns()

    def end(self, problem: Problem | None) -> None:
        context.detach(self._token)
        for span, sent in self._sends:
            if problem:
                span.set_attribute("flowq.committed", False)
            span.end(sent)
        if self._span:
            if self._results:
                self._span.set_attribute("executor.output", clip(", ".join(self._results)))
            if problem:
                mark_failed(
                    self._span, problem, self._run.options.enable_sensitive_data, self._stopped
                )
            self._span.end(self._stopped)
