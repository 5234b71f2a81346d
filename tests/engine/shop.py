"""A Celery app of a user's own, which knows nothing of flowq. It has its own broker and workers."""

import os
import subprocess
import sys
from contextlib import contextmanager

from celery import Celery, signals

from tests.support import probe
from tests.support.fleet import ROOT, RedisServer, eventually

URL = "FLOWQ_TEST_SHOP_URL"


class Settings:
    """A test's own process has no URL, and only builds signatures."""

    broker_url = result_backend = os.environ.get(URL, "redis+socket:///nowhere")
    task_default_queue = "shop"


app = Celery("shop", set_as_current=False, config_source=Settings)


@signals.worker_init.connect
def trace_if_asked(sender, **_):
    if sender.app is app and "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
        from opentelemetry.instrumentation.celery import CeleryInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        CeleryInstrumentor().instrument(tracer_provider=provider)


@app.task(name="add", ignore_result=True)
def add(n, more=1):
    return n + more


@app.task(name="total")
def total(numbers):
    return sum(numbers)


@app.task(name="nothing")
def nothing(_):
    pass


@app.task(name="charge", bind=True, autoretry_for=[TimeoutError], default_retry_delay=1)
def charge(task, order):
    """The order's first word says how it behaves."""
    about = [task.request.id, task.request.flowq_idempotency_key]
    calls = probe.mark(order, about)
    if order.startswith("slow"):
        probe.blocking_gate(order)
    if order.startswith("flaky") and calls == 1:
        raise TimeoutError
    if order.startswith("declined") and not probe.is_open(order):
        raise ConnectionError("card declined")
    probe.mark(f"{order}-ledger", "charged")
    return {"order": order}


@contextmanager
def broker(folder):
    """Yields the server. Processes that start meanwhile use it."""
    (folder / "shop").mkdir()
    server = RedisServer(folder / "shop").start()
    os.environ[URL] = server.url
    try:
        yield server
    finally:
        del os.environ[URL]
        server.kill()


@contextmanager
def worker(folder, queue="shop", env=None):
    command = [sys.executable, "-m", "celery", "-A", __name__, "worker", "-Q", queue, "-n", queue]
    command += ["-P", "threads", "-c", "4", "-l", "info", "--without-mingle", "--without-gossip"]
    path = folder / f"shop-{queue}.log"
    with path.open("w") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | (env or {}), stdout=log, stderr=log
        )
    try:
        eventually(lambda: " ready." in path.read_text(), 60, path.read_text)
        yield
    finally:
        process.kill()
        process.wait()
