"""An exporter that outlives a fork, keeps batches small enough, and reports an outage once."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opentelemetry.sdk._logs.export import LogRecordExportResult
from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.trace.export import SpanExportResult

from flowq.telemetry import grpc_forks

logger = logging.getLogger("flowq.telemetry")

_RESULTS: dict[str, Any] = {
    "traces": SpanExportResult,
    "metrics": MetricExportResult,
    "logs": LogRecordExportResult,
}
_SECONDS_BETWEEN_WARNINGS = 600
_MOST_CHARACTERS = 900_000  # Of up to 4 bytes each. gRPC servers take 4 MiB by default.
_NOT_SUPPORTED = ("UNIMPLEMENTED", "404")
_exporting = threading.local()


class QuietExporter:
    """Wraps an SDK exporter, which logs every failed attempt at every batch."""

    def __init__(self, signal: str, make: Callable[[], Any], *, uses_grpc: bool) -> None:
        self._signal = signal
        self._make = make
        self._uses_grpc = uses_grpc
        # A parent's exporter stays referenced: closing its connection here would close it there.
        self._by_process: dict[int, Any] = {}
        self._quiet_until = 0.0
        first = self._exporter()
        self._preferred_temporality = getattr(first, "_preferred_temporality", None)
        self._preferred_aggregation = getattr(first, "_preferred_aggregation", None)
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("opentelemetry.exporter."):
                # First in line, or the SDK's filter for repeats hides one signal's cause behind
                # another's.
                filters = logging.getLogger(name).filters
                filters[:] = dict.fromkeys([_hold_back, *filters])

    def export(self, batch: Any, **options: Any) -> Any:
        results, exporter = _RESULTS[self._signal], self._exporter()
        if exporter is None:
            self._report("this process was forked while a gRPC call was stuck; restart it.")
            return results.FAILURE
        parts = [batch] if self._signal == "metrics" else _within_size(batch)
        complaints = _exporting.complaints = []
        try:
            outcomes = {exporter.export(part, **options) for part in parts}
        finally:
            _exporting.complaints = None
        if results.FAILURE not in outcomes:
            return results.SUCCESS
        if complaints:
            self._report(complaints[0])
        return results.FAILURE

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def shutdown(self, **_: Any) -> None:
        if exporter := self._by_process.get(os.getpid()):
            exporter.shutdown()

    def _exporter(self) -> Any:
        pid = os.getpid()
        if pid not in self._by_process and (grpc_forks.is_usable or not self._uses_grpc):
            self._by_process[pid] = self._make()
            if self._uses_grpc:
                grpc_forks.guard(self._by_process[pid])
        return self._by_process.get(pid)

    def _report(self, reason: str) -> None:
        if time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
        if self._signal != "traces" and any(sign in reason for sign in _NOT_SUPPORTED):
            logger.info(
                "The collector takes no %s (Jaeger takes traces only). To stop sending them, set "
                "OTEL_%s_EXPORTER=none.",
                self._signal,
                self._signal.upper(),
            )
        else:
            logger.warning(
                "Dropping %s until the collector takes them; runs are not affected. Check "
                "OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_PROTOCOL. Cause: %s",
                self._signal,
                reason,
            )


def _within_size(batch: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The SDK batches by count alone, and a collector refuses a whole batch that is too large."""
    start = size = 0
    for index, item in enumerate(batch):
        size += (own := _characters(item))
        if size > _MOST_CHARACTERS and index > start:
            yield batch[start:index]
            start, size = index, own
    yield batch[start:]


def _characters(item: Any) -> int:
    """Roughly, for a span or a log record."""
    if record := getattr(item, "log_record", None):
        values = [record.body, *(record.attributes or {}).values()]
    else:
        parts = (item, *item.events)
        values = [value for part in parts for value in (part.attributes or {}).values()]
    links = getattr(item, "links", ())
    return sum([len(value) for value in values if isinstance(value, str)], 16 * len(links))


def _hold_back(record: logging.LogRecord) -> bool:
    complaints = getattr(_exporting, "complaints", None)
    if complaints is None or record.levelno < logging.WARNING:
        return True
    complaints.append(record.getMessage())
    return False
