"""Turns a workflow and its input into what the store needs to start a run."""

import weakref
from collections import defaultdict
from typing import Any, NamedTuple

from flowq import settings
from flowq.errors import InvalidInput
from flowq.graph import catalog
from flowq.graph.edges import FanInEdgeGroup, MapEdgeGroup
from flowq.graph.graph import Graph
from flowq.graph.nodes import Node
from flowq.store import keys
from flowq.store.records import Meta
from flowq.store.writes import (
    NewStep,
    Plan,
    Start,
    executor_site,
    group_site,
    pack_plan,
    queue_name,
)
from flowq.telemetry.origin import Origin
from flowq.values import codec
from flowq.values.types import describe, describe_value, dump_type
from flowq.views.run_ids import nonce_of


def step_for(node: Node) -> NewStep:
    return {"site": executor_site(node.id), "queue": queue_name(node.policy.queue)}


def wrong_input(message: Any, declared: Any, taker: str) -> InvalidInput:
    return InvalidInput(
        f"The input is {describe_value(message)}, but {taker} takes {describe(declared)}."
    )


class _Prepared(NamedTuple):
    flow: str
    plan: bytes
    session_plan: bytes
    reachable: bool
    descendants: list[str]


_prepared: weakref.WeakKeyDictionary[Graph, _Prepared] = weakref.WeakKeyDictionary()


def _feeds(graph: Graph) -> dict[str, list[str]]:
    """For each site, the sites that send to it."""
    feeds = defaultdict(list)
    for group in graph.groups:
        for source in group.sources:
            feeds[group_site(group.id, source)].append(executor_site(source))
            for target in group.targets:
                feeds[executor_site(target)].append(group_site(group.id, source))
        if isinstance(group, MapEdgeGroup):
            feeds[executor_site(group.collector)].append(executor_site(group.mapper))
    return dict(feeds)


def _prepare(graph: Graph) -> _Prepared:
    joins = [group for group in graph.groups if isinstance(group, FanInEdgeGroup)]
    plan: Plan = {
        "joins": {
            join.id: {
                "target": join.targets[0],
                "sources": join.sources,
                "sites": [group_site(join.id, source) for source in join.sources],
                "reachable": join.reachable,
            }
            for join in joins
        }
    }
    if reachable := any(join.reachable for join in joins):
        plan["feeds"] = _feeds(graph)
    if graph.on_failure:
        plan["on_failure"] = step_for(graph.on_failure)
    for_sessions: Plan = {
        "start": step_for(graph.start_node),
        "takes": dump_type(graph.start_node.accepts),
    }
    _prepared[graph] = _Prepared(
        keys.flow(graph.name, graph.version),
        pack_plan(plan),
        pack_plan(plan | for_sessions),
        reachable,
        sorted({member.name for member in graph.family()} - {graph.name}),
    )
    return _prepared[graph]


def new_run(
    graph: Graph,
    run_id: str,
    payload: bytes,
    origin: Origin,
    *,
    streaming: bool = False,
    record: bool = False,
    delay: float = 0,
    idle_timeout: float | None = None,
) -> tuple[Meta, Start]:
    """With an `idle_timeout`, the run is a session."""
    prepared, fleet = _prepared.get(graph) or _prepare(graph), settings.current()
    if fleet.private:
        catalog.pinned[graph.instance] = graph
    else:
        catalog.check_unrivalled(graph)
    instance = graph.instance if fleet.private else ""
    meta = Meta(
        run_id, graph.name, graph.version, instance, streaming, prepared.descendants, origin
    )
    start: Start = {
        "id": keys.escape(run_id),
        "flow": prepared.flow,
        "nonce": nonce_of(origin),
        "meta": meta.pack(),
        "plan": prepared.plan,
        "digest": codec.digest(payload),
        "retention": (graph.retention or fleet.retention_seconds) * 1000,
        "step": step_for(graph.start_node),
        "payload": payload,
    }
    if prepared.reachable:
        start["reachable"] = True
    if record:
        start["record"] = True
    if delay:
        start["step"]["delay"] = delay * 1000
    if idle_timeout:
        start["idle_timeout"], start["plan"] = idle_timeout * 1000, prepared.session_plan
    return meta, start
