"""Spans and metrics of agents, models and tools, by OpenTelemetry's GenAI conventions.

`opentelemetry-util-genai` supplies the names: the spans `invoke_agent {name}`, `chat {model}` and
`execute_tool {name}`, and the `gen_ai.client.*` histograms. It comes with the `agents` extra, so
only `flowq.agents` imports this module.
"""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from opentelemetry.metrics import MeterProvider, NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider, TracerProvider
from opentelemetry.util.genai.handler import TelemetryHandler
from opentelemetry.util.genai.invocation import GenAIInvocation
from opentelemetry.util.genai.types import ContentCapturingMode, Error

from flowq.telemetry import installed
from flowq.telemetry.setup import ensure_telemetry

_NO_TRACES, _NO_METRICS = NoOpTracerProvider(), NoOpMeterProvider()
_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

Invocation = TypeVar("Invocation", bound=GenAIInvocation)


def genai_handler(
    source_name: str,
    enable_sensitive_data: bool | None,
    tracer_provider: TracerProvider | None,
    meter_provider: MeterProvider | None,
) -> TelemetryHandler:
    """The maker of spans for one scope. Ask for it anew each time: the providers can change."""
    if tracer_provider is None:
        ensure_telemetry()
    return _handler(
        source_name,
        _content_mode(enable_sensitive_data),
        tracer_provider or installed.provider("traces") or _NO_TRACES,
        meter_provider or installed.provider("metrics") or _NO_METRICS,
    )


def _content_mode(enabled: bool | None) -> ContentCapturingMode:
    if enabled is None:
        setting = os.environ.get(_CAPTURE_CONTENT, "").strip().upper()
        if setting in ContentCapturingMode.__members__:
            return ContentCapturingMode[setting]
        enabled = setting == "TRUE"
    return ContentCapturingMode.SPAN_ONLY if enabled else ContentCapturingMode.NO_CONTENT


@functools.lru_cache(maxsize=64)
def _handler(
    source_name: str,
    mode: ContentCapturingMode,
    tracer_provider: TracerProvider,
    meter_provider: MeterProvider,
) -> TelemetryHandler:
    # The library takes the mode from the environment alone, and would warn that "true" means off.
    library_log = logging.getLogger("opentelemetry.util.genai.utils")
    library_log.addFilter(_is_not_about_a_boolean)
    try:
        handler = TelemetryHandler(
            tracer_provider, meter_provider, instrumentation_scope_name=source_name
        )
    finally:
        library_log.removeFilter(_is_not_about_a_boolean)
    handler._content_capturing_mode = mode
    return handler


def _is_not_about_a_boolean(record: logging.LogRecord) -> bool:
    return not record.getMessage().lower().startswith(("true ", "false "))


@contextmanager
def recording(invocation: Invocation) -> Iterator[Invocation]:
    """End the span with the block. An exception's text is content, so it is kept only as such."""
    try:
        yield invocation
    except GeneratorExit:
        raise  # A reader that leaves a stream early is no failure of the model.
    except BaseException as error:
        text = str(error) if invocation.should_capture_content else None
        invocation.fail(Error(message=text, type=type(error).__name__))
        raise
    finally:
        invocation.stop()
