"""What a run is given at submission, so that any process can add to its one trace."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from opentelemetry import baggage, context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, TraceState

from flowq.graph.options import TelemetryOptions
from flowq.telemetry import tracers
from flowq.telemetry.faults import harmless
from flowq.telemetry.ids import PrivateIds
from flowq.telemetry.sensitive import clip, end_span

_ids = PrivateIds()
_DEFAULTS = TelemetryOptions()
_INHERITED = ("flowq.priority", "flowq.tenant")
_ODD = 0x9E3779B97F4A7C15  # multiples of an odd number never repeat in 64 bits


class Forked(NamedTuple):
    """Where a fork came from."""

    run_id: str
    step: int
    trace_id: bytes
    session_id: int
    """The id of the original's first session span."""
    sampled: bool | None


class Origin(NamedTuple):
    trace_id: bytes
    caller: int
    """The id of the span that was current at submission, or 0."""
    seed: int
    """The ids of the run's session and invocation spans follow from this."""
    sampled: bool | None
    """None if the submitter had no provider. Each worker's sampler then decides by the trace id."""
    state: str
    baggage: Mapping[str, str]
    switches: Sequence[Any] | None
    description: str | None
    attributes: Mapping[str, Any] | None = None
    """The run's priority, tenant, key and deadline, as its spans have them."""
    forked: Sequence[Any] | None = None
    """For a fork, a `Forked`."""

    @property
    def options(self) -> TelemetryOptions:
        return _options(*self.switches) if self.switches else _DEFAULTS

    def with_options(self, **options: Any) -> "Origin":
        given = {f"flowq.{name}": value for name, value in options.items() if value}
        return self._replace(attributes={**(self.attributes or {}), **given}) if given else self

    def session_id(self, number: int) -> int:
        return (self.seed + 2 * number * _ODD) % 2**64 or 1

    def invocation_id(self, number: int) -> int:
        return (self.seed + (2 * number + 1) * _ODD) % 2**64 or 1

    def context(self, span_id: int, sampled: bool) -> Context:
        """The run's baggage, under the span of that id, if any."""
        within = _under(self.trace_id, span_id, sampled, self.state) if span_id else Context()
        for name, value in self.baggage.items():
            within = baggage.set_baggage(name, value, within)
        return within


@lru_cache(maxsize=4096)
def _under(trace_id: bytes, span_id: int, sampled: bool, header: str) -> Context:
    state = TraceState.from_header([header]) if header else trace.DEFAULT_TRACE_STATE
    parent = SpanContext(int.from_bytes(trace_id), span_id, True, TraceFlags(sampled), state)
    return trace.set_span_in_context(NonRecordingSpan(parent), Context())


@lru_cache(maxsize=256)
def _options(*switches: Any) -> TelemetryOptions:
    return TelemetryOptions(**dict(zip(vars(_DEFAULTS), switches, strict=True)))


@lru_cache(maxsize=256)
def _switches(options: TelemetryOptions) -> tuple[Any, ...] | None:
    return None if options == _DEFAULTS else astuple(options)


class Described(Protocol):
    @property
    def telemetry(self) -> TelemetryOptions: ...
    @property
    def description(self) -> str | None: ...


def mint(graph: Described) -> Origin:
    """A new run's origin, under the current span."""
    within, tracer = context.get_current(), tracers.current(graph.telemetry.source_name)
    found = _read_caller(within, tracer) if within or tracer else None
    trace_id, caller, sampled, state, items = found or (_ids.generate_trace_id(), 0, None, "", {})
    seed, about = _ids.generate_span_id(), (_switches(graph.telemetry), graph.description)
    return Origin(trace_id.to_bytes(16), caller, seed, sampled, state, items, *about)


@harmless
def _read_caller(within: Context, tracer: tracers.RunTracer | None) -> tuple[Any, ...]:
    """The trace's id, the caller's span's, the sampling decision, the state and the baggage."""
    caller = trace.get_current_span(within).get_span_context()
    if tracer and not tracer.chooses_ids:
        # Only by making a span can flowq have such a provider sample the run and give it a root.
        if span := tracer.start_sampled_anew("workflow.submit", within):
            end_span(span, None)
            caller = span.get_span_context()
    trace_id = caller.trace_id if caller.is_valid else _ids.generate_trace_id()
    sampled, state = caller.trace_flags.sampled if caller.is_valid else None, caller.trace_state
    if tracer and (decided := tracer.sample(within, trace_id)):
        sampled, state = decided
    items = {clip(name): clip(str(value), None) for name, value in baggage.get_all(within).items()}
    span_id = caller.span_id if caller.is_valid else 0
    return trace_id, span_id, sampled, state.to_header() if state else "", items


def mint_child(graph: Described, parent: Origin, span_id: int) -> Origin:
    """A child run's origin, which keeps the parent's trace, sampling decision and baggage."""
    given = parent.attributes or {}
    return parent._replace(
        caller=span_id,
        seed=_ids.generate_span_id(),
        switches=_switches(graph.telemetry),
        description=graph.description,
        attributes={name: given[name] for name in _INHERITED if name in given} or None,
        forked=None,
    )


def mint_fork(graph: Described, original: Origin, run_id: str, step: int) -> Origin:
    """A fork's origin. It has a trace of its own, and like any fork it keeps the original's key."""
    forked = Forked(run_id, step, original.trace_id, original.session_id(1), original.sampled)
    key = (original.attributes or {}).get("flowq.key")
    return mint(graph)._replace(forked=forked).with_options(key=key)
