"""A `main` for a module that builds a workflow, as the examples in workers/ use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from flowq.errors import FlowqError
from flowq.local import local
from flowq.workflow import Workflow


def trace_link(trace_id: str) -> str | None:
    """Where Jaeger shows a trace, if this process is set up to export to one."""
    jaeger = os.environ.get("FLOWQ_JAEGER_URL")
    if not jaeger and not any(
        os.environ.get(f"OTEL_EXPORTER_OTLP_{which}ENDPOINT") for which in ("", "TRACES_")
    ):
        return None
    return f"{(jaeger or 'http://localhost:16686').rstrip('/')}/trace/{trace_id}"


def print_trace(trace_id: str) -> None:
    if link := trace_link(trace_id):
        print(f"Trace {trace_id}: {link}")


@contextmanager
def as_script() -> Iterator[None]:
    """Use `flowq.local()` if `--local` is on the command line, and exit plainly on a refusal."""
    try:
        with local() if "--local" in sys.argv[1:] else nullcontext():
            yield
    except FlowqError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def run_as_script(workflow: Workflow, *messages: Any) -> None:
    """Submit a run for each message, and print its outputs and where to find its trace."""
    with as_script():
        for run in [workflow.submit(message) for message in messages]:
            for output in run.result().get_outputs():
                print(output)
            print_trace(run.trace_id)
