"""Celery's own instrumentation: on for ordinary tasks, off for flowq's steps."""

import functools
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

_STEP_TASKS = frozenset({"flowq.execute", "flowq.dispatch"})

trace_steps = False
context_of_step: Callable[[Any], Context | None] = lambda request: None  # noqa: E731
"""Set by the worker: the context of the run that a task's step belongs to."""


def around_step(trace_id: int) -> trace.Span | None:
    """The span of the task that is running a step of that trace, if it has one."""
    if not trace_steps:
        return None
    span = trace.get_current_span()
    return span if span.is_recording() and span.get_span_context().trace_id == trace_id else None


def instrument() -> None:
    from opentelemetry.instrumentation.celery import CeleryInstrumentor

    spare_steps()
    instrumentor = CeleryInstrumentor()  # type: ignore[no-untyped-call]
    if not instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.instrument(skip_dep_check=True)


@functools.cache
def spare_steps() -> None:
    """Keep the instrumentor off steps, whoever installs it and whenever.

    It has no filter, so its two receivers are wrapped on the class.
    """
    from celery import signals
    from opentelemetry.instrumentation.celery import CeleryInstrumentor

    instrumentor = CeleryInstrumentor()  # type: ignore[no-untyped-call]
    hooks = {"_trace_prerun": signals.task_prerun, "_trace_postrun": signals.task_postrun}
    for name, signal in hooks.items():
        was_connected = signal.disconnect(getattr(instrumentor, name))
        setattr(CeleryInstrumentor, name, _sparing(getattr(CeleryInstrumentor, name)))
        if was_connected:
            signal.connect(getattr(instrumentor, name), weak=False)


def _sparing(receiver: Callable[..., None]) -> Callable[..., None]:
    def receive(instrumentor: Any, task: Any, **details: Any) -> None:
        if task.name not in _STEP_TASKS or (trace_steps and _joins_its_run(task.request)):
            receiver(instrumentor, task=task, **details)

    return receive


def _joins_its_run(request: Any) -> bool:
    """Give a step the headers that the instrumentor reads, unless its span would be a stray."""
    from opentelemetry import propagate

    run = context_of_step(request)
    if run is None or not trace.get_current_span(run).get_span_context().trace_flags.sampled:
        return False
    propagate.inject(vars(request), run)
    return True
