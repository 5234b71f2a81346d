"""Turning telemetry on, and getting it out before the process ends."""

import atexit
import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from flowq.errors import InvalidInput
from flowq.telemetry import celery_spans, installed, logs, relay, variables
from flowq.telemetry.destinations import Destinations
from flowq.telemetry.faults import failing_signals, harmless
from flowq.telemetry.installed import SIGNALS

if TYPE_CHECKING:
    from flowq.telemetry.providers import Providers

_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"

_lock = threading.RLock()
_ours: "Providers | None" = None
_endpoint_last_read: object = object()
_flushes: dict[int, threading.Thread] = {}


def configure_telemetry(
    service_name: str | None = None,
    *,
    console: bool = False,
    otlp_endpoint: str | None = None,
    prometheus_port: int | None = None,
    celery_task_spans: bool = False,
) -> None:
    """Export this process's traces, metrics and logs.

    The standard `OTEL_*` variables decide whatever is not given here. With no destination in
    either place, everything goes by OTLP to a collector on localhost. A signal for which the
    program has set its own provider is left alone. A second call replaces the first.

    Args:
        service_name: The name in Jaeger. Default: `OTEL_SERVICE_NAME`, or "flowq".
        console: Also print each span to standard output.
        otlp_endpoint: The collector's URL, in place of `OTEL_EXPORTER_OTLP_ENDPOINT`.
        prometheus_port: Serve metrics on this port, or on the next free one if another worker
            has it. 9464 is customary.
        celery_task_spans: Also trace the Celery task around each step, as `run/flowq.execute`
            and `run/flowq.dispatch`. This costs about as much as all of flowq's own spans.
    """
    port = str(prometheus_port)
    if prometheus_port is not None and not (port.isdecimal() and 0 < int(port) < 65536):
        raise InvalidInput(
            f"The Prometheus port is {prometheus_port!r}, but must be a whole number from 1 to "
            "65535, such as 9464."
        )
    url = "http://" if otlp_endpoint is None else str(otlp_endpoint)
    if not url.startswith(("http://", "https://")) or not variables.is_url(url):
        raise InvalidInput(
            "otlp_endpoint must be a URL that starts with http:// or https://, "
            "such as 'http://localhost:4317'."
        )
    destinations = Destinations(console, prometheus_port, otlp_endpoint)
    if not any(destinations.exporters(signal) for signal in SIGNALS):
        destinations = Destinations(otlp_by_default=True)
    with _lock:
        _set_up(service_name, destinations, is_asked_for=True)
        celery_spans.trace_steps = celery_task_spans
        if celery_task_spans:
            celery_spans.instrument()
        if _ours and prometheus_port is not None:
            _ours.serve_prometheus()


def ensure_telemetry() -> None:
    """Set telemetry up if the environment asks for it. Never raises; cheap to call often."""
    global _endpoint_last_read
    installed.look_again()
    # The endpoint may arrive late, from a `.env` file that `main()` loads.
    if _ours is None and os.environ.get(_ENDPOINT) != _endpoint_last_read:
        with _lock:
            if _ours is None and os.environ.get(_ENDPOINT) != _endpoint_last_read:
                _set_up(None, Destinations(), is_asked_for=False)
                _endpoint_last_read = os.environ.get(_ENDPOINT)
    logs.join_root_logger()


def start_worker_telemetry() -> None:
    """Prepare a worker's main process, after the user's imports and before any fork."""
    from celery import signals

    ensure_telemetry()
    celery_spans.spare_steps()
    signals.celeryd_after_setup.connect(logs.join_worker_loggers)
    if _ours:
        _ours.serve_prometheus()
    relay.listen()
    if any(map(_is_own, SIGNALS)) and "opentelemetry.exporter.otlp.proto.grpc" in sys.modules:
        # A child aborts if it is forked while gRPC is at work. A flush leaves the exporters idle.
        os.register_at_fork(before=lambda: flush_telemetry(1))


def flush_telemetry(timeout: float = 3.0) -> None:
    """Export what is still buffered, giving up after `timeout` seconds.

    The SDK ignores its own timeout, so each provider flushes in a thread that may be left behind.
    One that is still stuck from an earlier call is not waited for again.
    """
    began, waits = time.monotonic(), []
    providers = [(signal, installed.provider(signal)) for signal in SIGNALS]
    for signal, provider in [*providers, *_offered().items()]:
        earlier = _flushes.get(id(provider))
        if hasattr(provider, "force_flush") and not (earlier and earlier.is_alive()):
            thread = threading.Thread(target=harmless(provider.force_flush), daemon=True)
            thread.start()
            _flushes[id(provider)] = thread
            # Otherwise each child that a worker retires would wait for a dead collector.
            waits.append((thread, min(timeout, 0.25) if signal in failing_signals else timeout))
    for thread, seconds in waits:
        thread.join(max(0, began + seconds - time.monotonic()))


@harmless
def _set_up(service_name: str | None, destinations: Destinations, *, is_asked_for: bool) -> None:
    global _ours
    variables.remove_bad_ones()
    installed.look_again()
    # A program with its own tracer provider set the OTLP endpoint for that, not for flowq.
    named_only = not is_asked_for and _is_own("traces")
    exporters = {
        signal: [] if _is_own(signal) else destinations.exporters(signal, named_only=named_only)
        for signal in SIGNALS
    }
    if _ours is None:
        if not any(exporters.values()):
            return
        from flowq.telemetry.providers import Providers

        _ours = Providers()
        atexit.register(flush_telemetry)
    _ours.configure(service_name, destinations, exporters)
    if "traces" in _ours.offered:
        celery_spans.instrument()
    if "logs" in _ours.offered:
        logs.export_to(_ours.offered["logs"])


def _is_own(signal: str) -> bool:
    """Whether the program has set a provider for a signal."""
    provider = installed.provider(signal)
    return provider is not None and provider is not _offered().get(signal)


def _offered() -> dict[str, Any]:
    return _ours.offered if _ours else {}


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
