"""Takes messages from Redis under a lease, and sees each lease ended.

A take rides at the end of the script call that carries the commits, so in a busy worker one round
trip closes many steps and brings their successors.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

from flowq.errors import FlowqError
from flowq.store import Store
from flowq.store.fleet import Outcome
from flowq.store.inbox import Subscription
from flowq.store.records import Ticket
from flowq.store.scripts import Trailer

logger = logging.getLogger("flowq.worker")

# What a lease adds to a task's request.
TICKET, SUSPECT = "flowq_ticket", "flowq_suspect"

_BATCH = 64
# How long messages left for a waiting worker stay theirs, in case it does not come.
_SHARE_SECONDS = 0.02

Deliver = Callable[[bytes, dict[str, Any], Ticket | None, bool], None]


class Intake:
    """Lives on the worker's loop. `deliver` gets a token, a message, its ticket if it is a step,
    and whether it is suspected of crashing its process."""

    def __init__(self, store: Store, worker: str, deliver: Deliver) -> None:
        self._store = store
        self._worker = worker
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._capacity = 0
        self._held: set[bytes] = set()
        self._releasing: set[asyncio.Future[Any]] = set()
        self._serial = 0
        self._reconciled_at = 1
        self._second_look: asyncio.TimerHandle | None = None
        self._is_closed = False
        self.ahead: Callable[[], int] = int
        """How many more than its capacity the worker may hold just now."""
        store.link.work.trailers = self._trailers
        self.nudge = store.link.work.nudge
        channel = store.link.keys("inbox", worker)
        self._wake_ups = Subscription(store.link, channel, lambda _: self.nudge(), self.nudge)

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self.nudge()

    def close(self) -> None:
        """Take nothing more."""
        self._is_closed = True
        self._wake_ups.close()

    def _trailers(self) -> list[Trailer]:
        if self._is_closed or not self._capacity:
            return []
        fleet, trailers = self._store.fleet, []
        if self._has_reconnected():
            self._reconciled_at = self._store.link.connection.connections
            trailers.append(fleet.reconcile(self._worker, self._held, lambda _: None))
        self._serial += 1
        take = fleet.take(
            self._worker,
            capacity=self._capacity + self.ahead(),
            batch=_BATCH,
            serial=self._serial,
            then=self._taken,
        )
        return [*trailers, take]

    def _has_reconnected(self) -> bool:
        return self._store.link.connection.connections > self._reconciled_at

    def _taken(self, reply: Any) -> None:
        if isinstance(reply, FlowqError):
            if not self._is_closed:
                logger.error("Could not take messages: %s", reply)
            return
        tickets, more = reply
        for taken in tickets:
            self._accept(taken)
        if self._second_look:
            self._second_look.cancel()
            self._second_look = None
        if more == b"now" or self._has_reconnected():
            self.nudge()
        elif more:
            self._second_look = self._loop.call_later(_SHARE_SECONDS, self.nudge)

    def _accept(self, taken: list[Any]) -> None:
        token, text, is_suspect, *step = taken
        self._held.add(token)
        if self._is_closed:
            self.release(token, "returned")
            return
        try:
            message = json.loads(text.decode())
            ticket = Ticket(taken, self._worker, message["headers"]) if step else None
        except (ValueError, TypeError, KeyError, RecursionError):
            self.release(token, "unreadable")
        else:
            self._deliver(token, message, ticket, is_suspect)

    def step_ended(self, ticket: Ticket) -> None:
        if ticket.settled:
            self._held.discard(ticket.lease[2])
        else:
            self.release(ticket.lease[2], "crashed")

    def release(
        self, token: bytes, outcome: Outcome, on_set_aside: Callable[[], None] = lambda: None
    ) -> None:
        def released(call: asyncio.Future[Any]) -> None:
            self._held.discard(token)
            self._releasing.discard(call)
            if error := call.exception():
                if not self._is_closed:
                    logger.error("Could not release a message: %s", error)
            elif call.result():
                on_set_aside()

        call = self._store.fleet.release(self._worker, token, outcome)
        self._releasing.add(call)
        call.add_done_callback(released)

    async def flush(self) -> None:
        if self._releasing:
            await asyncio.wait(self._releasing)
