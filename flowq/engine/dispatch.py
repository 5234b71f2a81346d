"""A dispatch step: one edge group routing what one executor step sent into it."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from flowq.client.submission import step_for
from flowq.engine.problems import describe_error, log_failure
from flowq.engine.runtime import Runtime, changed, trace_of
from flowq.errors import TooManyIterations
from flowq.graph.edges import FanInEdgeGroup, MapEdgeGroup
from flowq.graph.graph import Graph
from flowq.graph.nodes import Outlet
from flowq.store.records import Error, Ticket
from flowq.store.steps import LeaseLost
from flowq.store.writes import Commit, NewStep, paginate
from flowq.telemetry import metrics, spans
from flowq.telemetry.spans import RunTrace
from flowq.values import codec


class Route(NamedTuple):
    """Where one message goes."""

    status: str
    targets: Sequence[str]
    message: Any = None


async def dispatch(runtime: Runtime, ticket: Ticket) -> None:
    await _Dispatch(runtime, ticket).run()


class _Dispatch:
    _graph: Graph
    _outlet: Outlet | None = None
    _routing: int | None = None
    """The index of the message in hand."""

    def __init__(self, runtime: Runtime, ticket: Ticket) -> None:
        self._runtime = runtime
        self._ticket = ticket
        self._source = ticket.step.executor_id
        self._began = self._ended = time.time_ns()

    async def run(self) -> None:
        steps, ticket = self._runtime.store.steps, self._ticket
        try:
            outlet = self._outlet = self._find_outlet()
            routes = await self._route(outlet)
            commit = self._commit(outlet, routes)
            self._ended = time.time_ns()
            joined = await steps.commit(ticket, commit)
        except LeaseLost:
            return
        except BaseException as error:
            if self._runtime.is_closing or isinstance(error, GeneratorExit):
                raise
            problem, self._ended = describe_error(error), time.time_ns()
            if await steps.fail(ticket, problem, culprit=self._routing):
                with trace.as_current() if (trace := trace_of(ticket)) else nullcontext():
                    log_failure(ticket, error, problem, None)
                self._report([Route(spans.EXCEPTION, ())] * len(ticket.step.values), None, problem)
        else:
            self._report(routes, joined, None)

    def _find_outlet(self) -> Outlet:
        self._graph = self._runtime.graph_of(self._ticket.meta)
        node = self._graph.nodes.get(self._source)
        outlet = node.outlets.get(self._ticket.step.group_id or "") if node else None
        if outlet is None:
            raise changed(f"The edges that {self._source!r} sent a message along are gone.")
        return outlet

    async def _route(self, outlet: Outlet) -> list[Route]:
        group, step = outlet.group, self._ticket.step
        notes = step.notes
        # The sender has checked the types, so most messages pass through unread.
        is_read = group.reads_messages or not all(fits for _, fits in notes)
        payloads = (
            await self._runtime.store.steps.payloads(self._ticket, step.values) if is_read else ()
        )
        routes = []
        for i, (target_id, fits) in enumerate(notes):
            self._routing = i
            if not (targets := outlet.addressed(target_id)):
                routes.append(Route(spans.TARGET_MISMATCH, [target_id or ""]))
                continue
            message = codec.decode(payloads[i]) if group.reads_messages or not fits else None
            if not fits and not (targets := outlet.takers(message, target_id)):
                routes.append(Route(spans.TYPE_MISMATCH, ()))
                continue
            if group.deciders:
                candidates = targets if target_id is None else outlet.takers(message, None)
                targets = [
                    t for t in await group.select(message, candidates) if target_id in (None, t)
                ]
            routes.append(
                Route(spans.DELIVERED if targets else spans.CONDITION_FALSE, targets, message)
            )
        return routes

    def _laps(self, source: str, target: str, laps: int) -> int:
        laps = self._graph.cycles.laps_after(source, target, laps)
        if laps > self._graph.max_iterations:
            raise TooManyIterations(
                f"A message went round the cycle through {source!r} -> {target!r} more than "
                f"{self._graph.max_iterations} times. Check the loop's exit condition, or raise "
                "max_iterations."
            )
        return laps

    def _successor(self, source: str, target: str, index: int, laps: int) -> NewStep:
        step = step_for(self._graph.nodes[target])
        step["sources"] = (source,)
        if links := self._ticket.links:
            step["links"] = [links[index]]
        if laps := self._laps(source, target, laps):
            step["laps"] = laps
        return step

    def _commit(self, outlet: Outlet, routes: list[Route]) -> Commit:
        group, step, links = outlet.group, self._ticket.step, self._ticket.links
        delivered = [i for i, route in enumerate(routes) if route.status == spans.DELIVERED]
        if not delivered:
            return {}
        if isinstance(group, MapEdgeGroup):
            return {"maps": [self._map(group, i, routes[i].message) for i in delivered]}
        if isinstance(group, FanInEdgeGroup):
            return {
                "payloads": step.values,
                "batch": {
                    "join": group.id,
                    "target": step_for(self._graph.nodes[group.targets[0]]),
                    "values": [i + 1 for i in delivered],
                    "links": [links[i] for i in delivered] if links else [],
                    "laps": self._laps(self._source, group.targets[0], step.laps),
                },
            }
        successors = []
        for i in delivered:
            for target in routes[i].targets:
                successor = self._successor(self._source, target, i, step.laps)
                successor["values"] = [i + 1]
                successors.append(successor)
        return {"payloads": step.values, "steps": successors}

    def _map(
        self, group: MapEdgeGroup, index: int, items: list[Any]
    ) -> tuple[NewStep, list[bytes]]:
        item = self._successor(self._source, group.mapper, index, self._ticket.step.laps)
        collector = self._successor(group.mapper, group.collector, index, item.get("laps", 0))
        collector["role"] = "collector"
        collector["map"] = {
            "count": len(items),
            "window": group.concurrency,
            "collect": group.collects_errors,
            "item": item,
        }
        return collector, list(paginate(map(codec.encode, items)))

    def _report(self, routes: list[Route], joined: list[str] | None, problem: Error | None) -> None:
        """A join's status is known only from the commit's reply, so all spans come afterwards."""
        meters, meta, links = metrics.current(), self._ticket.meta, self._ticket.links
        if self._outlet is None or not (meters or RunTrace.may_be_wanted()):
            return
        group = self._outlet.group
        trace = trace_of(self._ticket)
        last = max((i for i, r in enumerate(routes) if r.status == spans.DELIVERED), default=None)
        for i, (status, targets, message) in enumerate(routes):
            linked = links[i : i + 1]
            if status == spans.DELIVERED and isinstance(group, FanInEdgeGroup):
                if joined is None:
                    status = spans.BUFFERED
                elif i == last:
                    linked += [link for link in joined if link not in linked]
            if trace:
                trace.edge_group(
                    group,
                    self._source,
                    targets or group.targets,
                    status,
                    links=linked,
                    began=self._began,
                    ended=self._ended,
                    problem=problem,
                )
            if meters:
                meters.delivery(meta.workflow, group.kind, status)
                if status == spans.DELIVERED and isinstance(group, MapEdgeGroup):
                    meters.map_items(meta.workflow, group.mapper, len(message))
