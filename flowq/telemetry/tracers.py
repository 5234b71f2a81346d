"""Tracers that keep a run's sampling decision, and can give a span an id chosen elsewhere."""

import copy
import logging
from functools import cache, lru_cache
from typing import Any

from opentelemetry import trace

from flowq.telemetry.ids import PrivateIds

logger = logging.getLogger("flowq.telemetry")


class _AlreadySampled:
    def __init__(self) -> None:
        from opentelemetry.sdk.trace.sampling import Decision, SamplingResult

        self._result, self._yes = SamplingResult, Decision.RECORD_AND_SAMPLE

    def should_sample(
        self, within: Any, trace_id: int, name: str, kind: Any, attributes: Any, links: Any
    ) -> Any:
        state = trace.get_current_span(within).get_span_context().trace_state
        return self._result(self._yes, attributes, state)


class _ChosenIds(PrivateIds):
    def __init__(self, trace_id: int, span_id: int | None) -> None:
        self._trace_id, self._span_id = trace_id, span_id

    def generate_trace_id(self) -> int:
        return self._trace_id

    def generate_span_id(self) -> int:
        return self._span_id or super().generate_span_id()


def tracer_for(provider: Any, scope: str) -> trace.Tracer:
    return _tracer(provider, id(provider.resource), scope)


@lru_cache(maxsize=64)
def _tracer(provider: Any, resource: int, scope: str) -> trace.Tracer:
    tracer: Any = copy.copy(provider.get_tracer(scope))
    tracer.sampler, tracer.id_generator = _AlreadySampled(), PrivateIds()
    return tracer  # type: ignore[no-any-return]


def with_ids(tracer: trace.Tracer, trace_id: int, span_id: int | None = None) -> trace.Tracer:
    chosen: Any = copy.copy(tracer)
    chosen.id_generator = _ChosenIds(trace_id, span_id)
    return chosen  # type: ignore[no-any-return]


def most_links(tracer: Any) -> int | None:
    limit: int | None = tracer._span_limits.max_links
    return limit


@cache
def warn_of_cut_links(limit: int) -> None:
    logger.warning(
        "A join has more inputs than the %d links that a span may have, so some links are left "
        "out. Raise OTEL_SPAN_LINK_COUNT_LIMIT.",
        limit,
    )
