"""Where each signal goes, by the standard `OTEL_*` variables and `configure_telemetry()`."""

import os
from dataclasses import dataclass

from flowq.errors import InvalidInput

SIGNALS = ("traces", "metrics", "logs")
OTLP_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


@dataclass(frozen=True)
class Destinations:
    """What the program asked for, on top of the environment."""

    console: bool = False
    prometheus_port: int | None = None
    otlp_endpoint: str | None = None
    otlp_by_default: bool = False

    def exporters(self, signal: str, *, named_only: bool = False) -> list[str]:
        """The entry point names of a signal's exporters.

        With `named_only`, an OTLP endpoint alone does not turn the signal on.
        """
        if _variable("OTEL_SDK_DISABLED").lower() == "true":
            return []
        listed = _variable(f"OTEL_{signal.upper()}_EXPORTER").lower()
        names = [name.strip() for name in listed.split(",") if name.strip()]
        if not names and not named_only and self._has_endpoint(signal):
            names.append("otlp")
        if signal == "traces" and self.console:
            names.append("console")
        if signal == "metrics" and self.prometheus_port is not None:
            names.append("prometheus")
        return [
            _otlp_exporter(signal) if name == "otlp" else name
            for name in dict.fromkeys(names)
            if name != "none"
        ]

    def arguments(self, signal: str, exporter: str) -> dict[str, str]:
        """What an exporter cannot read from the environment by itself."""
        if self.otlp_endpoint is None or exporter not in _OTLP_EXPORTERS.values():
            return {}
        path = f"/v1/{signal}" if exporter == "otlp_proto_http" else ""
        return {"endpoint": self.otlp_endpoint.rstrip("/") + path}

    def prometheus_address(self) -> tuple[str, int]:
        port = self.prometheus_port or _variable("OTEL_EXPORTER_PROMETHEUS_PORT") or 9464
        return _variable("OTEL_EXPORTER_PROMETHEUS_HOST") or "127.0.0.1", check_port(port)

    def _has_endpoint(self, signal: str) -> bool:
        return bool(
            self.otlp_by_default
            or self.otlp_endpoint
            or _variable(OTLP_ENDPOINT)
            or _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
        )


def check_port(port: int | str) -> int:
    if not str(port).isdecimal() or not 0 < int(port) < 65536:
        raise InvalidInput(
            f"The Prometheus port is {port!r}, but must be a whole number from 1 to 65535, "
            "such as 9464."
        )
    return int(port)


def _otlp_exporter(signal: str) -> str:
    protocol = (
        _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
        or _variable("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "grpc"
    )
    if protocol not in _OTLP_EXPORTERS:
        raise InvalidInput(
            f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}, but must be 'grpc' (usually port 4317) "
            "or 'http/protobuf' (usually port 4318)."
        )
    return _OTLP_EXPORTERS[protocol]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
