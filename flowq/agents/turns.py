"""Tells an agent node what has become of an earlier turn of its session."""

from contextlib import suppress
from typing import Any

from flowq.client.async_run import AsyncRun
from flowq.engine.context import WorkflowContext
from flowq.errors import NotFound
from flowq.views.events import WorkflowRunState


async def was_dropped(turn_id: str | None, ctx: WorkflowContext[Any, Any]) -> bool:
    if turn_id not in (None, ctx.turn_id):
        with suppress(NotFound):  # A fork inherits the node's state, but has other turns.
            status = await AsyncRun(ctx.run_id).turn(turn_id).status()
            return status in (WorkflowRunState.CANCELLED, WorkflowRunState.FAILED)
    return False
