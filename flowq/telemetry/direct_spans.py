"""flowq's tracer provider, with a short cut for spans that no other code sees while open."""

import functools
import os
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from flowq.telemetry.ids import SAMPLED, PrivateIds

_ids = PrivateIds()
_scope = functools.cache(lambda name: InstrumentationScope(name, ""))


class Tracers(TracerProvider):
    def __init__(self, outlet: Any, **options: Any) -> None:
        super().__init__(**options)
        super().add_span_processor(outlet)
        self._outlet = outlet
        # The short cut skips the SDK's limits, and tells no processor that a span has begun.
        self.has_short_cut = not any(n.startswith("OTEL_") and "LIMIT" in n for n in os.environ)

    def add_span_processor(self, span_processor: Any) -> None:
        self.has_short_cut = False
        super().add_span_processor(span_processor)

    def start_directly(
        self, scope: str, name: str, within: Any, trace_id: int, span_id: int, fields: Any
    ) -> trace.Span:
        parent = trace.get_current_span(within).get_span_context()
        span_id = span_id or _ids.generate_span_id()
        ids = trace.SpanContext(trace_id, span_id, False, SAMPLED, parent.trace_state)
        fields.update(name=name, parent=parent if parent.is_valid else None, events=[])
        fields.update(resource=self.resource, instrumentation_scope=_scope(scope))
        return _DirectSpan(self._outlet, ids, fields)


class _DirectSpan(trace.NonRecordingSpan):
    """Gathers the fields of a finished span, with none of the SDK's locks, copies and checks."""

    def __init__(self, outlet: Any, ids: trace.SpanContext, fields: dict[str, Any]) -> None:
        super().__init__(ids)
        self._outlet, self._fields = outlet, fields

    def set_attributes(self, attributes: Any) -> None:
        self._fields["attributes"] = {**self._fields["attributes"], **attributes}

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._fields["status"] = trace.Status(status, description)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._fields["events"].append(Event(name, attributes or {}, timestamp))

    def end(self, end_time: int | None = None) -> None:
        ids = self.get_span_context()
        self._outlet.on_end(ReadableSpan(context=ids, end_time=end_time, **self._fields))
