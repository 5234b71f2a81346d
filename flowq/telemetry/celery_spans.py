"""Spans of Celery tasks: on for ordinary tasks, and off for flowq's steps unless asked for.

OpenTelemetry's Celery instrumentation would hold flowq's users to one release of the SDK, so flowq
makes the same two spans itself. It leaves ordinary tasks to that package if the program uses it.
"""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind

from flowq.telemetry import tracers
from flowq.telemetry.faults import harmless
from flowq.telemetry.sensitive import clip

_STEP_TASKS = frozenset({"flowq.execute", "flowq.dispatch"})
_INSTRUMENTATION = "opentelemetry.instrumentation.celery"

trace_steps = False
context_of_step: Callable[[Any], Context | None] = lambda request: None  # noqa: E731
"""Set by the worker: the context of the run that a task's step belongs to."""


@harmless
def around_step(trace_id: int) -> trace.Span | None:
    """The span of the task that is running a step of that trace, if it has one."""
    if not trace_steps:
        return None
    span = trace.get_current_span()
    return span if span.is_recording() and span.get_span_context().trace_id == trace_id else None


def current_headers() -> dict[str, str]:
    """The headers that put a task's span under the current one."""
    headers: dict[str, str] = {}
    harmless(propagate.inject)(headers)
    return headers


@functools.cache
def instrument() -> None:
    from celery import signals

    signals.before_task_publish.connect(_on_publish)
    signals.task_prerun.connect(_before_task)
    signals.task_postrun.connect(_after_task)


@functools.cache
def spare_steps() -> None:
    """Keep a program's own Celery instrumentation off steps, whenever it is turned on."""
    from celery import signals

    def spare(signal: Any, connect: Any, *arguments: Any, **options: Any) -> Any:
        connected = connect(*arguments, **options)
        for index, (key, receiver) in enumerate(signal.receivers):
            if getattr(receiver, "__module__", None) == _INSTRUMENTATION:
                signal.receivers[index] = key, functools.partial(_unless_step, receiver)
        return connected

    for signal in (signals.task_prerun, signals.task_postrun):
        spare(signal, connect=lambda: None)
        signal.connect = functools.partial(spare, signal, signal.connect)


def _unless_step(receiver: Callable[..., None], *, task: Any, **details: Any) -> None:
    if task.name not in _STEP_TASKS:
        receiver(task=task, **details)


def _start(action: str, name: str, task_id: str, kind: SpanKind, within: Context | None) -> Any:
    theirs = sys.modules.get(_INSTRUMENTATION)
    is_traced = theirs and theirs.CeleryInstrumentor().is_instrumented_by_opentelemetry
    if (is_traced and name not in _STEP_TASKS) or not (tracer := tracers.current("flowq")):
        return None
    about = {"celery.action": action, "celery.task_name": name, "messaging.message.id": task_id}
    return tracer.start_sampled_anew(f"{action}/{name}", within, kind=kind, attributes=about)


@harmless
def _on_publish(*, sender: str, headers: Any, routing_key: str, **_: Any) -> None:
    if span := _start("apply_async", sender, headers.get("id", ""), SpanKind.PRODUCER, None):
        span.set_attribute("messaging.destination", routing_key)
        propagate.inject(headers, trace.set_span_in_context(span))
        span.end()


@harmless
def _before_task(*, task: Any, task_id: str, **_: Any) -> None:
    if task.name not in _STEP_TASKS:
        within: Context | None = propagate.extract(vars(task.request)) or context.get_current()
    else:
        # Routing may run inside its sender's task, and its span belongs beside that one's.
        within = contextvars.Context().run(context_of_step, task.request) if trace_steps else None
        if not within or not trace.get_current_span(within).get_span_context().trace_flags.sampled:
            return
    if span := _start("run", task.name, task_id, SpanKind.CONSUMER, within):
        task.request.flowq_span = span, context.attach(trace.set_span_in_context(span, within))


@harmless
def _after_task(*, task: Any, state: str, retval: object, **_: Any) -> None:
    if not (begun := task.request.get("flowq_span")):
        return
    span, token = begun
    context.detach(token)
    span.set_attributes({"celery.state": state, "celery.retries": task.request.retries})
    if state == "FAILURE" and isinstance(retval, Exception) and not isinstance(retval, task.throws):
        span.record_exception(retval)
        span.set_status(trace.StatusCode.ERROR, clip(str(retval)))
    span.end()
