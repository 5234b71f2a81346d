"""Spans and metrics of agents, models and tools, by OpenTelemetry's GenAI conventions.

`opentelemetry-util-genai` supplies the names: the spans `invoke_agent {name}`, `chat {model}` and
`execute_tool {name}`, and the `gen_ai.client.*` histograms. It comes with the `agents` extra, so
only `flowq.agents` imports this module.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from opentelemetry.metrics import MeterProvider, NoOpMeterProvider
from opentelemetry.trace import NoOpTracer, NoOpTracerProvider, TracerProvider
from opentelemetry.util.genai.handler import TelemetryHandler
from opentelemetry.util.genai.invocation import GenAIInvocation
from opentelemetry.util.genai.types import ContentCapturingMode, Error

from flowq.telemetry import installed
from flowq.telemetry.faults import harmless
from flowq.telemetry.meters import in_front_of
from flowq.telemetry.setup import ensure_telemetry

_NO_TRACES, _NO_METRICS = NoOpTracerProvider(), NoOpMeterProvider()
_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_reading_the_mode = threading.Lock()
os.register_at_fork(
    before=_reading_the_mode.acquire,
    after_in_parent=_reading_the_mode.release,
    after_in_child=_reading_the_mode.release,
)

Invocation = TypeVar("Invocation", bound=GenAIInvocation)


def genai_handler(
    source_name: str = "flowq",
    enable_sensitive_data: bool | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> TelemetryHandler:
    """The maker of spans for one scope. Ask for it anew each time: the providers can change."""
    if tracer_provider is None:
        ensure_telemetry()
    tracers = tracer_provider or installed.provider("traces") or _NO_TRACES
    meters = in_front_of(meter_provider or installed.provider("metrics") or _NO_METRICS)
    with _reading_the_mode:
        return _handler(source_name, _content_mode(enable_sensitive_data), _Tracer(tracers), meters)


def _content_mode(enabled: bool | None) -> ContentCapturingMode:
    if enabled is None:
        setting = os.environ.get(_CAPTURE_CONTENT, "").strip().upper()
        if setting in ContentCapturingMode.__members__:
            return ContentCapturingMode[setting]
        enabled = setting == "TRUE"
    return ContentCapturingMode.SPAN_ONLY if enabled else ContentCapturingMode.NO_CONTENT


class _Tracer:
    """Stands for a provider and then for its tracer, either of which may raise or have no hash."""

    def __init__(self, provider: Any) -> None:
        self._provider = provider

    def __hash__(self) -> int:
        return id(self._provider)

    def __eq__(self, other: Any) -> bool:
        return self._provider is other._provider

    def get_tracer(self, *scope: Any, **details: Any) -> Any:
        self._tracer = harmless(self._provider.get_tracer)(*scope, **details) or NoOpTracer()
        return self

    def start_span(self, **details: Any) -> Any:
        return harmless(self._tracer.start_span)(**details) or NoOpTracer().start_span(**details)


@functools.lru_cache(maxsize=64)
def _handler(scope: str, mode: ContentCapturingMode, tracers: Any, meters: Any) -> TelemetryHandler:
    # The library takes the mode from the environment alone, as it makes a handler.
    setting = os.environ.get(_CAPTURE_CONTENT)
    os.environ[_CAPTURE_CONTENT] = mode.name
    try:
        return TelemetryHandler(tracers, meters, instrumentation_scope_name=scope)
    finally:
        del os.environ[_CAPTURE_CONTENT]
        os.environ.update({} if setting is None else {_CAPTURE_CONTENT: setting})


@contextmanager
def recording(
    invocation: Invocation,
    explain: Callable[[BaseException], BaseException] = lambda error: error,
    *,
    expected: tuple[type[BaseException], ...] = (),
) -> Iterator[Invocation]:
    """End the span with the block. An exception's text is content, so it is kept only as such.

    The span shows the exception that `explain` gives, and none for those that are `expected`.
    """
    try:
        yield invocation
    except BaseException as raised:
        # A reader that leaves a stream early is no failure of the model.
        if not isinstance(raised, (GeneratorExit, *expected)):
            error = explain(raised)
            text = str(error) if invocation.should_capture_content else None
            harmless(invocation.fail)(Error(message=text, type=type(error).__name__))
        raise
    finally:
        harmless(invocation.stop)()
