"""The process's global providers, whoever has set them."""

import os
import time
from typing import Any

from opentelemetry import metrics, trace

from flowq.telemetry import private

logs = private.logs_module("opentelemetry.logs")

_ACCESSORS: dict[str, tuple[Any, Any]] = {
    "traces": (trace.get_tracer_provider, trace.set_tracer_provider),
    "metrics": (metrics.get_meter_provider, metrics.set_meter_provider),
    "logs": (logs.get_logger_provider, logs.set_logger_provider),
}
SIGNALS = tuple(_ACCESSORS)

# With no provider, OpenTelemetry searches the environment at each call, which slows every step.
_SECONDS_BETWEEN_LOOKS = 0.05
_absent_until: dict[str, float] = {}
look_again = _absent_until.clear


def provider(signal: str) -> Any:
    """The provider that has been set for a signal, or None."""
    if signal in _absent_until and time.monotonic() < _absent_until[signal]:
        return None
    get = _ACCESSORS[signal][0]
    try:
        kind = type(found := get())
        if "Proxy" not in kind.__name__ or not kind.__module__.startswith(get.__module__):
            return found
    except Exception:
        # A variable names a provider that does not load. OpenTelemetry has logged why, and would
        # raise again at every call.
        os.environ.pop(f"OTEL_PYTHON_{get.__name__.removeprefix('get_').upper()}", None)
    _absent_until[signal] = time.monotonic() + _SECONDS_BETWEEN_LOOKS
    return None


def offer(signal: str, ours: Any) -> None:
    """Set a provider, and let the program replace it with one of its own later.

    A module that builds a workflow is imported before `main()` can set anything up.
    """
    install = _ACCESSORS[signal][1]
    install(ours)
    private.allow_another_provider(install)
    look_again()
