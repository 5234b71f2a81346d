"""Holds back what a handler sends, yields and asks, until its step commits."""

import secrets
import time
from types import CoroutineType
from typing import Any

from flowq.client.submission import step_for
from flowq.errors import InvalidInput, check_seconds
from flowq.graph.edges import MapEdgeGroup
from flowq.graph.graph import Graph
from flowq.graph.nodes import Node, OutputKind
from flowq.graph.options import DEFAULT_QUEUE, check_name
from flowq.store.records import Ticket
from flowq.store.writes import Commit, NewRequest, NewStep, group_site
from flowq.telemetry.spans import ExecutorSpan
from flowq.values import codec
from flowq.values.types import describe, describe_value, dump_type, element_type, matcher, may_match
from flowq.views.events import recording

MOST_DELIVERIES = 10_000
_SMALL_BYTES = 32 * 1024
NO_DEFAULT: Any = object()


def _check_awaited(value: object) -> None:
    if type(value) is CoroutineType:
        value.close()
        raise InvalidInput(f"The call to {value.__qualname__}() is missing its `await`.")


class Outbox:
    def __init__(self, graph: Graph, node: Node, ticket: Ticket, span: ExecutorSpan | None) -> None:
        self._graph = graph
        self._node = node
        self._ticket = ticket
        self._span = span
        self._payloads: list[bytes] = []
        self._dispatches: dict[tuple[str, float], NewStep] = {}
        self._deliveries = 0
        self._events: list[tuple[str, bytes | None]] = []
        self._result: tuple[bytes, str | None] | None = None
        self._produced: list[bytes] = []
        self.requests: list[NewRequest] = []

    def send(self, message: Any, target_id: str | None = None, delay: float = 0) -> None:
        began = time.time_ns() if self._span else 0
        node = self._node
        _check_awaited(message)
        if delay != 0:
            check_seconds("A send's delay", delay)
        if node.map:
            self._check_result(node.map, message, target_id, delay)
        fits = self._check_takers(message, target_id)
        payload = codec.encode(message)
        link = self._span.send(message, target_id, began) if self._span else None
        self._produced.append(payload)
        if node.map:
            self._result = payload, link
        if not fits:
            return
        self._payloads.append(payload)
        for group_id, all_take_it in fits.items():
            # All that one step sends into one edge group travels together.
            step = self._dispatches.get((group_id, delay)) or self._new_dispatch(group_id, delay)
            step["values"].append(len(self._payloads))
            step["notes"].append((target_id or False, all_take_it))
            if link:
                step["links"].append(link)

    def _new_dispatch(self, group_id: str, delay: float) -> NewStep:
        step: NewStep = {
            "site": group_site(group_id, self._node.id),
            "queue": DEFAULT_QUEUE,
            "values": [],
            "notes": [],
            "links": [],
            "laps": self._ticket.step.laps,
        }
        if delay:
            step["delay"] = delay * 1000
        self._dispatches[group_id, delay] = step
        return step

    def _check_takers(self, message: Any, target_id: str | None) -> dict[str, bool]:
        """For each edge group, whether all that the message is addressed to can take it."""
        fits, deliveries = {}, 0
        for group_id, outlet in self._node.outlets.items():
            takers = len(outlet.takers(message, target_id))
            fits[group_id] = takers == len(outlet.addressed(target_id))
            deliveries += min(takers, outlet.group.most_targets)
            if takers and isinstance(outlet.group, MapEdgeGroup):
                self._check_map_size(len(message))
        if fits and not deliveries:
            raise self._nobody_takes(message, target_id)
        self._count(deliveries)
        return fits

    def _count(self, deliveries: int) -> None:
        if self._deliveries + deliveries > MOST_DELIVERIES:
            raise InvalidInput(
                f"{self._node.id!r} makes more than {MOST_DELIVERIES:,} deliveries or requests in "
                "one step. Send one list into add_map_edges instead."
            )
        self._deliveries += deliveries

    def _check_map_size(self, items: int) -> None:
        if items > MapEdgeGroup.MOST_ITEMS:
            raise InvalidInput(
                f"{self._node.id!r} sent {items:,} items into a map, and the limit is "
                f"{MapEdgeGroup.MOST_ITEMS:,}. Make each item a batch."
            )

    def _nobody_takes(self, message: Any, target_id: str | None) -> InvalidInput:
        carried = {
            target: declared
            for outlet in self._node.outlets.values()
            for target, declared in outlet.carried.items()
        }
        if target_id is not None and target_id not in carried:
            return InvalidInput(
                f"{self._node.id!r} sent to target_id={target_id!r}, but its edges lead only to "
                f"{list(carried)!r:.300}."
            )
        needs = [
            f"{target!r} needs {describe(declared)}"
            for target, declared in carried.items()
            if target_id in (None, target)
        ]
        return InvalidInput(
            f"{self._node.id!r} sent {describe_value(message)}, which no target takes: "
            f"{', '.join(needs[:10])}. Send another type, or add a handler for this one."
        )

    def _check_result(
        self, group: MapEdgeGroup, result: Any, target_id: str | None, delay: float
    ) -> None:
        mapper, wanted = self._node.id, element_type(self._graph.nodes[group.collector].accepts)
        if self._result:
            raise InvalidInput(
                f"The mapper {mapper!r} sent twice, but must send or return exactly one result per "
                "item. Send a list to give several."
            )
        if delay or target_id not in (None, group.collector):
            raise InvalidInput(f"The mapper {mapper!r} cannot delay its result or address it.")
        if not matcher(wanted)(result):
            raise InvalidInput(
                f"The mapper {mapper!r} sent {describe_value(result)}, but {group.collector!r} "
                f"takes a list of {describe(wanted)}."
            )

    def output(self, value: Any, kind: OutputKind | None) -> None:
        """With no kind, the workflow does not show this executor's outputs."""
        _check_awaited(value)
        payload = codec.encode(value, "output")
        self._produced.append(payload)
        if kind:
            self._events.append((kind, payload))
        if self._span:
            self._span.result(value)

    def pass_on(self, value: Any) -> None:
        """What a handler returned, or a child run put out."""
        node = self._node
        if node.outlets or node.map:
            self.send(value)
            if node.returns_as:
                self._events.append((node.returns_as, self._produced[-1]))
        else:
            self.output(value, node.returns_as)

    def request(
        self,
        data: Any,
        response_type: Any,
        request_id: str | None,
        timeout: float | None,
        default: Any,
    ) -> str:
        request_id = secrets.token_hex(8) if request_id is None else request_id
        self._check_request(data, response_type, check_name("A request's id", request_id))
        if timeout is not None:
            check_seconds("A request's timeout", timeout, zero=False)
        if default is not NO_DEFAULT and (timeout is None or not matcher(response_type)(default)):
            raise InvalidInput(
                f"The default of request {request_id!r} is {describe_value(default)}. A default "
                f"needs a timeout=, and must be {describe(response_type)} like any answer."
            )
        step = step_for(self._node)
        step["laps"] = self._ticket.step.laps
        request: NewRequest = {
            "id": request_id,
            "step": step,
            "payload": codec.encode(data, "request_data"),
            "response_type": dump_type(response_type),
            "timeout": timeout and timeout * 1000,
            "default": None if default is NO_DEFAULT else codec.encode(default, "default"),
        }
        self._count(1)
        self.requests.append(request)
        return request_id

    def _check_request(self, data: Any, response_type: Any, request_id: str) -> None:
        node = self._node
        if node.map or node is self._graph.on_failure:
            raise InvalidInput(
                f"{node.id!r} cannot wait for an answer, as a mapper or an on_failure executor. "
                "To ask about each item of a map, make the mapper a WorkflowExecutor."
            )
        codec.check_type(response_type)
        if not any(
            handler.tests[0](data) and may_match(response_type, handler.takes[1])
            for handler in node.response_handlers
        ):
            raise InvalidInput(
                f"{node.id!r} has no @response_handler for a request of {describe_value(data)} "
                f"answered with {describe(response_type)}. Add one to its Executor subclass."
            )
        if any(request["id"] == request_id for request in self.requests):
            raise InvalidInput(f"{node.id!r} made request {request_id!r} twice. Use two ids.")

    def is_simple(self) -> bool:
        """Small, with nothing that Redis could refuse, and no span that waits for its answer."""
        return not (self.requests or self._span) and sum(map(len, self._produced)) < _SMALL_BYTES

    def seal(self) -> Commit:
        if self._node.map and not self._result:
            raise InvalidInput(
                f"The mapper {self._node.id!r} sent nothing, but must send or return exactly one "
                "result per item. For None, call ctx.send_message(None)."
            )
        produced = recording(self._produced, as_list=True) if self._ticket.is_recorded else None
        commit: Commit = {"events": [*self._events, ("executor_completed", produced)]}
        if self._dispatches:
            commit["payloads"], commit["steps"] = self._payloads, list(self._dispatches.values())
        if self.requests:
            commit["requests"] = self.requests
        if self._result:
            commit["result"] = self._result
        if self._span:
            self._span.stop()
        return commit
