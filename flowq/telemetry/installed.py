"""The process's global providers.

This reads private names of the OpenTelemetry API: its public getters search the environment on
every call while there is no provider, and its setters work only once.
"""

from typing import Any

from opentelemetry import trace
from opentelemetry._logs import _internal as logs
from opentelemetry.metrics import _internal as metrics
from opentelemetry.util._once import Once

_SLOTS: dict[str, tuple[Any, str, Any]] = {
    "traces": (trace, "_TRACER_PROVIDER", trace.set_tracer_provider),
    "metrics": (metrics, "_METER_PROVIDER", metrics.set_meter_provider),
    "logs": (logs, "_LOGGER_PROVIDER", logs.set_logger_provider),
}


def provider(signal: str) -> Any:
    """The provider that has been set for a signal, or None."""
    module, name, _ = _SLOTS[signal]
    return getattr(module, name)


def is_sdk(candidate: object) -> bool:
    """Whether a provider records anything: it is neither absent, a no-op nor disabled."""
    return hasattr(candidate, "force_flush") and not getattr(candidate, "_disabled", False)


def offer(signal: str, ours: Any) -> None:
    """Set a provider, and let the program replace it with one of its own later.

    A module that builds a workflow is imported before `main()` can set anything up.
    """
    module, name, install = _SLOTS[signal]
    install(ours)
    setattr(module, f"{name}_SET_ONCE", Once())
