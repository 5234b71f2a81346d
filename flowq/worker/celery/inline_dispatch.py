"""Runs the task `flowq.dispatch` inside the task of the step that sent, with no queue between."""

from collections.abc import Callable, Sequence

from celery._state import _task_stack
from celery.worker import state

from flowq.store.records import Ticket
from flowq.worker.celery.messages import request_for

DISPATCH, ROUTING = "flowq.dispatch", "flowq_routing"


def count_dispatches(count: int) -> None:
    """For `inspect stats`, since Celery's consumer has not seen them."""
    state.total_count[DISPATCH] += count
    state.all_total_count[0] += count


def run_dispatch(
    ticket: Ticket, group_id: str, links: Sequence[str], route: Callable[[], None]
) -> None:
    sender, id = _task_stack.top, f"{ticket.id}/{group_id}"
    request = request_for(ticket, DISPATCH, id, links, sender.request.hostname)
    request[ROUTING], request["parent_id"] = route, ticket.id
    count_dispatches(1)
    sender.app.tasks[DISPATCH].__trace__(id, (), {}, request)
