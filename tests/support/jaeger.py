"""A real Jaeger, with its UI and query API, that accepts OTLP without a container engine.

conda-forge's Jaeger is older than Jaeger's OTLP receiver. This stands in for that receiver: it
takes traces only, and hands them to Jaeger's own collector with links as FOLLOWS_FROM references,
as current Jaeger stores them.

    python -m tests.support.jaeger    # prints its addresses, and runs until interrupted
"""

import json
import signal
import struct
from contextlib import ExitStack

from tests.support.collector import Collector
from tests.support.fleet import eventually
from tests.support.ports import free_port
from tests.support.programs import fetch, program, serving

UNUSED_LISTENERS = [
    "admin.http.",
    "collector.grpc-server.",
    "http-server.",
    "query.grpc-server.",
    "processor.jaeger-binary.server-",
    "processor.jaeger-compact.server-",
    "processor.zipkin-compact.server-",
]


class Jaeger(Collector):
    def __init__(self):
        super().__init__(signals=["traces"])

    def __enter__(self):
        listeners = ["query.http-server.", "collector.http-server.", *UNUSED_LISTENERS]
        addresses = [f"127.0.0.1:{free_port()}" for _ in listeners]
        self.url, self._intake = f"http://{addresses[0]}", f"http://{addresses[1]}/api/traces"
        command = [program("jaeger-all-in-one"), "--log-level=fatal"]
        command += ["--collector.queue-size=500000"]
        command += [
            f"--{flag}host-port={at}" for flag, at in zip(listeners, addresses, strict=True)
        ]
        self._stack = ExitStack()
        self._stack.enter_context(
            serving(command, f"{self.url}/api/services", env={"JAEGER_DISABLED": "true"})
        )
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._stack.close()

    def query(self, trace_id, spans):
        """A trace as Jaeger's query API gives it, once it has that many spans."""

        def stored():
            reply = fetch(f"{self.url}/api/traces/{trace_id}")
            trace = reply and json.loads(reply)["data"][0]
            return trace and len(trace["spans"]) >= spans and trace

        return eventually(stored, what=lambda: f"Jaeger has fewer than {spans} spans of {trace_id}")

    def keep_traces(self, body):
        known = len(self.spans)
        super().keep_traces(body)
        by_process = {}
        for span in self.spans[known:]:
            by_process.setdefault(repr(span.resource), []).append(span)
        for spans in by_process.values():
            resource = spans[0].resource
            process = record(text(resource["service.name"]), tags(resource))
            _, batch = record(process, records([jaeger_span(span) for span in spans]))
            fetch(self._intake, batch, {"Content-Type": "application/x-thrift"})


# Thrift's binary protocol, as far as jaeger.thrift needs it. A value is (type code, bytes).


def i32(number):
    return 8, struct.pack(">i", number)


def i64(number):
    return 10, struct.pack(">q", number)


def id64(digits):
    return 10, bytes.fromhex(digits or "0" * 16)


def text(value):
    raw = value.encode()
    return 11, struct.pack(">i", len(raw)) + raw


def record(*fields):
    """Fields are numbered from 1; None leaves one out."""
    numbered = [(number, *field) for number, field in enumerate(fields, 1) if field]
    return 12, b"".join(struct.pack(">bh", kind, n) + raw for n, kind, raw in numbered) + b"\0"


def records(items):
    return 15, struct.pack(">bi", 12, len(items)) + b"".join(raw for _, raw in items)


def tag(key, value):
    if isinstance(value, float):
        return record(text(key), i32(1), None, (4, struct.pack(">d", value)))
    if isinstance(value, bool):
        return record(text(key), i32(2), None, None, (2, bytes([value])))
    if isinstance(value, int):
        return record(text(key), i32(3), None, None, None, i64(value))
    return record(text(key), i32(0), text(value if isinstance(value, str) else json.dumps(value)))


def tags(attributes):
    return records([tag(key, value) for key, value in attributes.items()])


def jaeger_span(span):
    trace_id = id64(span.trace_id[16:]), id64(span.trace_id[:16])
    references = [(0, span.parent)] if span.parent else []
    references += [(1, link) for link in span.links]
    attributes = {**span.attributes, "span.kind": span.kind.lower(), "otel.scope.name": span.scope}
    if span.error:
        attributes["error"] = True
    logs = [
        record(i64(span.event_times[name] // 1000), tags({"event": name, **details}))
        for name, details in span.events.items()
    ]
    return record(
        *trace_id,
        id64(span.id),
        id64(span.parent),
        text(span.name),
        records([record(i32(kind), *trace_id, id64(to)) for kind, to in references]),
        i32(1),
        i64(span.start // 1000),
        i64((span.end - span.start) // 1000),
        tags(attributes),
        records(logs),
    )


if __name__ == "__main__":
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    with Jaeger() as jaeger:
        print(f"UI: {jaeger.url}\nOTEL_EXPORTER_OTLP_ENDPOINT={jaeger.grpc_endpoint}", flush=True)
        signal.sigwait(stops)
