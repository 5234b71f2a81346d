"""Celery's own instrumentation: on for ordinary tasks, off for flowq's steps."""

import functools
from collections.abc import Callable
from typing import Any

_STEP_TASKS = frozenset({"flowq.execute", "flowq.dispatch"})

trace_steps = False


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
        if trace_steps or task.name not in _STEP_TASKS:
            receiver(instrumentor, task=task, **details)

    return receive
