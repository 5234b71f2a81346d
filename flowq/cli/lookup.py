"""Finds what the user names, and suggests near names when it is not there."""

import difflib
import sys
from collections.abc import Collection
from contextlib import redirect_stdout

from flowq.client.async_run import AsyncRun
from flowq.errors import NotFound
from flowq.graph.catalog import Catalog
from flowq.store import Store
from flowq.store.records import Snapshot
from flowq.threads import blocking
from flowq.views.listing import RunQuery, list_runs
from flowq.worker.discovery import configured_modules, import_workflows
from flowq.workflow import Workflow

_RUNS_TO_COMPARE = 1000
_MOST_LISTED = 10


def suggestion(name: str, known: Collection[str], *, or_all: bool = True) -> str:
    near = [each for each in known if each.lower().startswith(name.lower())][:3]
    if near := near or difflib.get_close_matches(name, known, cutoff=0.7):
        return f" Did you mean {' or '.join(map(repr, near))}?"
    if not known or not or_all:
        return ""
    more = " and more" if len(known) > _MOST_LISTED else ""
    return f" Known: {', '.join(map(repr, sorted(known)[:_MOST_LISTED]))}{more}."


def load_catalog() -> Catalog:
    """What a worker started in this directory would serve."""
    modules = configured_modules()
    if not modules:
        raise NotFound(
            "This command needs your workflows' code. Run it beside workers/, or name their "
            "modules in FLOWQ_IMPORTS."
        )
    with redirect_stdout(sys.stderr):  # a print() in the user's modules must not spoil our JSON
        return Catalog(import_workflows(modules))


def find_workflow(name: str, version: int | None) -> Workflow:
    """By default, its highest version."""
    workflows = load_catalog().workflows
    versions = sorted(number for each, number in workflows if each == name)
    if not versions:
        hint = suggestion(name, {each for each, _ in workflows})
        raise NotFound(f"No workflow {name!r} is built in {', '.join(configured_modules())}.{hint}")
    if version is not None and version not in versions:
        raise NotFound(
            f"The code here has no version {version} of workflow {name!r}, only "
            f"{', '.join(map(str, versions))}."
        )
    found = workflows[name, version or versions[-1]]
    assert isinstance(found, Workflow)
    return found


def find_run(run_id: str) -> Snapshot:
    async def find() -> Snapshot:
        store = Store.shared()
        try:
            return await store.reads.watch(AsyncRun(run_id).id)
        except NotFound as error:
            recent = [run.id for run in await list_runs(store, RunQuery(), _RUNS_TO_COMPARE)]
            raise NotFound(f"{error}{suggestion(run_id, recent, or_all=False)}") from None

    return blocking(find())


def check_has_had_runs(workflow: str | None) -> None:
    """A misspelt filter must not pass for one that matches nothing."""

    async def names() -> list[str]:
        return await Store.shared().reads.workflows()

    if workflow is not None and workflow not in (known := blocking(names())):
        raise NotFound(f"Redis has seen no run of {workflow!r}.{suggestion(workflow, known)}")
