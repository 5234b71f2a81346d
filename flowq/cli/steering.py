"""`flowq respond`, `flowq cancel` and `flowq resume`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from flowq.cli.exits import Exit, exit_for
from flowq.cli.listing import print_runs, status_option, workflow_option
from flowq.cli.lookup import find_run, load_catalog, read
from flowq.cli.terminal import count, json_option, say, say_json
from flowq.cli.values import TAKES_JSON, read_json
from flowq.client import bulk
from flowq.client.async_run import AsyncRun
from flowq.client.bulk import Action
from flowq.client.run import Run
from flowq.errors import InvalidInput, NotFound
from flowq.threads import blocking
from flowq.values.json import from_json
from flowq.values.types import describe, is_loaded
from flowq.views.events import WorkflowEvent
from flowq.views.listing import LIVE, STOPPED, RunQuery, RunSummary
from flowq.views.lookup import check_has_had_runs, suggestion

_PREVIEW = 10


@click.command(context_settings=TAKES_JSON)
@click.argument("run_id", metavar="RUN")
@click.argument("request_id", metavar="REQUEST")
@click.argument("answer")
@json_option
def respond(run_id: str, request_id: str, answer: str, as_json: bool) -> None:
    """Answer a request that a run waits for.

    ANSWER is JSON, @FILE, or - for standard input. `flowq show RUN` lists the requests.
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
    Run(run_id).respond(request_id, from_json(data, wanted, "answer"))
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


def _takes_runs_or_a_filter(statuses: Sequence[str]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for add in (
            json_option,
            click.option("-y", "--yes", is_flag=True, help="With a filter, do not ask first."),
            status_option(statuses),
            workflow_option,
            click.argument("run_ids", metavar="[RUN]...", nargs=-1),
        ):
            command = add(command)
        return command

    return decorate


@click.command()
@_takes_runs_or_a_filter(LIVE)
def cancel(**selection: Any) -> Exit:
    """Stop runs, by id or by a filter. They can be resumed."""
    return _steer(bulk.CANCEL, **selection)


@click.command()
@_takes_runs_or_a_filter(STOPPED)
def resume(**selection: Any) -> Exit:
    """Continue failed or cancelled runs, by id or by a filter.

    Committed steps do not run again. A filter takes cancelled runs only with --status cancelled.
    """
    return _steer(bulk.RESUME, **selection)


def _steer(
    action: Action,
    run_ids: Sequence[str],
    workflow: str | None,
    statuses: Sequence[str],
    yes: bool,
    as_json: bool,
) -> Exit:
    if bool(run_ids) == (workflow is not None or bool(statuses)):
        raise InvalidInput(
            f"Name the runs to {action.verb} either by id, or by --workflow and --status."
        )
    for run_id in run_ids:
        find_run(run_id)
    if not run_ids:
        read(check_has_had_runs, workflow)
        chosen = blocking(bulk.chosen(action, RunQuery(workflow, statuses)))
        if chosen and not yes:
            _confirm(action.verb, chosen)
        run_ids = [run.id for run in chosen]

    refusals = blocking(_refusals(action, run_ids))
    done = [run_id for run_id in run_ids if run_id not in refusals]
    for refusal in refusals.values():
        say(f"flowq: {refusal}", err=True)
    if as_json:
        say_json({action.done: done, "refused": {k: str(why) for k, why in refusals.items()}})
    elif done or not refusals:
        which = f"run {done[0]!r}" if len(done) == 1 else count(len(done), "run")
        say(f"{action.done.capitalize()} {which}.")
    return max(map(exit_for, refusals.values()), default=Exit.OK)


def _confirm(verb: str, chosen: list[RunSummary]) -> None:
    runs = count(len(chosen), "run")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput(f"The filter matches {runs}. Pass --yes to {verb} without being asked.")
    print_runs(chosen[::-1][:_PREVIEW])
    click.confirm(f"{verb.capitalize()} {runs}?", abort=True)


async def _refusals(action: Action, run_ids: Sequence[str]) -> dict[str, bulk.Refusal]:
    return {run_id: why async for run_id, why in bulk.steer(action, run_ids) if why}
