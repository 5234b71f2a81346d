"""An exporter that outlives a fork and reports a collector's outage once."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

logger = logging.getLogger("flowq.telemetry")

_SECONDS_BETWEEN_WARNINGS = 600
_NOT_SUPPORTED = ("UNIMPLEMENTED", "404")
_exporting = threading.local()


class QuietExporter:
    """Wraps an SDK exporter, which logs every failed attempt at every batch."""

    def __init__(self, signal: str, make: Callable[[], Any]) -> None:
        self._signal = signal
        self._make = make
        # A parent's exporter stays referenced: closing its connection here would close it there.
        self._by_process = {os.getpid(): make()}
        self._quiet_until = 0.0
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("opentelemetry.exporter."):
                # First in line, or the SDK's filter for repeats hides one signal's cause behind
                # another's.
                filters = logging.getLogger(name).filters
                filters[:] = dict.fromkeys([_hold_back, *filters])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exporter(), name)

    def export(self, batch: Any, **options: Any) -> Any:
        complaints = _exporting.complaints = []
        try:
            result = self._exporter().export(batch, **options)
        finally:
            _exporting.complaints = None
        if complaints and result.name != "SUCCESS":
            self._report(complaints[0])
        return result

    def force_flush(self, timeout_millis: float = 0) -> bool:
        return True

    def _exporter(self) -> Any:
        pid = os.getpid()
        if pid not in self._by_process:
            self._by_process[pid] = self._make()
        return self._by_process[pid]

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


def _hold_back(record: logging.LogRecord) -> bool:
    complaints = getattr(_exporting, "complaints", None)
    if complaints is None or record.levelno < logging.WARNING:
        return True
    complaints.append(record.getMessage())
    return False
