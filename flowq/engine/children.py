"""A `WorkflowExecutor`'s step runs twice: to start its child, and to pass on what came of it."""

from typing import Any

from flowq.client.submission import new_run
from flowq.errors import NotFound, RunCancelled, RunFailed
from flowq.graph.graph import Graph
from flowq.store import Store
from flowq.store.records import Ticket
from flowq.telemetry.origin import Origin, mint_child
from flowq.telemetry.spans import ExecutorSpan, RunTrace
from flowq.values import codec
from flowq.views.run_ids import child_run_id


def child_id(ticket: Ticket) -> str:
    return child_run_id(ticket.meta, ticket.step.n)


async def start(
    store: Store, ticket: Ticket, child: Graph, message: Any, span: ExecutorSpan | None
) -> None:
    parent = Origin(*ticket.meta.trace)
    under = span.id if span else RunTrace(parent, ticket.meta.run_id, ticket.invocation).parent_id
    origin = mint_child(child, parent, under)
    payload = codec.encode(message)
    _, run = new_run(child, child_id(ticket), payload, origin, record=ticket.is_recorded)
    await store.steps.spawn(ticket, run)


async def outputs(store: Store, ticket: Ticket) -> list[Any] | None:
    """None if someone has deleted or resumed the child since it ended."""
    run_id = child_id(ticket)
    try:
        report = await store.runs.watch(run_id)
    except NotFound:
        return None
    child = report.snapshot
    if not child.has_ended:
        return None
    if child.error:
        where = f"In {child.error.executor_id!r} of child run {run_id!r}"
        raise RunFailed(
            f"{where}: {child.error.message}", child.error.type, traceback=child.error.traceback
        )
    if child.stopped:
        raise RunCancelled(f"Child run {run_id!r} was cancelled.")
    entries = await store.runs.outputs(run_id, report, range(child.outputs))
    return [
        codec.decode(each.payload) for each in entries if each.type == "output" and each.payload
    ]
