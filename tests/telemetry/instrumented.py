"""What `opentelemetry-instrument` does to a worker: its own providers, and Celery instrumented."""

from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk._configuration import _OTelSDKConfigurator

_OTelSDKConfigurator().configure(
    trace_exporter_names=["otlp"], metric_exporter_names=["otlp"], resource_attributes={"own": True}
)
CeleryInstrumentor().instrument()
