"""The span `workflow.build`, which is a trace of its own."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry.context import Context

from flowq.graph.graph import Graph
from flowq.graph.options import TelemetryOptions
from flowq.telemetry import tracers
from flowq.telemetry.faults import harmless
from flowq.telemetry.sensitive import Problem, end_span


@contextmanager
def building(
    name: str,
    version: int,
    description: str | None,
    options: TelemetryOptions,
    problem_of: Callable[[BaseException], Problem],
) -> Iterator[Callable[[Graph], None]]:
    """The span around `build()`. Yields what to call with the graph once it is valid."""
    attributes = {"workflow.id": f"{name}@{version}", "workflow_builder.name": name}
    if description:
        attributes["workflow_builder.description"] = description
    tracer = None if options.disable_workflow_build else tracers.current(options.source_name)
    span = tracer and tracer.start_sampled_anew("workflow.build", Context(), attributes=attributes)
    if not span:
        yield lambda graph: None
        return

    @harmless
    def validated(graph: Graph) -> None:
        span.add_event("build.validation_completed")
        span.set_attribute("workflow.definition", json.dumps(graph.to_dict()))

    add_event, problem = harmless(span.add_event), None
    add_event("build.started")
    try:
        yield validated
    except Exception as error:
        problem = problem_of(error)
        raise
    finally:
        add_event("build.error" if problem else "build.completed")
        end_span(span, None, problem, options.enable_sensitive_data)
