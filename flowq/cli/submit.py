"""`flowq submit` and `flowq fork`, which start runs."""

from typing import Any

import click

from flowq.cli.exits import Exit
from flowq.cli.lookup import find_run, find_workflow, load_any_code
from flowq.cli.options import duration_option, given_only, run_options
from flowq.cli.outcome import report, waiting_options
from flowq.cli.values import TAKES_JSON, read_json, read_untyped_json
from flowq.client.run import Run
from flowq.values.json import from_json


@click.command(context_settings=TAKES_JSON)
@click.argument("name")
@click.argument("input")
@waiting_options
@run_options
@duration_option("--delay", "Start this much later.")
@click.option("--keep-open", is_flag=True, help="Make it a session, for `flowq send`.")
@duration_option("--idle-timeout", "Close the session after so long without input. Default: 7d.")
@click.option("--stream", is_flag=True, help="Record it, and have agents send tokens as events.")
@click.option("--version", type=int, help="The workflow's version. Default: the highest here.")
def submit(
    name: str,
    input: str,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    version: int | None,
    **options: Any,
) -> Exit:
    """Start a run of the workflow NAME, and print its id.

    INPUT is JSON, @FILE, or - for standard input. It must fit the start executor's type.

    \b
      flowq submit diamond '"start"' --wait
      flowq submit orders @order.json --id order-17 --tag customer=42
    """
    data = read_json(input)
    workflow = find_workflow(name, version)
    message = from_json(data, workflow.start_node.accepts)
    return report(workflow.submit(message, **given_only(options)), wait, timeout, as_json)


@click.command()
@click.argument("original", metavar="RUN")
@click.argument("step")
@click.option("-m", "--message", help="A new input for that step: JSON, @FILE, or -.")
@waiting_options
@run_options
def fork(
    original: str,
    step: str,
    message: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> Exit:
    """Run again from a step, as a new run on today's code, and print its id.

    STEP is a step's id, or an executor's for its last step. That step and what descends from it
    run. The other finished steps are inherited, and RUN does not change.

    \b
      flowq fork order-17 ship --wait
      flowq fork order-17 3 --message @fixed.json
    """
    edit = {} if message is None else {"message": read_untyped_json(message)}
    find_run(original)
    load_any_code()
    return report(Run(original).fork(step, **edit, **given_only(options)), wait, timeout, as_json)
