"""Where each signal goes, by the standard `OTEL_*` variables and `configure_telemetry()`."""

from dataclasses import dataclass
from typing import Any

from flowq.telemetry.variables import read

GRPC, HTTP = "otlp_proto_grpc", "otlp_proto_http"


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
        if read("OTEL_SDK_DISABLED").lower() == "true":
            return []
        names = [*filter(None, read(f"OTEL_{signal.upper()}_EXPORTER").split(","))]
        has_endpoint = self.otlp_by_default or self.otlp_endpoint or _otlp(signal, "ENDPOINT")
        if has_endpoint and not names and not named_only:
            names.append("otlp")
        if signal == "traces" and self.console:
            names.append("console")
        if signal == "metrics" and self.prometheus_port is not None:
            names.append("prometheus")
        otlp = HTTP if "otlp" in names and _otlp(signal, "PROTOCOL") == "http/protobuf" else GRPC
        return [otlp if name == "otlp" else name for name in dict.fromkeys(names) if name != "none"]

    def arguments(self, signal: str, exporter: str) -> dict[str, Any]:
        """What an exporter cannot read from the environment by itself."""
        if exporter == GRPC:
            from grpc import Compression

            # This exporter raises if the variable is anything but "gzip", even the standard "none".
            known = {"gzip": Compression.Gzip, "deflate": Compression.Deflate}
            compression = known.get(_otlp(signal, "COMPRESSION"), Compression.NoCompression)
            return {"endpoint": self.otlp_endpoint, "compression": compression}
        if exporter == HTTP and self.otlp_endpoint:
            return {"endpoint": f"{self.otlp_endpoint.rstrip('/')}/v1/{signal}"}
        return {}

    def prometheus_address(self) -> tuple[str, int]:
        port = self.prometheus_port or read("OTEL_EXPORTER_PROMETHEUS_PORT") or 9464
        return read("OTEL_EXPORTER_PROMETHEUS_HOST") or "127.0.0.1", int(port)


def _otlp(signal: str, setting: str) -> str:
    prefix = "OTEL_EXPORTER_OTLP"
    return read(f"{prefix}_{signal.upper()}_{setting}") or read(f"{prefix}_{setting}")
