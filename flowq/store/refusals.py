"""Words the scripts' refusals as exceptions that name the run and the operation."""

from typing import Any

from flowq.errors import Conflict, FlowqError, NewerFormat, NotFound, Unavailable
from flowq.store.keys import FORMAT

_REFUSALS: dict[str, tuple[type[FlowqError], str]] = {
    "no_run": (NotFound, "there is no such run. It never existed, was deleted, or has expired."),
    "format": (
        NewerFormat,
        f"it is stored in format {{0}}, and this release reads format {FORMAT}. Upgrade flowq.",
    ),
    "id_taken": (
        Conflict,
        "that id belongs to a run with another input or workflow. Use a new id.",
    ),
    "crowded": (
        Unavailable,
        "Redis is above 80% of its maxmemory, and the rest is kept for live runs. Try again "
        "later, shorten FLOWQ_RETENTION_SECONDS or raise maxmemory.",
    ),
    "no_request": (NotFound, "it has no request {0!r}. pending_requests() lists those it has."),
    "answered": (Conflict, "request {0!r} already has a different answer, which stands."),
    "request_expired": (Conflict, "request {0!r} has expired and takes no answer."),
    "stopped": (Conflict, "its status is {0}. Call resume() first."),
    "not_stopped": (Conflict, "its status is {0}. Only a failed or cancelled run can be resumed."),
    "released": (Conflict, "it is a child run, and its parent has gone on without it."),
    "live": (Conflict, "it has not ended. Call cancel(), and wait for it to halt."),
    "turn_taken": (Conflict, "turn {0!r} was sent with another message. Use a new id."),
    "no_session": (Conflict, "it is not a session. Submit it with keep_open=True."),
    "closed": (Conflict, "the session is closed. Submit a new one."),
}


def refusal_in(reply: Any) -> tuple[str, str] | None:
    if isinstance(reply, dict):
        return reply[b"refused"].decode(), reply.get(b"detail", b"").decode()
    return None


def refusal_error(reason: str, detail: str, doing: str, run_id: str) -> FlowqError:
    kind, why = _REFUSALS[reason]
    return kind(f"Cannot {doing} run {run_id!r}: {why.format(detail)}")


def accepted(reply: Any, doing: str, run_id: str) -> Any:
    """Return a script's reply, or raise its refusal."""
    if refusal := refusal_in(reply):
        raise refusal_error(*refusal, doing, run_id)
    return reply
