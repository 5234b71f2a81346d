"""Reads how far a run has come, for a drawing."""

from collections import Counter
from contextlib import suppress

from flowq.errors import NotFound
from flowq.graph.graph import Graph, WorkflowExecutor
from flowq.store import Store
from flowq.store.records import Snapshot
from flowq.views.drawing.sketch import Look, Progress
from flowq.views.explanation import Kind, half_filled_joins, waits_of
from flowq.views.log import history
from flowq.views.steps import finished_steps

# Of several at one executor, the last here is shown.
_MARKS: dict[Kind, tuple[Look, str]] = {
    "turn": ("waiting", "has a turn waiting"),
    "lane": ("waiting", "has a message waiting"),
    "map": ("waiting", "waits for the map"),
    "queued": ("waiting", "queued"),
    "timer": ("waiting", "delayed"),
    "limit": ("waiting", "waits for a limit"),
    "child": ("waiting", "waits for its child"),
    "retry": ("waiting", "waits to retry"),
    "person": ("waiting", "waits for a person"),
    "signal": ("waiting", "waits for a signal"),
    "task": ("waiting", "waits for its task"),
    "key": ("waiting", "waits for its key"),
    "resume": ("waiting", "waits for resume"),
    "no_worker": ("waiting", "has no worker"),
    "running": ("running", "running"),
}


async def progress_of(store: Store, graph: Graph, snapshot: Snapshot) -> Progress:
    """A node that has run several children shows the latest, or one that it still waits for."""
    progress, run_id = Progress(), snapshot.meta.run_id
    commits: Counter[str] = Counter()
    latest_child: dict[str, str] = {}
    async for event in history(store, run_id, range(snapshot.events), with_data=False):
        if event.executor_id and event.step_id and event.type == "executor_invoked":
            progress.edges |= {(source, event.executor_id) for source in event.source_executor_ids}
            progress.marks[event.executor_id] = _MARKS["running"]
        elif event.executor_id and event.type == "executor_failed":
            progress.marks[event.executor_id] = "failed", "failed"
        elif event.executor_id and event.type in ("executor_completed", "step_inherited"):
            commits[event.executor_id] += 1
    for executor_id, times in commits.items():
        progress.marks[executor_id] = "done", "done" if times == 1 else f"done {times:,} times"

    steps = await store.reads.open_steps(run_id)
    for step in steps:
        if step.place == "join":
            continue
        if step.place != "map" or step.progress[0]:
            progress.edges |= {(source, step.executor_id) for source in step.sources}
        if step.child:
            latest_child[step.executor_id] = step.child
    joins = await half_filled_joins(store, run_id, steps)
    progress.joins = {group: missing for group, (_, missing) in joins.items()}
    waits = await waits_of(store, snapshot, steps)
    for kind, mark in _MARKS.items():
        progress.marks |= {w.executor_id: mark for w in waits if w.kind == kind and w.executor_id}
    if (error := snapshot.error) and error.executor_id:
        progress.marks[error.executor_id] = "failed", f"failed: {error.type}"

    for node in graph.nodes.values():
        if isinstance(node.executor, WorkflowExecutor):
            child_id = latest_child.get(node.id)
            if child_id is None and commits[node.id]:
                finished, _ = await finished_steps(store, snapshot, executor=node.id)
                child_id = finished[-1].child_run_id
            with suppress(NotFound):
                if child_id:
                    child = await store.reads.watch(child_id)
                    progress.children[node.id] = await progress_of(
                        store, node.executor.workflow, child
                    )
    return progress
