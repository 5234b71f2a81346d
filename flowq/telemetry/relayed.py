"""Spans, log records and measurements as plain data, on their way from a child to its worker."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry._logs import LogRecord, SeverityNumber
from opentelemetry.sdk import metrics
from opentelemetry.sdk._logs import ReadWriteLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from flowq.telemetry import installed

_INSTRUMENTS = {
    "counter": metrics.Counter,
    "up_down_counter": metrics.UpDownCounter,
    "histogram": metrics.Histogram,
    "gauge": metrics._Gauge,
}


def pack_span(span: Any) -> list[Any]:
    return [
        _pack_origin(span.resource, span.instrumentation_scope),
        span.name,
        _pack_context(span.context),
        _pack_context(span.parent),
        dict(span.attributes),
        [(event.name, dict(event.attributes or {}), event.timestamp) for event in span.events],
        [(_pack_context(link.context), dict(link.attributes or {})) for link in span.links],
        span.kind.value,
        (span.status.status_code.value, span.status.description),
        (span.start_time, span.end_time),
    ]


def unpack_span(*fields: Any) -> ReadableSpan:
    origin, name, context, parent, attributes, events, links, kind, status, times = fields
    resource, scope = _unpack_origin(*origin)
    return ReadableSpan(
        name,
        _unpack_context(*context),
        parent and _unpack_context(*parent),
        resource,
        attributes,
        [Event(*event) for event in events],
        [trace.Link(_unpack_context(*to), about) for to, about in links],
        trace.SpanKind(kind),
        status=trace.Status(trace.StatusCode(status[0]), status[1]),
        start_time=times[0],
        end_time=times[1],
        instrumentation_scope=scope,
    )


def pack_log(log: Any) -> list[Any]:
    record = log.log_record
    plain = ("timestamp", "observed_timestamp", "severity_text", "body", "event_name")
    return [
        _pack_origin(log.resource, log.instrumentation_scope),
        _pack_context(trace.get_current_span(record.context).get_span_context()),
        record.severity_number and record.severity_number.value,
        dict(record.attributes or {}),
        {name: getattr(record, name) for name in plain},
    ]


def unpack_log(*fields: Any) -> ReadWriteLogRecord:
    origin, context, severity, attributes, plain = fields
    record = LogRecord(
        context=trace.set_span_in_context(trace.NonRecordingSpan(_unpack_context(*context))),
        severity_number=severity and SeverityNumber(severity),
        attributes=attributes,
        **plain,
    )
    return ReadWriteLogRecord(record, *_unpack_origin(*origin))


def divert(provider: Any, send: Callable[[list[Any]], None]) -> None:
    """Make a forked copy of a meter provider send its measurements on, and export nothing.

    Left alone it would export again all that its parent had counted. The SDK has no public way
    to reach instruments that already exist.
    """
    consumer = provider._measurement_consumer
    for reader in consumer._reader_storages:
        reader._set_collect_callback(lambda *_, **__: None)
    consumer.consume_measurement = lambda measured: send(
        [_describe(measured.instrument), measured.value, [*(measured.attributes or {}).items()]]
    )


def measure(held: Counter[Any], instrument: Any, value: float, attributes: Any) -> None:
    """Record a child's measurement, and note in `held` what it has counted up but not down."""
    _recorder(*instrument)(value, dict(attributes))
    if instrument[0] == "up_down_counter":
        held[instrument, attributes] += value  # type: ignore[assignment]


def release(held: Mapping[Any, float]) -> None:
    """A child that was killed in mid-step no longer has that step in flight."""
    for (instrument, attributes), value in held.items():
        _recorder(*instrument)(-value, dict(attributes))


@functools.cache
def _describe(instrument: Any) -> tuple[Any, ...]:
    kind = next(kind for kind, base in _INSTRUMENTS.items() if isinstance(instrument, base))
    scope = instrument.instrumentation_scope
    return (
        kind,
        (scope.name, scope.version, scope.schema_url),
        (instrument.name, instrument.unit, instrument.description),
        instrument._advisory.explicit_bucket_boundaries if kind == "histogram" else None,
    )


@functools.cache
def _recorder(kind: str, scope: Any, naming: Any, buckets: Any) -> Any:
    meter = installed.provider("metrics").get_meter(*scope)
    advice = {"explicit_bucket_boundaries_advisory": buckets} if kind == "histogram" else {}
    # Creating one twice draws a warning, since its buckets may have been a list the first time.
    made = {each.name: each for each in list(meter._instrument_id_instrument.values())}
    instrument = made.get(naming[0]) or getattr(meter, f"create_{kind}")(*naming, **advice)
    return getattr(instrument, {"histogram": "record", "gauge": "set"}.get(kind, "add"))


def _pack_context(context: trace.SpanContext | None) -> tuple[Any, ...] | None:
    return context and (
        context.trace_id.to_bytes(16),
        context.span_id,
        context.is_remote,
        int(context.trace_flags),
        [*context.trace_state.items()],
    )


def _unpack_context(
    trace_id: bytes, span_id: int, is_remote: bool, flags: int, state: Any
) -> trace.SpanContext:
    return trace.SpanContext(
        int.from_bytes(trace_id),
        span_id,
        is_remote,
        trace.TraceFlags(flags),
        trace.TraceState(state),
    )


def _pack_origin(resource: Resource, scope: InstrumentationScope) -> tuple[Any, ...]:
    return [*resource.attributes.items()], (scope.name, scope.version, scope.schema_url)


@functools.lru_cache(maxsize=256)
def _unpack_origin(attributes: Any, scope: Any) -> tuple[Resource, InstrumentationScope]:
    return Resource(dict(attributes)), InstrumentationScope(*scope)
