"""A workflow whose handler has instruments of its own, made on import and on first use."""

from opentelemetry import metrics

from flowq import executor
from tests.telemetry.flows import alone

meter = metrics.get_meter("shop")
orders = meter.create_counter("orders")
weights = meter.create_histogram("weights", explicit_bucket_boundaries_advisory=[1, 10])
orders.add(100)
weights.record(100)


@executor(id="Count")
def count(weight: int) -> None:
    orders.add(1)
    weights.record(weight)
    meter.create_gauge("last.weight").set(weight, {"units": ["kg"]})


counting = alone("counting", count)
