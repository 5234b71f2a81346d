"""flowq's own SDK providers. They last as long as the process; their exporters can change."""

import functools
import os
import socket
import threading
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, cast

from opentelemetry.sdk._logs import LoggerProvider, LogRecordProcessor
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from flowq.errors import InvalidInput
from flowq.telemetry import installed, relay, relayed
from flowq.telemetry.destinations import Destinations
from flowq.telemetry.exporter import QuietExporter
from flowq.telemetry.ids import PrivateIds
from flowq.telemetry.prometheus import PrometheusEndpoint


class _Outlet(SpanProcessor, LogRecordProcessor):
    """Hands finished spans or log records to the exporters, or to the worker that forked us."""

    def __init__(self) -> None:
        self.batches: list[Any] = []

    def on_end(self, span: Any) -> None:
        if "traces" not in relay.relayed_signals:
            for batch in self.batches:
                batch.on_end(span)
        elif span.context.trace_flags.sampled:
            relay.send("traces", relayed.pack_span(span))

    def on_emit(self, log_record: Any) -> None:
        if "logs" in relay.relayed_signals:
            relay.send("logs", relayed.pack_log(log_record))
        else:
            for batch in self.batches:
                batch.on_emit(log_record)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        for batch in self.batches:
            batch.force_flush(timeout_millis)
        return True

    def shutdown(self) -> None:
        for batch in self.batches:
            batch.shutdown()


class Providers:
    def __init__(self) -> None:
        self.by_signal: dict[str, Any] = {}
        self._outlets = {"traces": _Outlet(), "logs": _Outlet()}
        self._readers: list[Any] = []
        self._prometheus: PrometheusEndpoint | None = None
        os.register_at_fork(after_in_child=self._after_fork)

    def configure(
        self, service_name: str | None, destinations: Destinations, exporters: dict[str, list[str]]
    ) -> None:
        """Send each signal to the named exporters. A bad setting changes nothing."""
        name = service_name or OTELResourceDetector().detect().attributes.get("service.name")
        resource = _process().merge(Resource.create({"service.name": name or "flowq"}))
        try:
            stages = {
                signal: [_stage(signal, name, destinations) for name in names]
                for signal, names in exporters.items()
            }
            new = {
                signal: self._provider(signal, resource)
                for signal in stages
                if stages[signal] and signal not in self.by_signal
            }
        except InvalidInput:
            raise
        except Exception as error:
            raise InvalidInput(f"An OTEL_* variable has a bad value: {error}") from error
        self.by_signal |= new
        for provider in self.by_signal.values():
            provider._update_resource(resource)
        for signal in stages.keys() & self.by_signal.keys():
            self._replace(signal, stages[signal])
        for signal, provider in new.items():
            # Not sooner: the provider's own hook must first replace a lock that this one takes.
            os.register_at_fork(after_in_child=functools.partial(_name_this_process, provider))
            installed.offer(signal, provider)

    def receivers(self) -> relay.Receivers:
        """What takes the spans and log records of child processes."""
        receivers: relay.Receivers = {
            "traces": lambda *span: self._outlets["traces"].on_end(relayed.unpack_span(*span)),
            "logs": lambda *log: self._outlets["logs"].on_emit(relayed.unpack_log(*log)),
        }
        return {signal: receivers[signal] for signal in receivers.keys() & self.by_signal.keys()}

    def serve_prometheus(self) -> None:
        """Open the endpoint, if one was asked for. A forked child is served by its worker's."""
        if self._prometheus and "metrics" not in relay.relayed_signals:
            self._prometheus.open()

    def _provider(self, signal: str, resource: Resource) -> Any:
        # The SDK's own exit hooks would wait 30 s each for a dead collector.
        if signal == "metrics":
            return MeterProvider(self._readers, resource, shutdown_on_exit=False)
        if signal == "logs":
            logs = LoggerProvider(resource, shutdown_on_exit=False)
            logs.add_log_record_processor(self._outlets[signal])
            return logs
        ids = os.environ.get("OTEL_PYTHON_ID_GENERATOR")
        traces = TracerProvider(
            resource=resource,
            shutdown_on_exit=False,
            id_generator=(_load("opentelemetry_id_generator", ids) if ids else PrivateIds)(),  # type: ignore[arg-type]
            span_limits=SpanLimits(max_links=_unless_set("OTEL_SPAN_LINK_COUNT_LIMIT", 10_000)),
        )
        traces.add_span_processor(self._outlets[signal])
        return traces

    def _after_fork(self) -> None:
        """A forked process is a new source: it does not report again what its parent counted."""
        if meters := self.by_signal.get("metrics"):
            consumer = meters._measurement_consumer
            consumer._lock = threading.Lock()  # A thread that the fork left behind may hold these.
            for reader, storage in consumer._reader_storages.items():
                reader._export_lock, storage._lock = threading.Lock(), threading.RLock()
                storage._instrument_view_instrument_matches.clear()

    def _replace(self, signal: str, stages: list[Any]) -> None:
        if signal in self._outlets:
            outlet = self._outlets[signal]
            retire, outlet.batches = [batch.shutdown for batch in outlet.batches], stages
        else:
            meters = self.by_signal[signal]
            if self._prometheus:
                self._prometheus.close()
            self._prometheus = next((s for s in stages if isinstance(s, PrometheusEndpoint)), None)
            retire = [functools.partial(meters.remove_metric_reader, r) for r in self._readers]
            # In place: the provider flushes the list it was given, not the readers added later.
            self._readers[:] = [getattr(stage, "reader", stage) for stage in stages]
            for reader in self._readers:
                meters.add_metric_reader(reader)
        if retire:
            self._retire(retire)

    @staticmethod
    def _retire(shutdowns: list[Callable[[], None]]) -> None:
        """Let replaced exporters drain, without waiting long for a dead collector."""
        thread = threading.Thread(target=lambda: [stop() for stop in shutdowns], daemon=True)
        thread.start()
        thread.join(0.5)


def _stage(signal: str, name: str, destinations: Destinations) -> Any:
    """What stands between a provider and one exporter: a batch processor or a metric reader."""
    if (signal, name) == ("metrics", "prometheus"):
        return PrometheusEndpoint(*destinations.prometheus_address())
    # Otherwise gRPC prints a line for every fork that happens during an export.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    kind = _load(f"opentelemetry_{signal}_exporter", name)
    make = functools.partial(kind, **destinations.arguments(signal, name))
    exporter = cast(Any, QuietExporter(signal, make, uses_grpc=name == "otlp_proto_grpc"))
    if signal == "metrics":
        return PeriodicExportingMetricReader(exporter)
    if signal == "logs":
        size = _unless_set("OTEL_BLRP_MAX_QUEUE_SIZE", 16_384)
        return BatchLogRecordProcessor(exporter, max_queue_size=size)
    return BatchSpanProcessor(
        exporter,
        max_queue_size=_unless_set("OTEL_BSP_MAX_QUEUE_SIZE", 65_536),
        schedule_delay_millis=_unless_set("OTEL_BSP_SCHEDULE_DELAY", 1_000),
    )


def _load(group: str, name: str) -> Any:
    known = entry_points(group=group)
    if name not in known.names:
        raise InvalidInput(
            f"An OTEL_* variable names {name!r}, but no installed package offers that as an "
            f"{group}. Installed: {', '.join(sorted(known.names))}."
        )
    return known[name].load()


def _unless_set(variable: str, default: int) -> int | None:
    """flowq's default for a setting, or None so that the SDK reads the user's."""
    return None if os.environ.get(variable) else default


def _process() -> Resource:
    # The SDK's process detector would add the command line, which may hold a password.
    return Resource({"process.pid": os.getpid(), "host.name": socket.gethostname()})


def _name_this_process(provider: Any) -> None:
    provider._update_resource(_process())
