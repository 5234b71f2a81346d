"""The process's global providers.

This reads private names of the OpenTelemetry API: its public getters search the environment on
every call while there is no provider, and its setters work only once.
"""

from typing import Any

from opentelemetry import _logs, metrics, trace
from opentelemetry.util._once import Once

# Each lives beside its setter, in a module that moves between releases.
_SLOTS: dict[str, tuple[Any, str, Any]] = {
    signal: (setter.__globals__, name, setter)
    for signal, name, setter in (
        ("traces", "_TRACER_PROVIDER", trace.set_tracer_provider),
        ("metrics", "_METER_PROVIDER", metrics.set_meter_provider),
        ("logs", "_LOGGER_PROVIDER", _logs.set_logger_provider),
    )
}


def provider(signal: str) -> Any:
    """The provider that has been set for a signal, or None."""
    scope, name, _ = _SLOTS[signal]
    return scope[name]


def is_sdk(candidate: object) -> bool:
    """Whether a provider records anything: it is neither absent, a no-op nor disabled."""
    return hasattr(candidate, "force_flush") and not getattr(candidate, "_disabled", False)


def offer(signal: str, ours: Any) -> None:
    """Set a provider, and let the program replace it with one of its own later.

    A module that builds a workflow is imported before `main()` can set anything up.
    """
    scope, name, install = _SLOTS[signal]
    install(ours)
    scope[f"{name}_SET_ONCE"] = Once()
