"""Reads a step's values into its handler's arguments."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from flowq.errors import FlowqError, UnreadableValue
from flowq.graph.options import Failed
from flowq.store.records import Error, Ticket
from flowq.store.steps import Steps
from flowq.values import codec


class Inputs(NamedTuple):
    arguments: tuple[Any, ...]
    """The message, or a request and its response."""
    payloads: list[bytes]
    links: Sequence[str]


async def load(steps: Steps, ticket: Ticket) -> Inputs:
    step = ticket.step
    if step.role == "collector":
        return await _collected(steps, ticket)
    payloads = await steps.payloads(ticket, step.values)
    if step.role == "failure":
        error, role = step.cause
        failed = _failed(error, payloads, is_list=role == "join")
        if step.results:
            with suppress(FlowqError):  # unreadable, or the run was resumed and has used them
                failed = replace(failed, input=(await _collected(steps, ticket)).arguments[0])
        return Inputs((failed,), [codec.encode(failed)] if ticket.is_recorded else [], ())
    values = map(codec.decode, payloads)
    return Inputs((list(values),) if step.role == "join" else tuple(values), payloads, ticket.links)


async def _collected(steps: Steps, ticket: Ticket) -> Inputs:
    results = await steps.results(ticket)
    values = [
        _failed(error, [payload], is_list=False) if error else codec.decode(payload)
        for payload, _, error in results
    ]
    payloads = list(map(codec.encode, values)) if ticket.is_recorded else []
    links = [result.link for result in results if result.link]
    return Inputs((values,), payloads, links or ticket.links)


def _failed(error: Error, payloads: list[bytes], *, is_list: bool) -> Failed:
    try:
        values = list(map(codec.decode, payloads))
    except UnreadableValue:  # which may be the very reason that it failed
        values = []
    message = values if is_list else values[-1] if values else None
    return Failed(error.executor_id, error.type, error.message, message)
