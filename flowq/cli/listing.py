"""`flowq runs`, and the filter that it shares with `cancel` and `resume`."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from flowq.cli.lookup import read
from flowq.cli.terminal import coloured, json_option, say, say_json, shorten, table
from flowq.errors import RunFailed
from flowq.store.schema import STATUSES
from flowq.views.documents import run_document
from flowq.views.listing import RunQuery, RunSummary, list_runs
from flowq.views.lookup import check_has_had_runs
from flowq.views.text import brief, duration

workflow_option = click.option("-w", "--workflow", metavar="NAME", help="Only this workflow's.")


def status_option(choices: Sequence[str]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "-s",
        "--status",
        "statuses",
        type=click.Choice(choices, case_sensitive=False),
        multiple=True,
        help="Only those with this status. May be repeated.",
    )


def workflow_name(name: str, version: int) -> str:
    return name if version == 1 else f"{name} v{version}"


def _error_text(error: RunFailed | None) -> str:
    if error is None:
        return ""
    where = f"{error.executor_id}: " if error.executor_id else ""
    return shorten(where + brief(error.error_type, error.message), 70)


def print_runs(listed: Sequence[RunSummary]) -> None:
    now = time.time()
    rows = [
        [
            run.id,
            workflow_name(run.workflow, run.version),
            coloured(run.phase),
            duration(now - run.submitted.timestamp()),
            _error_text(run.error),
        ]
        for run in listed
    ]
    table(["RUN", "WORKFLOW", "STATUS", "AGE", "ERROR"], rows)


@click.command()
@workflow_option
@status_option(STATUSES)
@click.option("-n", "--limit", type=click.IntRange(1), default=20, help="How many. Default: 20.")
@click.option("-q", "--quiet", is_flag=True, help="Print only their ids.")
@json_option
def runs(
    workflow: str | None, statuses: tuple[str, ...], limit: int, quiet: bool, as_json: bool
) -> None:
    """List runs, newest first."""
    read(check_has_had_runs, workflow)
    found = read(list_runs, RunQuery(workflow, statuses), limit + 1)
    listed = found[:limit]
    if as_json:
        say_json([run_document(run) for run in listed])
    elif quiet:
        for run in listed:
            say(run.id)
    elif listed:
        print_runs(listed)
    else:
        say("No runs match." if workflow or statuses else "There are no runs.", err=True)
    if len(found) > limit and not as_json:
        say(f"These are the newest {limit:,}. Raise --limit for more.", err=True)
