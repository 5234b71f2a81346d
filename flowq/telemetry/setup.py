"""Turning telemetry on, and getting it out before the process ends."""

import atexit
import contextlib
import functools
import logging
import os
import threading
import time
from typing import TYPE_CHECKING, Any

from flowq.errors import InvalidInput
from flowq.telemetry import celery_spans, installed, logs
from flowq.telemetry.destinations import OTLP_ENDPOINT, SIGNALS, Destinations, check_port

if TYPE_CHECKING:
    from flowq.telemetry.providers import Providers

logger = logging.getLogger("flowq.telemetry")

_lock = threading.RLock()
_ours: "Providers | None" = None
_UNREAD = object()
_endpoint_last_read: object = _UNREAD
_flushes: dict[object, threading.Thread] = {}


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
    if prometheus_port is not None:
        check_port(prometheus_port)
    if otlp_endpoint is not None and not str(otlp_endpoint).startswith(("http://", "https://")):
        raise InvalidInput(
            "otlp_endpoint must be a URL that starts with http:// or https://, "
            "such as 'http://localhost:4317'."
        )
    destinations = Destinations(console, prometheus_port, otlp_endpoint)
    if not any(destinations.exporters(signal) for signal in SIGNALS):
        destinations = Destinations(otlp_by_default=True)
    with _lock:
        _set_up(service_name, destinations, named_only=False)
        celery_spans.trace_steps = celery_task_spans
        if _ours and prometheus_port is not None:
            _ours.serve_prometheus()


def ensure_telemetry() -> None:
    """Set telemetry up if the environment asks for it. Never raises; cheap to call often."""
    global _endpoint_last_read
    # The endpoint may arrive late, from a `.env` file that `main()` loads.
    if _ours is None and (endpoint := os.environ.get(OTLP_ENDPOINT)) != _endpoint_last_read:
        with _lock:
            if _ours is None and endpoint != _endpoint_last_read:
                _set_up_from_environment()
                _endpoint_last_read = endpoint
    logs.join_root_logger()


def start_worker_telemetry() -> None:
    """Prepare a worker's main process, after the user's imports and before any fork."""
    from celery import signals

    from flowq.telemetry import grpc_forks, relay

    ensure_telemetry()
    celery_spans.spare_steps()
    signals.celeryd_after_setup.connect(logs.join_worker_loggers)
    if _ours:
        _ours.serve_prometheus()
    grpc_forks.guard_all()
    relay.listen(_ours.receivers() if _ours else {})


def flush_telemetry(timeout: float = 3.0) -> None:
    """Export what is still buffered, giving up after `timeout` seconds.

    The SDK ignores its own timeout, so each provider flushes in a thread that may be left behind.
    One that is still stuck from an earlier call is not waited for again.
    """
    deadline = time.monotonic() + timeout
    providers = {*map(installed.provider, SIGNALS), *(_ours.by_signal.values() if _ours else ())}
    started = []
    for provider in filter(installed.is_sdk, providers):
        if provider not in _flushes or not _flushes[provider].is_alive():
            thread = threading.Thread(target=_flush, args=[provider], daemon=True)
            thread.start()
            started.append(thread)
            _flushes[provider] = thread
    for thread in started:
        thread.join(max(0, deadline - time.monotonic()))


def _flush(provider: Any) -> None:
    with contextlib.suppress(Exception):  # The exporter has logged why.
        provider.force_flush()


def _set_up_from_environment() -> None:
    # A program with its own tracer provider set the OTLP endpoint for that, not for flowq.
    named_only = installed.provider("traces") is not None
    try:
        _set_up(None, Destinations(), named_only=named_only)
    except InvalidInput as error:
        logger.warning("Telemetry is off. %s", error)


def _set_up(service_name: str | None, destinations: Destinations, *, named_only: bool) -> None:
    global _ours
    exporters = {
        signal: destinations.exporters(signal, named_only=named_only)
        for signal in SIGNALS
        if installed.provider(signal) in (None, _ours and _ours.by_signal.get(signal))
    }
    if _ours is None and not any(exporters.values()):
        return
    from flowq.telemetry.providers import Providers

    providers = _ours or Providers()
    providers.configure(service_name, destinations, exporters)
    _ours = providers
    _flush_at_exit()
    if "traces" in providers.by_signal:
        celery_spans.instrument()
    if "logs" in providers.by_signal:
        logs.export_to(providers.by_signal["logs"])


@functools.cache
def _flush_at_exit() -> None:
    atexit.register(flush_telemetry)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
