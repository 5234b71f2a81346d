"""A worker's heartbeat and its share of the fleet's timers. Runs on the background loop."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from flowq.errors import FlowqError
from flowq.store import Store, keys
from flowq.store.inbox import Subscription

logger = logging.getLogger("flowq.worker")

_LONGEST_BEAT_SECONDS = 1
_SHORTEST_TICK_SECONDS = 0.002


class Heartbeat:
    def __init__(
        self,
        store: Store,
        worker: str,
        workflows: list[tuple[str, int]],
        *,
        task_lists: Callable[[str], list[str]],
        redis_uptime: float,
        on_enlisted: Callable[[], object],
    ) -> None:
        self._store = store
        self._worker = worker
        self._workflows = workflows
        self._task_lists = task_lists
        self._on_enlisted = on_enlisted
        self._lease = store.link.settings.lease_seconds
        self._interval = min(self._lease / 5, _LONGEST_BEAT_SECONDS)
        self._queues: list[str] = []
        self._has_news = True
        self._has_beaten = False
        # Healthy workers get one lease to come back after Redis has been away.
        self._may_reap_at = time.monotonic() + max(self._interval, self._lease - redis_uptime)
        self._beat_at = self._tick_at = 0.0
        self._alarm = asyncio.Event()

    def serve(self, queues: list[str]) -> None:
        self._queues, self._has_news, self._beat_at = queues, True, 0
        self._alarm.set()

    def _expect_timer(self, seconds: float) -> None:
        self._tick_at = min(self._tick_at, time.monotonic() + seconds)
        self._alarm.set()

    async def run(self) -> None:
        clock = Subscription(
            self._store.link,
            self._store.link.keys("clock"),
            on_message=lambda due_in: self._expect_timer(float(due_in) / 1000),
            on_gap=lambda: self._expect_timer(0),
        )
        try:
            while True:
                try:
                    await self._do_what_is_due()
                except FlowqError as error:
                    logger.error("The heartbeat failed: %s", error)
                self._alarm.clear()
                with suppress(TimeoutError):
                    pause = min(self._beat_at, self._tick_at) - time.monotonic()
                    async with asyncio.timeout(max(pause, _SHORTEST_TICK_SECONDS)):
                        await self._alarm.wait()
        finally:
            clock.close()

    async def _do_what_is_due(self) -> None:
        now = time.monotonic()
        if now >= self._beat_at:
            self._beat_at = now + self._interval
            await asyncio.gather(self._beat(), self._tick())
        elif now >= self._tick_at:
            await self._tick()

    async def _tick(self) -> None:
        self._tick_at = math.inf
        if (due_in := await self._store.fleet.tick()) is not None:
            self._expect_timer(due_in)

    async def _beat(self) -> None:
        has_news, self._has_news = self._has_news, False
        pulse = await self._store.fleet.beat(
            self._worker,
            may_reap=time.monotonic() >= self._may_reap_at,
            lists=self._lists() if has_news else None,
            queues=self._queues,
            workflows=self._workflows,
        )
        if self._has_beaten and not pulse.is_steady:
            self._may_reap_at = time.monotonic() + self._lease
        self._has_beaten = True
        if has_news:
            self._on_enlisted()
        if not pulse.is_known:
            self._has_news = True
        if self._has_news or pulse.has_more_to_do:
            self._beat_at = 0

    def _lists(self) -> list[str]:
        names, flows = self._store.link.keys, [keys.flow(*each) for each in self._workflows]
        lists = []
        for queue in self._queues:
            lists += self._task_lists(queue)
            lists += [name for flow in flows for name in names.step_lists(queue, flow)]
        return lists
