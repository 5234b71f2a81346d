"""`flowq show`."""

import time
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import click

from flowq.cli import advice
from flowq.cli.exits import Exit
from flowq.cli.listing import run_json
from flowq.cli.lookup import find_run
from flowq.cli.script import trace_link
from flowq.cli.terminal import (
    Cell,
    clock,
    coloured,
    count,
    heading,
    iso,
    json_option,
    say,
    say_json,
    say_lines,
    shorten,
    table,
)
from flowq.cli.values import as_text, data_of
from flowq.client.search import ListedRun
from flowq.store import Store
from flowq.store.records import Snapshot
from flowq.threads import blocking
from flowq.values.types import describe
from flowq.views.events import WorkflowEvent
from flowq.views.explanation import Explanation, explanation_of
from flowq.views.listing import RunSummary
from flowq.views.log import events_of, history, pending_requests
from flowq.views.text import duration
from flowq.views.timeline import Row, Timeline

# Without --all, a run of any size is shown quickly and fits a screen or two.
_LAST_EVENTS = 20_000
_LAST_ROWS = 30
_LAST_OUTPUTS = 10
_LONGEST_VALUE = 500


@dataclass
class _Findings:
    run: ListedRun
    parent: str | None
    explanation: Explanation
    requests: list[WorkflowEvent]
    rows: list[Row]
    has_earlier_rows: bool
    has_unread_events: bool
    outputs: list[WorkflowEvent]
    earlier_outputs: int


async def _investigate(snapshot: Snapshot, in_full: bool) -> _Findings:
    store, run_id, timeline = Store.shared(), snapshot.meta.run_id, Timeline()
    explanation = await explanation_of(store, snapshot)
    unread = 0 if in_full else max(0, snapshot.events - _LAST_EVENTS)
    async for event in history(store, run_id, range(unread, snapshot.events), with_data=False):
        timeline.add(event)
    rows = timeline.rows()
    shown = rows if in_full else rows[-_LAST_ROWS:]
    wanted = range(snapshot.outputs)[0 if in_full else -_LAST_OUTPUTS :]
    outputs = await store.reads.outputs(snapshot, wanted)
    return _Findings(
        ListedRun(RunSummary(snapshot)),
        snapshot.parent,
        explanation,
        await pending_requests(store, snapshot),
        shown,
        bool(unread) or len(shown) < len(rows),
        bool(unread),
        await events_of(store, snapshot, [(0, entry) for entry in outputs]),
        wanted.start,
    )


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--all", "in_full", is_flag=True, help="Leave no step or output out, however many.")
@json_option
def show(run_id: str, in_full: bool, as_json: bool) -> Exit:
    """Say how a run stands, what it waits for, and what it has done.

    Exits with 1 if it has failed or was cancelled. It needs none of your code.
    """
    snapshot = find_run(run_id)
    found = blocking(_investigate(snapshot, in_full or as_json))
    if as_json:
        say_json(_as_json(found))
    else:
        _print(found, in_full)
        if snapshot.stopped:
            heading("To continue")
            say(advice.to_resume(found.parent or run_id))
    return Exit.BAD_NEWS if snapshot.stopped else Exit.OK


def _as_json(found: _Findings) -> dict[str, Any]:
    def outputs(kind: str) -> list[Any]:
        return [data_of(event) for event in found.outputs if event.type == kind]

    return run_json(found.run) | {
        "trace_url": trace_link(found.run.trace_id),
        "parent": found.parent,
        "explanation": str(found.explanation),
        "waits": [asdict(wait) for wait in found.explanation.waits],
        "requests": [
            {
                "id": request.request_id,
                "executor_id": request.executor_id,
                "data": data_of(request),
                "response_type": describe(request.response_type),
            }
            for request in found.requests
        ],
        "timeline": [
            asdict(row) | {"started": iso(row.started), "ended": row.ended and iso(row.ended)}
            for row in found.rows
        ],
        "outputs": outputs("output"),
        "intermediate_outputs": outputs("intermediate"),
    }


def _print(found: _Findings, in_full: bool) -> None:
    def value(event: WorkflowEvent) -> str:
        text = as_text(data_of(event))
        return text if in_full else shorten(text, _LONGEST_VALUE)

    run, submitted = found.run, found.run.submitted.astimezone()
    say("Run        ", run.id)
    say("Workflow   ", f"{run.workflow}, version {run.version}")
    say("Status     ", coloured(run.phase))
    ago = duration(time.time() - submitted.timestamp())
    say("Submitted  ", f"{submitted:%Y-%m-%d %H:%M:%S %Z}, {ago} ago")
    if found.parent:
        say("Child of   ", found.parent)
    say("Trace      ", trace_link(run.trace_id) or run.trace_id)
    if run.phase != "completed":
        say()
        say_lines(str(found.explanation))
    if found.rows:
        heading(
            "Timeline (the latest; --all has the rest)" if found.has_earlier_rows else "Timeline"
        )
        table(
            ["STARTED", "STEP", "TRY", "TOOK", "WORKER", "OUTCOME"],
            [_cells(row, submitted, found.has_unread_events) for row in found.rows],
        )
    if found.outputs:
        earlier = f" (--all has {found.earlier_outputs:,} before these)"
        heading("Outputs" + (earlier if found.earlier_outputs else ""))
        for output in found.outputs:
            note = " (intermediate)" if output.type == "intermediate" else ""
            say(f"{output.executor_id}{note}: {value(output)}")
    if run.error and run.error.traceback:
        heading("On the worker")
        say_lines(run.error.traceback)
    for request in found.requests if in_full else found.requests[:_LAST_OUTPUTS]:
        heading(f"{request.executor_id} asks")
        say(value(request))
        say(advice.to_answer(request))


def _cells(row: Row, submitted: datetime, may_lack_items: bool) -> list[Cell]:
    days = (datetime.fromtimestamp(row.started).date() - submitted.date()).days
    started = clock(row.started) + (f" +{days}d" if days else "")
    if row.executor_id is None:
        return [started, "(the run)", "", "", "", coloured(row.outcome)]
    items = f" ({'≥ ' if may_lack_items else ''}{count(row.items, 'item')})" if row.items else ""
    return [
        started,
        row.executor_id + items,
        str(row.attempt or ""),
        duration((row.ended or time.time()) - row.started),
        row.worker or "",
        (shorten(row.error, 120), "red") if row.error else coloured(row.outcome),
    ]
