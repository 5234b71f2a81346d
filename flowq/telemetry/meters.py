"""A meter provider in front of the real one, since an SDK instrument is tied to its provider.

These instruments go on working when the real provider is replaced, when it raises, and in a
worker's child, whose measurements go to the worker.
"""

import pickle
from collections.abc import Callable
from functools import cache, cached_property, partialmethod
from typing import Any, NamedTuple

from opentelemetry import metrics

from flowq.telemetry import installed, private
from flowq.telemetry.faults import harmless

Send = Callable[[bytes, float, Any], object]
"""Takes a pickled recipe, an amount and its attributes."""

_KINDS = {
    metrics.Counter: "counter",
    metrics.UpDownCounter: "up_down_counter",
    metrics.Histogram: "histogram",
}


class Recipe(NamedTuple):
    """How to make an instrument again, with another provider or in another process."""

    scope: tuple[Any, ...]
    kind: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def make(self, provider: Any) -> Any:
        create = getattr(provider.get_meter(*self.scope), f"create_{self.kind}")
        return create(*self.arguments, **self.options)


class Meters(metrics.MeterProvider):
    def __init__(self, real: Any) -> None:
        self.real = real
        self.send: Send | None = None
        self.observables: list[Recipe] = []

    def get_meter(
        self, name: str, version: Any = None, schema_url: Any = None, attributes: Any = None
    ) -> Any:
        return _Meter(self, (name, version, schema_url, *([attributes] if attributes else [])))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def replace(self, real: Any) -> None:
        self.real = real
        for recipe in self.observables:
            recipe.make(real)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return bool(self.send or self.real.force_flush(timeout_millis))

    shutdown = force_flush


class _Meter:
    def __init__(self, meters: Meters, scope: tuple[Any, ...]) -> None:
        self._meters, self._scope = meters, scope

    def _create(self, kind: str, *arguments: Any, **options: Any) -> Any:
        recipe = Recipe(self._scope, kind, arguments, options)
        if not kind.startswith("observable"):
            return Instrument(self._meters, recipe)
        self._meters.observables.append(recipe)
        return harmless(recipe.make)(self._meters.real)

    create_counter = partialmethod(_create, "counter")
    create_up_down_counter = partialmethod(_create, "up_down_counter")
    create_histogram = partialmethod(_create, "histogram")
    create_gauge = partialmethod(_create, "gauge")
    create_observable_counter = partialmethod(_create, "observable_counter")
    create_observable_up_down_counter = partialmethod(_create, "observable_up_down_counter")
    create_observable_gauge = partialmethod(_create, "observable_gauge")


class Instrument:
    def __init__(self, meters: Meters, recipe: Recipe) -> None:
        self._meters, self.recipe, self._made_by = meters, recipe, None

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.recipe)

    @harmless
    def add(self, amount: float, attributes: Any = None, context: Any = None) -> None:
        if send := self._meters.send:
            send(self._pickled, amount, attributes)
            return
        if self._made_by is not (real := self._meters.real):
            verb = {"histogram": "record", "gauge": "set"}.get(self.recipe.kind, "add")
            self._record, self._made_by = getattr(self.recipe.make(real), verb), real
        self._record(amount, attributes, context)

    record = set = add


_in_front: dict[int, Meters] = {}


def in_front_of(provider: Any) -> Meters:
    if isinstance(provider, Meters):
        return provider
    return _in_front.setdefault(id(provider), Meters(provider))


def divert(send: Send) -> None:
    """In a worker's child, send on what the process's meter provider would record."""
    provider = installed.provider("metrics")
    in_front_of(provider).send = send
    private.divert_measurements(provider, send, _describe)


def _describe(instrument: Any, buckets: Any) -> bytes:
    scope = instrument.instrumentation_scope
    recipe = Recipe(
        (scope.name, scope.version, scope.schema_url),
        next((kind for base, kind in _KINDS.items() if isinstance(instrument, base)), "gauge"),
        (instrument.name, instrument.unit, instrument.description),
        {"explicit_bucket_boundaries_advisory": buckets} if buckets else {},
    )
    return pickle.dumps(recipe)


@cache
def instrument_for(pickled_recipe: bytes) -> Instrument:
    """In a worker, what records a child's measurements."""
    return Instrument(in_front_of(installed.provider("metrics")), pickle.loads(pickled_recipe))
