"""A provider that has nothing of the SDK's, and in which any one method can be made to raise."""

import random

from opentelemetry import metrics, trace


class Provider(trace.TracerProvider, metrics.MeterProvider):
    """It is its own tracer, meter and instrument."""

    __hash__ = None

    def __init__(self, broken=None):
        self.spans, self.measurements, self.broken = [], 0, broken

    def called(self, method):
        if method == self.broken:
            raise RuntimeError(f"{method} is broken")
        return self

    def get_tracer(self, *_, **__):
        return self.called("get_tracer")

    def get_meter(self, *_, **__):
        return self.called("get_meter")

    def force_flush(self):
        self.called("force_flush")

    def start_span(self, name, context=None, kind=None, attributes=None, links=(), start_time=None):
        return Span(self.called("start_span"), name, context, links)

    def create(self, *_, **__):
        return self.called("create")

    def add(self, *_, **__):
        self.called("add").measurements += 1

    create_counter = create_up_down_counter = create_histogram = create_observable_gauge = create
    record = add


class Span(trace.NonRecordingSpan):
    def __init__(self, provider, name, context, links):
        parent = trace.get_current_span(context).get_span_context()
        ids = parent.trace_id or random.getrandbits(128), random.getrandbits(64)
        super().__init__(trace.SpanContext(*ids, False, trace.TraceFlags(1)))
        self.provider, self.name, self.parent = provider, name, parent.span_id
        self.trace_id, self.id = ids
        self.linked = [link.context.span_id for link in links]

    def get_span_context(self):
        self.provider.called("get_span_context")
        return super().get_span_context()

    def is_recording(self):
        return bool(self.provider.called("is_recording"))

    def set_attribute(self, *_):
        self.provider.called("set_attribute")

    set_attributes = set_attribute

    def set_status(self, *_):
        self.provider.called("set_status")

    def add_event(self, *_, **__):
        self.provider.called("add_event")

    def end(self, end_time=None):
        self.provider.called("end").spans.append(self)
