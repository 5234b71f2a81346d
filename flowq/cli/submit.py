"""`flowq submit`."""

from typing import Any

import click

from flowq.cli.exits import Exit
from flowq.cli.lookup import find_workflow
from flowq.cli.terminal import json_option, say, say_json, say_lines
from flowq.cli.values import TAKES_JSON, as_text, read_json
from flowq.client.run import Run
from flowq.errors import ResultTimeout, RunCancelled, RunFailed, check_seconds
from flowq.values.json import from_json, to_json
from flowq.views.documents import trace_link
from flowq.views.events import WorkflowRunState


@click.command(context_settings=TAKES_JSON)
@click.argument("name")
@click.argument("input")
@click.option("--wait", is_flag=True, help="Wait until the run halts, and print its outputs.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Wait, but no longer than this.")
@click.option("--id", "run_id", help="The run's id. Repeating an id and input starts nothing new.")
@click.option("--delay", type=float, default=0, metavar="SECONDS", help="Start this much later.")
@click.option("--record", is_flag=True, help="Keep each step's input and results in the events.")
@click.option("--version", type=int, help="The workflow's version. Default: the highest here.")
@json_option
def submit(
    name: str,
    input: str,
    wait: bool,
    timeout: float | None,
    run_id: str | None,
    delay: float,
    record: bool,
    version: int | None,
    as_json: bool,
) -> Exit:
    """Start a run of the workflow NAME, and print its id.

    INPUT is JSON, @FILE, or - for standard input. It must fit the start executor's type.

    \b
      flowq submit diamond '"start"' --wait
      flowq submit orders @order.json --id order-17
    """
    if timeout is not None:
        check_seconds("--timeout", timeout)
    data = read_json(input)
    workflow = find_workflow(name, version)
    message = from_json(data, workflow.start_node.accepts)
    run = workflow.submit(message, run_id=run_id, delay=delay, record=record)
    link = trace_link(run.trace_id)
    report: dict[str, Any] = {"id": run.id, "trace_id": run.trace_id, "trace_url": link}
    waits, code = wait or timeout is not None, Exit.OK
    if waits:
        say(f"Run {run.id}", err=True)
    elif not as_json:
        say(run.id)
    if link:
        say(f"Trace {link}", err=True)
    if waits:
        code, report["status"], report["outputs"] = _outcome(run, timeout)
    if as_json:
        say_json(report)
    else:
        for output in report.get("outputs", ()):
            say(as_text(output))
    return code


def _outcome(run: Run, timeout: float | None) -> tuple[Exit, str, list[Any]]:
    try:
        result = run.result(timeout)
    except ResultTimeout as error:
        say_lines(str(error), err=True)
        return Exit.STILL_WAITING, "running", []
    except (RunFailed, RunCancelled) as error:
        say(str(error), err=True)
        return Exit.BAD_NEWS, "failed" if isinstance(error, RunFailed) else "cancelled", []
    outputs = to_json(result.get_outputs())
    if result.get_final_state() is WorkflowRunState.IDLE:
        return Exit.OK, "completed", outputs
    say_lines(str(run.explain()), err=True)
    return Exit.STILL_WAITING, "paused", outputs
