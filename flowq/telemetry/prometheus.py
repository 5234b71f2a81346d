"""The Prometheus endpoint."""

import errno
import logging
import os
from socketserver import TCPServer

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, start_http_server

from flowq.telemetry.faults import logger

_PORTS_TO_TRY = 32


class PrometheusEndpoint:
    def __init__(self, host: str, port: int) -> None:
        self._host = host
        self._ports = range(port, min(port + _PORTS_TO_TRY, 65536))
        self._registry = CollectorRegistry()
        self._server: TCPServer | None = None
        self.reader = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        os.register_at_fork(after_in_child=self._release_port)

    def open(self) -> None:
        """Listen on the first free port, so that workers on one host can share their settings."""
        if self._server:
            return
        for port in self._ports:
            try:
                self._server, _ = start_http_server(port, self._host, self._registry)
            except (OSError, UnicodeError) as error:
                reason = error
                if getattr(error, "errno", None) != errno.EADDRINUSE:
                    break
            else:
                level = logging.INFO if port == self._ports[0] else logging.WARNING
                logger.log(level, "Serving metrics at http://%s:%d/metrics", self._host, port)
                return
        logger.warning(
            "Cannot serve metrics on %s, ports %d to %d: %s. Set OTEL_EXPORTER_PROMETHEUS_HOST "
            "and OTEL_EXPORTER_PROMETHEUS_PORT to an address that is free.",
            self._host,
            self._ports[0],
            self._ports[-1],
            reason,
        )

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
        self._release_port()

    def _release_port(self) -> None:
        if self._server:
            self._server.socket.close()
            self._server = None
