"""`flowq respond`, `signal`, `send` and `close`, which give a live run something."""

import click

from flowq.cli.exits import Exit
from flowq.cli.lookup import find_run, load_any_code, load_catalog
from flowq.cli.options import by_option
from flowq.cli.outcome import report, waiting_options
from flowq.cli.terminal import json_option, say, say_json
from flowq.cli.values import TAKES_JSON, read_json, read_untyped_json
from flowq.client.async_run import AsyncRun
from flowq.client.run import Run
from flowq.errors import NotFound
from flowq.threads import blocking
from flowq.values.json import from_json
from flowq.values.types import describe, is_loaded
from flowq.views.events import WorkflowEvent
from flowq.views.lookup import suggestion


@click.command(context_settings=TAKES_JSON)
@click.argument("run_id", metavar="RUN")
@click.argument("request_id", metavar="REQUEST")
@click.argument("answer")
@by_option
@json_option
def respond(run_id: str, request_id: str, answer: str, by: str | None, as_json: bool) -> None:
    """Answer a request that a run waits for.

    ANSWER is JSON, @FILE, or - for standard input. `flowq requests` lists the open ones.
    """
    data = read_json(answer)
    find_run(run_id)
    request = _find_request(run_id, request_id)
    if not is_loaded(request.response_type):
        load_catalog()
    if not is_loaded(wanted := request.response_type):
        raise NotFound(
            f"The answer must be a {describe(wanted)}, which the code here does not define. Add "
            "its module to FLOWQ_IMPORTS."
        )
    Run(run_id).respond(request_id, from_json(data, wanted, "answer"), by=by)
    if as_json:
        say_json({"id": run_id, "answered": request_id})
    else:
        say(f"Answered request {request_id!r} of run {run_id!r}.")


def _find_request(run_id: str, request_id: str) -> WorkflowEvent:
    try:
        return blocking(AsyncRun(run_id)._request(request_id))
    except NotFound:
        pending = [request.request_id for request in Run(run_id).pending_requests()]
        hint = suggestion(request_id, pending) or " It has none pending."
        raise NotFound(f"Run {run_id!r} has no request {request_id!r}.{hint}") from None


@click.command(context_settings=TAKES_JSON)
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.argument("value", default="null")
@click.option("--id", help="The signal's id. One id counts once, so a script can safely retry.")
@by_option
@json_option
def signal(
    run_id: str, name: str, value: str, id: str | None, by: str | None, as_json: bool
) -> None:
    """Give a run the signal NAME.

    VALUE is JSON, @FILE, or - for standard input. A signal that comes early is kept.
    """
    data = read_untyped_json(value)
    find_run(run_id)
    load_any_code()
    Run(run_id).signal(name, data, id, by=by)
    if as_json:
        say_json({"id": run_id, "signalled": name})
    else:
        say(f"Gave run {run_id!r} the signal {name!r}.")


@click.command(context_settings=TAKES_JSON)
@click.argument("run_id", metavar="RUN")
@click.argument("input")
@click.option("--id", help="The turn's id. Repeating an id and input starts nothing new.")
@click.option("--while-paused", is_flag=True, help="Begin although an earlier turn is paused.")
@by_option
@waiting_options
def send(
    run_id: str,
    input: str,
    id: str | None,
    while_paused: bool,
    by: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> Exit:
    """Give a session its next input, and print the turn's id.

    INPUT is JSON, @FILE, or - for standard input.
    """
    data = read_untyped_json(input)
    run = Run(run_id, _meta=find_run(run_id).meta)
    load_any_code()
    return report(run, wait, timeout, as_json, run.send(data, id, while_paused=while_paused, by=by))


@click.command()
@click.argument("run_id", metavar="RUN")
@by_option
@json_option
def close(run_id: str, by: str | None, as_json: bool) -> None:
    """End a session, after the turns that it has been sent."""
    find_run(run_id)
    Run(run_id).close(by=by)
    if as_json:
        say_json({"closed": run_id})
    else:
        say(f"Closed session {run_id!r}.")
