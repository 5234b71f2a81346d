"""A worker's place in the fleet: its loop, its intake and its heartbeat, from start to leaving."""

import asyncio
import logging
import math
import os
import secrets
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any

from celery import signals
from celery.worker import state

from flowq.graph.resources import close_resources
from flowq.store import Store
from flowq.store.fleet import QueueState
from flowq.store.records import Ticket
from flowq.store.writes import Commit
from flowq.telemetry import metrics
from flowq.threads import LoopThread, background, blocking
from flowq.worker.celery.handover import CallQueue, Handover
from flowq.worker.celery.runner import Runner, describe_step
from flowq.worker.celery.scopes import start_runtime
from flowq.worker.heartbeat import Heartbeat
from flowq.worker.intake import SUSPECT, TICKET, Intake
from flowq.worker.processes.prefork import Pace, PreforkPool

logger = logging.getLogger("flowq.worker")

_LEAVE_SECONDS = 3
_DRAIN_LOOK_SECONDS = 0.05


class StepWorker:
    def __init__(self, consumer: Any) -> None:
        self.id = f"{consumer.hostname}/{os.getpid()}.{secrets.token_hex(2)}"
        self._consumer = consumer
        # Under prefork this process only routes, and the children run the handlers.
        self._runs_handlers = not isinstance(consumer.pool, PreforkPool)
        self._thread = LoopThread("flowq-steps")
        self._soon = self._thread.loop.call_soon_threadsafe
        self._for_loop = CallQueue(self._wake_loop)
        self.handover = Handover(consumer, partial(self._for_loop.add, self._release))
        self._pace = Pace(consumer.pool, self.handover.outstanding)
        self._thread.wait(self._start_on_loop())
        blocking(self._start_heartbeat())

    async def _start_on_loop(self) -> None:
        app = self._consumer.app
        self.runtime, self._supervision = start_runtime(app.loader.catalog, is_shared=True)
        self._intake = Intake(self.runtime.store, self.id, self._deliver)
        self.runner = Runner(app, self._consumer.hostname, self._intake.step_ended)
        if not self._runs_handlers:
            self._intake.ahead = self._pace.ahead

    async def _start_heartbeat(self) -> None:
        uptime = self._consumer.controller.redis_info.get("uptime_in_seconds", math.inf)
        self._heartbeat = Heartbeat(
            self.runtime.side_store,
            self.id,
            list(self.runtime.catalog.workflows),
            redis_uptime=float(uptime),
            on_enlisted=lambda: self._soon(self._intake.nudge),
        )
        self._beating = asyncio.create_task(self._heartbeat.run())
        metrics.observe_queues(lambda: blocking(_read_queues()))

    def serve(self, queues: list[str]) -> None:
        self._beating.get_loop().call_soon_threadsafe(self._heartbeat.serve, queues)

    def resize(self, capacity: int) -> None:
        self._soon(self._intake.resize, capacity)

    def _wake_loop(self, then: Callable[[], None]) -> None:
        if not self._runs_handlers and (seconds := self._pace.linger()):
            self._soon(self._thread.loop.call_later, seconds, then)
        else:
            self._soon(then)

    def commit_for_child(self, ticket: Ticket, commit: Commit) -> None:
        """Celery's ack follows, and finds the lease ended."""
        self._for_loop.add(self.runtime.store.steps.send_commit, ticket, commit)

    def _release(self, *what: Any) -> None:
        self._pace.task_ended()
        self._intake.release(*what)

    def _deliver(
        self, token: bytes, message: dict[str, Any], ticket: Ticket | None, is_suspect: bool
    ) -> None:
        extra: dict[str, Any] = {SUSPECT: True} if is_suspect else {}
        if ticket:
            is_ours = self._runs_handlers or ticket.step.group_id
            if is_ours and not is_suspect and not self._is_watched(ticket):
                self.runner.start_step(ticket, message)
                return
            extra |= {TICKET: ticket, "argsrepr": describe_step(ticket), "kwargsrepr": "{}"}
        self.handover.calls.add(self.handover.deliver, token, message, extra)

    def _is_watched(self, ticket: Ticket) -> bool:
        """Whether anything wants what only Celery's consumer gives: events, or its signal."""
        events = self._consumer.event_dispatcher
        return bool(
            (events and "task" in (events.groups or ("task",)) and events.enabled)
            or signals.task_received.receivers
            or ticket.lease[0] in state.revoked
        )

    def stop_taking(self) -> None:
        """Safe in a signal handler."""
        self.handover.is_closed = True
        self._soon(self._intake.close)
        self._soon(self._consumer.hub.call_soon, lambda: None)  # wakes Celery's loop
        self.serve([])

    def drain(self) -> None:
        """Wait for the work in flight. Celery's loop has stopped, so its calls are made here."""
        if not self.runtime.settings.private:
            self.handover.calls.run()
            drained = asyncio.run_coroutine_threadsafe(self.runner.drain(), self._thread.loop)
            while not futures.wait([drained], _DRAIN_LOOK_SECONDS).done:
                self.handover.calls.run()
            self.handover.calls.run()
            self._soon(self._for_loop.run)
            with suppress(TimeoutError):
                self._on_loop(self._intake.flush)
        self.handover.calls.run()

    def hand_back(self) -> None:
        """Give up every lease now, so that other workers need not wait for them to run out."""
        blocking(self._hand_back())

    async def _hand_back(self) -> None:
        self._beating.cancel()
        try:
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self.runtime.side_store.fleet.tick()  # for the spans of runs just closed
                await self.runtime.side_store.fleet.leave(self.id)
        except TimeoutError:
            logger.warning("Redis is away. Any steps held here move on when their lease runs out.")

    def leave(self) -> None:
        self.stop_taking()
        self.drain()
        self.hand_back()
        self._supervision.cancel()
        with suppress(TimeoutError):
            self._on_loop(self._close_on_loop)
        background().loop.call_soon_threadsafe(self.runtime.side_store.close)
        self._thread.stop()
        metrics.observe_queues(list)

    def _on_loop(self, work: Any) -> None:
        """With a limit, as a handler may be blocking the loop."""
        asyncio.run_coroutine_threadsafe(work(), self._thread.loop).result(_LEAVE_SECONDS)

    async def _close_on_loop(self) -> None:
        self.runtime.is_closing = True
        handlers = [task for task in self.runtime.handling if task]
        for task in handlers:
            task.cancel()
        if handlers:
            await asyncio.wait(handlers, timeout=1)
        await close_resources()
        self.runtime.store.close()


async def _read_queues() -> list[QueueState]:
    """With the empty ones that workers serve, so that a gauge falls to 0 and does not vanish."""
    try:
        async with asyncio.timeout(1):
            survey = await Store.shared().fleet.survey()
    except TimeoutError:
        return []
    served = {(q, *flow) for w in survey.workers for q in w.queues for flow in w.workflows}
    return [*survey.queues, *(QueueState(*each, 0, None, 1) for each in served)]
