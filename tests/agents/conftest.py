import os

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from flowq.agents import OpenAIChatClient, OpenTelemetryChatClient
from tests.agents.calls import API_KEY
from tests.agents.model_server import ModelServer
from tests.support.collector import Collector


class Recorder:
    """Providers of a test's own, and what they were given."""

    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.meters = MeterProvider([self._reader], shutdown_on_exit=False)

    def trace(self, client, **options):
        return OpenTelemetryChatClient(
            client, tracer_provider=self.tracers, meter_provider=self.meters, **options
        )

    @property
    def spans(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def span(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span

    def tree(self):
        """Each span's name and its parent's, in order of start."""
        names = {span.context.span_id: span.name for span in self.spans}
        return [(span.name, span.parent and names[span.parent.span_id]) for span in self.spans]

    def metrics(self):
        [resource] = self._reader.get_metrics_data().resource_metrics
        return {m.name: m for scope in resource.scope_metrics for m in scope.metrics}

    def points(self, name):
        return self.metrics()[name].data.data_points

    def everything(self):
        return "".join(s.to_json() for s in self.spans) + self._reader.get_metrics_data().to_json()


@pytest.fixture(autouse=True)
def no_model_from_the_environment(monkeypatch):
    for name in [*os.environ]:
        if name.startswith(("OPENAI_", "OTEL_INSTRUMENTATION_GENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def client(server):
    return OpenAIChatClient("tiny", base_url=server.url, api_key=API_KEY)


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
