"""A loopback OTLP receiver, by gRPC and by HTTP, that keeps what it gets for assertions.

with Collector() as collector:
    ...  # start processes with collector.env()
    spans = collector.trace(run.trace_id)
"""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
KINDS = ["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]


@dataclass
class Span:
    """Ids are hex; `links` holds span ids, `events` maps names to attributes; times are in ns."""

    name: str
    trace_id: str
    id: str
    parent: str | None
    links: list[str]
    linked_traces: list[str]
    kind: str
    attributes: dict
    events: dict[str, dict]
    event_times: dict[str, int]
    error: bool
    status_message: str
    start: int
    end: int
    scope: str
    resource: dict

    @property
    def pid(self):
        return self.resource["process.pid"]


@dataclass
class Point:
    """The latest value of one time series. A histogram's `value` is its count."""

    name: str
    unit: str
    attributes: dict
    value: float
    sum: float | None
    scope: str
    resource: dict


@dataclass
class Log:
    body: object
    severity: str
    attributes: dict
    trace_id: str
    span_id: str
    scope: str
    resource: dict


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return as_dict(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def as_dict(attributes):
    return {item.key: plain(item.value) for item in attributes}


class Collector:
    """Takes the `signals` given and refuses the others. If `stalled`, it never answers."""

    def __init__(self, signals=tuple(SERVICES), stalled=False):
        self.spans: list[Span] = []
        self.logs: list[Log] = []
        self.raw = bytearray()  # Every byte received, to search for what must not leak.
        self.refused = 0
        self._points = {}
        self._signals = signals
        self._stalled = stalled
        self._closed = threading.Event()
        self._changed = threading.Condition()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(16)
        self._grpc = grpc.server(self._pool, [self._service(signal) for signal in SERVICES])
        self.grpc_endpoint = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self._grpc.start()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), partial(_HttpHandler, self._receive))
        self.http_endpoint = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._grpc.stop(0).wait()
        self._pool.shutdown()
        self._http.shutdown()
        self._http.server_close()

    def env(self, protocol="grpc"):
        """Variables that make a process export here, and promptly."""
        endpoint = self.grpc_endpoint if protocol == "grpc" else self.http_endpoint
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_BLRP_SCHEDULE_DELAY": "50",
            "OTEL_METRIC_EXPORT_INTERVAL": "500",
        }

    def wait(self, condition, timeout=20):
        """Return `condition()` once it is true."""
        with self._changed:
            result = self._changed.wait_for(condition, timeout)
        assert result, (
            f"Not received in {timeout} s. Last spans: {[s.name for s in self.spans[-60:]]}"
        )
        return result

    def trace(self, trace_id, until=None):
        """A trace's spans by start time, once none is missing a parent or a link's target.

        `until(spans)` says what else to wait for: by default, a `workflow.session`.
        """
        until = until or (lambda spans: any(span.name == "workflow.session" for span in spans))

        def whole():
            spans = [span for span in self.spans if span.trace_id == trace_id]
            return until(spans) and not dangling(spans) and sorted(spans, key=lambda s: s.start)

        return self.wait(whole)

    def points(self, name, **attributes):
        """The series of one metric that have these attributes, from every process."""
        with self._changed:
            return [
                point
                for point in self._points.values()
                if point.name == name and attributes.items() <= point.attributes.items()
            ]

    def total(self, name, **attributes):
        return sum(point.value for point in self.points(name, **attributes))

    def _service(self, signal):
        def export(body, context):
            if not self._receive(signal, body):
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown service")
            return b""

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(SERVICES[signal], methods)

    def _receive(self, signal, body):
        if self._stalled:
            self._closed.wait()
        with self._changed:
            if signal in self._signals:
                self.raw += body
                getattr(self, f"keep_{signal}")(body)
            else:
                self.refused += 1
            self._changed.notify_all()
        return signal in self._signals

    def keep_traces(self, body):
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = as_dict(batch.resource.attributes)
            for scoped in batch.scope_spans:
                self.spans += [_span(span, scoped.scope.name, resource) for span in scoped.spans]

    def keep_metrics(self, body):
        for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            resource = as_dict(batch.resource.attributes)
            for scoped in batch.scope_metrics:
                for metric in scoped.metrics:
                    for point in _points(metric, scoped.scope.name, resource):
                        labels = sorted(point.attributes.items())
                        self._points[repr((point.name, point.scope, labels, resource))] = point

    def keep_logs(self, body):
        for batch in ExportLogsServiceRequest.FromString(body).resource_logs:
            resource = as_dict(batch.resource.attributes)
            for scoped in batch.scope_logs:
                self.logs += [_log(log, scoped.scope.name, resource) for log in scoped.log_records]


def dangling(spans):
    """The parents and links' targets that are not among `spans`."""
    wanted = {id for span in spans for id in [span.parent, *span.links] if id}
    return wanted - {span.id for span in spans}


def _span(span, scope, resource):
    return Span(
        name=span.name,
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex() or None,
        links=[link.span_id.hex() for link in span.links],
        linked_traces=[link.trace_id.hex() for link in span.links],
        kind=KINDS[span.kind],
        attributes=as_dict(span.attributes),
        events={event.name: as_dict(event.attributes) for event in span.events},
        event_times={event.name: event.time_unix_nano for event in span.events},
        error=span.status.code == span.status.STATUS_CODE_ERROR,
        status_message=span.status.message,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        scope=scope,
        resource=resource,
    )


def _points(metric, scope, resource):
    kind = metric.WhichOneof("data")
    for point in getattr(metric, kind).data_points:
        if kind.endswith("histogram"):
            value, total = point.count, point.sum
        else:
            value, total = getattr(point, point.WhichOneof("value")), None
        attributes = as_dict(point.attributes)
        yield Point(metric.name, metric.unit, attributes, value, total, scope, resource)


def _log(log, scope, resource):
    body, attributes = plain(log.body), as_dict(log.attributes)
    ids = log.trace_id.hex(), log.span_id.hex()
    return Log(body, log.severity_text, attributes, *ids, scope, resource)


class _HttpHandler(BaseHTTPRequestHandler):
    def __init__(self, receive, *args):
        self._receive = receive
        super().__init__(*args)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        taken = self._receive(self.path.removeprefix("/v1/"), body)
        try:
            self.send_response(200 if taken else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()
        except ConnectionError:
            pass  # The exporter gave up on a stalled collector.

    def log_message(self, *_):
        pass
