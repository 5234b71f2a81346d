"""The span `workflow.build`, which is a trace of its own."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry.context import Context

from flowq.graph.graph import Graph
from flowq.graph.options import TelemetryOptions
from flowq.telemetry import installed
from flowq.telemetry.sensitive import Problem, mark_failed


@contextmanager
def building(
    name: str,
    version: int,
    description: str | None,
    options: TelemetryOptions,
    problem_of: Callable[[BaseException], Problem],
) -> Iterator[Callable[[Graph], None]]:
    """The span around `build()`. Yields what to call with the graph once it is valid."""
    provider = installed.provider("traces")
    if options.disable_workflow_build or not installed.is_sdk(provider):
        yield lambda graph: None
        return
    attributes = {"workflow.id": f"{name}@{version}", "workflow_builder.name": name}
    if description:
        attributes["workflow_builder.description"] = description
    tracer = provider.get_tracer(options.source_name)
    span = tracer.start_span("workflow.build", Context(), attributes=attributes)

    def validated(graph: Graph) -> None:
        span.add_event("build.validation_completed")
        span.set_attribute("workflow.definition", json.dumps(graph.to_dict()))

    span.add_event("build.started")
    try:
        yield validated
        span.add_event("build.completed")
    except Exception as error:
        span.add_event("build.error")
        mark_failed(span, problem_of(error), options.enable_sensitive_data)
        raise
    finally:
        span.end()
