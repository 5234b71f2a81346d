"""`flowq check`."""

import asyncio
import sys
from collections import defaultdict

import click

from flowq.cli.exits import Exit
from flowq.cli.listing import matching, workflow_name, workflow_option
from flowq.cli.lookup import load_catalog
from flowq.cli.terminal import count, json_option, say, say_json
from flowq.client.search import ListedRun
from flowq.graph.catalog import Catalog
from flowq.store import Store
from flowq.threads import blocking
from flowq.views.deploy_check import misfits
from flowq.views.listing import LIVE, STOPPED

_AT_ONCE = 100
_EXAMPLES = 5


async def _reasons(catalog: Catalog, run: ListedRun) -> list[str]:
    if graph := catalog.workflows.get((run.workflow, run.version)):
        return sorted(await misfits(Store.shared(), run.snapshot, graph))
    return [f"The code here has no workflow {run.workflow!r}, version {run.version}."]


async def _stranded(catalog: Catalog, runs: list[ListedRun]) -> dict[ListedRun, list[str]]:
    found: list[list[str]] = []
    for first in range(0, len(runs), _AT_ONCE):
        some = runs[first : first + _AT_ONCE]
        found += await asyncio.gather(*(_reasons(catalog, run) for run in some))
    return {run: reasons for run, reasons in zip(runs, found, strict=True) if reasons}


@click.command()
@workflow_option
@click.option("--stopped", is_flag=True, help="Also check failed and cancelled runs.")
@json_option
def check(workflow: str | None, stopped: bool, as_json: bool) -> Exit:
    """Before a deploy, list the live runs that this code would strand.

    Exits with 1 if there are any. It changes nothing.
    """
    catalog = load_catalog()
    runs = matching(workflow, LIVE + STOPPED if stopped else LIVE, sys.maxsize, children=True)
    stranded = blocking(_stranded(catalog, runs))
    if as_json:
        listed = [
            {"id": run.id, "workflow": run.workflow, "version": run.version, "reasons": reasons}
            for run, reasons in stranded.items()
        ]
        say_json({"checked": len(runs), "stranded": listed})
    elif stranded:
        _print(stranded)
        say((f"This code would strand {len(stranded):,} of {count(len(runs), 'run')}.", "red"))
        say("Let them end first, or raise the workflow's version and serve both.")
    else:
        say((f"Checked {count(len(runs), 'run')}. This code would strand none.", "green"))
    return Exit.BAD_NEWS if stranded else Exit.OK


def _print(stranded: dict[ListedRun, list[str]]) -> None:
    alike = defaultdict(list)
    for run, reasons in stranded.items():
        for reason in reasons:
            alike[workflow_name(run.workflow, run.version), reason].append(run.id)
    for (workflow, reason), run_ids in sorted(alike.items()):
        say((f"{workflow}, {count(len(run_ids), 'run')}: ", "yellow"), reason)
        for run_id in run_ids[:_EXAMPLES]:
            say(f"  {run_id}")
        if more := run_ids[_EXAMPLES:]:
            say(f"  ...and {len(more):,} more, which --json lists.")
        say()
