"""Celery canvas, tuned as a careful user would: late acks, deep prefetch, no needless results."""

import asyncio
import os
from collections.abc import Callable

from celery import Celery, chain, chord, group, signals
from celery.canvas import Signature

from bench.contenders.protocol import serve

app = Celery("canvas", broker=os.environ["BENCH_URL"], backend=os.environ["BENCH_URL"])
# JSON, because Celery 5.7 cannot decode a chord inside a chain that it wrote as msgpack.
app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)


def instrument(**_: object) -> None:
    if "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" not in os.environ:
        return
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=65_536))
    trace.set_tracer_provider(provider)
    CeleryInstrumentor().instrument()  # type: ignore[no-untyped-call]


# A gRPC channel does not survive a fork.
is_forked = os.environ.get("BENCH_POOL") == "prefork"
(signals.worker_process_init if is_forked else signals.worker_init).connect(instrument)


@app.task(name="increment")
def increment(x: int) -> int:
    return x + 1


@app.task(name="pass_on", ignore_result=True)
def pass_on(x: int) -> int:
    return x + 1


@app.task(name="total")
def total(xs: list[int]) -> int:
    return sum(xs)


SHAPES: dict[str, Callable[[int], Signature]] = {
    "diamond": lambda x: chain(pass_on.s(x), chord(group(increment.s(), increment.s()), total.s())),
    "chain": lambda x: chain(pass_on.s(x), *[pass_on.s() for _ in range(18)], increment.s()),
    "fan": lambda x: chord(group(increment.s(x) for _ in range(500)), total.s()),
}


async def run_batch(shape: str, inputs: range) -> list[int]:
    started = [SHAPES[shape](x).apply_async() for x in inputs]
    return [result.get(timeout=120, interval=0.001) for result in started]


if __name__ == "__main__":
    instrument()
    asyncio.run(serve(run_batch))
