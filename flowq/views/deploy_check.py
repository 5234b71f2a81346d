"""Whether a stored run could go on under other code. No handler or condition is run."""

from collections.abc import Iterator
from typing import Any

from flowq.errors import UnreadableValue
from flowq.graph.edges import FanInEdgeGroup
from flowq.graph.graph import Graph
from flowq.graph.nodes import Node
from flowq.store import Store
from flowq.store.records import Step
from flowq.values import codec
from flowq.values.types import describe, matcher


async def misfits(store: Store, run_id: str, graph: Graph) -> set[str]:
    """The reasons are the same for runs that are stranded alike, so none quotes a value."""
    steps, found = await store.runs.open_steps(run_id), set()
    for step in steps:
        if why := _misplaced(graph, step):
            found.add(why)
        elif (payloads := await store.runs.payloads(run_id, step.values)) is not None:
            try:
                found.update(_unhandled(graph, step, [*map(codec.decode, payloads)]))
            except UnreadableValue as error:
                found.add(str(error))
    for payload in await store.runs.state(run_id):
        try:
            codec.decode(payload)
        except UnreadableValue as error:
            found.add(str(error))

    origins = {step.executor_id for step in steps if step.place != "join"}
    if await store.runs.input_type(run_id):
        origins.add(graph.start_node.id)
    planned, ahead = await store.runs.planned_joins(run_id), _reachable(graph, origins)
    for group in graph.groups:
        if isinstance(group, FanInEdgeGroup) and group.id not in planned:
            if ahead.intersection(group.sources):
                found.add(f"The join into {group.targets[0]!r} is new, or has other sources.")
    return found


def _misplaced(graph: Graph, step: Step) -> str | None:
    node = graph.nodes.get(step.executor_id)
    if node is None:
        return f"The executor {step.executor_id!r} is gone."
    if step.group_id:
        is_there = step.group_id in node.outlets
        return None if is_there else f"The edges that {node.id!r} sent a message along are gone."
    if (step.role == "item") != (node.map is not None):
        return f"{node.id!r} has become a mapper, or is one no longer."
    return None


def _unhandled(graph: Graph, step: Step, values: list[Any]) -> Iterator[str]:
    if not step.group_id and not _has_handler(graph.nodes[step.executor_id], step, values):
        kinds = " and ".join(dict.fromkeys(describe(type(value)) for value in values))
        yield f"{step.executor_id!r} has no handler for the {kinds} that it is to get."


def _has_handler(node: Node, step: Step, values: list[Any]) -> bool:
    if step.place == "request":
        return any(matcher(handler.takes[0])(values[0]) for handler in node.response_handlers)
    if step.role in ("collector", "failure"):  # their message is not made until they run
        return True
    return node.handler_for((values,) if step.role == "join" else tuple(values)) is not None


def _reachable(graph: Graph, origins: set[str]) -> set[str]:
    edges = [edge for group in graph.groups for edge in group.edges]
    reached = set(origins)
    while more := {target for source, target in edges if source in reached} - reached:
        reached |= more
    return reached
