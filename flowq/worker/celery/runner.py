"""Runs steps on the worker's loop, each inside Celery's tracer."""

import asyncio
import contextvars
import logging
import os
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from celery.worker import control, state

from flowq.store.records import Ticket
from flowq.worker.greenlets import Greenlets
from flowq.worker.intake import TICKET

logger = logging.getLogger("flowq.worker")

_DRAIN_LOOK_SECONDS = 0.1


def describe_step(ticket: Ticket) -> str:
    """What Celery's logs and events show as a step's arguments."""
    return repr((ticket.meta.workflow, ticket.step.executor_id))


class Runner:
    def __init__(
        self,
        app: Any,
        hostname: str,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[[Ticket], None],
    ) -> None:
        self._tasks = {name: app.tasks[name] for name in ("flowq.execute", "flowq.dispatch")}
        self._hostname = hostname
        self._on_end = on_end
        self._loop = loop
        self.greenlets = Greenlets()
        self._jobs: dict[asyncio.Task[None], Ticket | None] = {}
        self._direct: dict[str, tuple[dict[str, Any], float]] = {}

    def launch(self, job: Callable[[], Coroutine[Any, Any, None]], ticket: Ticket | None) -> None:
        """Run something that the pool was given."""
        task = self._loop.create_task(job(), context=contextvars.Context())
        self._jobs[task] = ticket
        task.add_done_callback(self._jobs.pop)

    def start_step(self, ticket: Ticket, message: dict[str, Any]) -> None:
        """Go straight to the tracer, past the consumer's thread and its bookkeeping."""
        headers, properties = message["headers"], message["properties"]
        request = {
            **headers,
            "headers": headers,
            "hostname": self._hostname,
            "delivery_info": properties["delivery_info"],
            TICKET: ticket,
        }
        task = self._loop.create_task(
            self._run_step(ticket, request), context=contextvars.Context()
        )
        self._jobs[task] = ticket

    async def _run_step(self, ticket: Ticket, request: dict[str, Any]) -> None:
        name, task_id = request["task"], request["id"]
        self._direct[task_id] = request, time.time()
        state.total_count[name] += 1
        state.all_total_count[0] += 1
        try:
            await self.greenlets.run(partial(self._tasks[name].__trace__, task_id, (), {}, request))
        finally:
            self._direct.pop(task_id, None)
            del self._jobs[asyncio.current_task(self._loop)]  # type: ignore[arg-type]
            self._on_end(ticket)

    async def drain(self) -> None:
        """Wait for every job, except handlers that their steps have gone on without."""
        while busy := [
            job for job, ticket in self._jobs.items() if not (ticket and ticket.settled)
        ]:
            await asyncio.wait(busy, timeout=_DRAIN_LOOK_SECONDS)
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=_DRAIN_LOOK_SECONDS)

    def active(self) -> list[dict[str, Any]]:
        return [
            {
                "id": request["id"],
                "name": request["task"],
                "type": request["task"],
                "args": describe_step(request[TICKET]),
                "kwargs": {},
                "hostname": self._hostname,
                "time_start": began,
                "acknowledged": False,
                "delivery_info": request["delivery_info"],
                "worker_pid": os.getpid(),
            }
            for request, began in list(self._direct.values())
        ]


_celerys_active = control.active


@control.inspect_command(alias="dump_active")
def active(panel: Any, **options: Any) -> list[dict[str, Any]]:
    """List of tasks currently being executed."""
    step_worker = getattr(panel.app, "step_worker", None)
    return [
        *_celerys_active(panel, **options),
        *(step_worker.runner.active() if step_worker else ()),
    ]
