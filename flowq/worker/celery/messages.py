"""A step's Celery message, as its queue has it."""

import json
from collections.abc import Sequence
from typing import Any

from flowq.store.records import Ticket
from flowq.store.schema import STEP_MESSAGE
from flowq.worker.intake import TICKET


def envelope_of(ticket: Ticket) -> dict[str, Any]:
    step = ticket.step
    task, links = "dispatch" if step.group_id else "execute", ",".join(map(json.dumps, step.links))
    queue = step.fields[b"queue"].decode()
    envelope: dict[str, Any] = json.loads(
        STEP_MESSAGE % (ticket.id, step.n, task, ticket.run, links, step.n, queue)
    )
    return envelope


def request_for(
    ticket: Ticket, task: str, id: str, links: Sequence[str], hostname: str
) -> dict[str, Any]:
    """What Celery's consumer would make of the message, for the tracer."""
    headers = {
        "id": id,
        "flowq_step": ticket.step.n,
        "task": task,
        "root_id": ticket.run,
        "flowq_links": links,
    }
    return {
        **headers,
        "headers": headers,
        "hostname": hostname,
        "delivery_info": {"exchange": "", "routing_key": ticket.step.fields[b"queue"].decode()},
        TICKET: ticket,
    }
