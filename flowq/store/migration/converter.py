"""Decides when runs are converted: by workers as they find them, and by clients on demand."""

import asyncio
import contextvars
import logging
import time
from typing import Any

from flowq.errors import FlowqError, Unavailable
from flowq.store.batching import MOST_COST
from flowq.store.connection import CLIENT_PATIENCE_SECONDS
from flowq.store.keys import escape
from flowq.store.link import Link
from flowq.store.migration.claim import Claim, ClaimLost
from flowq.store.migration.mover import move_run
from flowq.store.refusals import Refusal, accepted, refusal_in
from flowq.store.schema import CONVERTING_FORMAT, OLD_FORMAT

logger = logging.getLogger("flowq.store")

_LOOK_AGAIN_SECONDS = 0.05
_AT_ONCE = 32
_REFUSALS = (Refusal("format", OLD_FORMAT), Refusal("format", CONVERTING_FORMAT))


def is_old(reply: Any) -> bool:
    """Whether an operation was refused because its run has yet to be converted."""
    return type(reply) is dict and refusal_in(reply) in _REFUSALS


class Migration:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._working: asyncio.Task[None] | None = None
        self._is_cautious = False

    async def convert(self, run_id: str) -> None:
        """Convert a run that a client has met, or wait while another process does."""
        deadline = time.monotonic() + CLIENT_PATIENCE_SECONDS
        # A caller's timeout must not leave the family frozen until the claim lapses.
        while (outcome := await asyncio.shield(self._convert(escape(run_id)))) != b"done":
            if outcome == b"held" and time.monotonic() > deadline:
                raise Unavailable(
                    f"Run {run_id!r} is at work on a worker of flowq 0.1, and this release can "
                    "open it only between its steps. Try again later, or stop the old workers."
                )
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def convert_asking(self) -> None:
        """Convert the runs that have open requests, since format 1 kept no list of those."""
        runs: list[bytes] = []
        after = 0
        while after is not None:
            reply = await self._link.read.call("find_asking_old", {"after": after}, MOST_COST // 2)
            page = accepted(reply, "look for old runs")
            runs, after = runs + page[b"runs"], page.get(b"after")
        for first in range(0, len(runs), _AT_ONCE):
            some = runs[first : first + _AT_ONCE]
            await asyncio.gather(*(self._convert(run.decode()) for run in some))

    async def look(self, worker: str, *, may_reap: bool) -> None:
        """A worker calls this with each heartbeat. It converts what it finds in the background."""
        self._is_cautious = not may_reap
        if self._working is None or self._working.done():
            if found := await self._find(worker):
                work = self._work(worker, found)
                self._working = asyncio.create_task(work, context=contextvars.Context())

    def close(self) -> None:
        if self._working:
            self._working.cancel()

    async def _find(self, worker: str) -> Any:
        request = {"worker": worker, "is_cautious": self._is_cautious}
        return accepted(await self._link.work.call("find_old", request), "look for old runs")

    async def _work(self, worker: str, found: Any) -> None:
        try:
            while found:
                runs = dict.fromkeys(run.decode() for run in found[b"runs"])
                outcomes = await asyncio.gather(*map(self._convert, runs))
                if b"done" not in outcomes and not found.get(b"has_more"):
                    return
                found = await self._find(worker)
        except FlowqError as error:
            logger.error("The conversion of old runs was interrupted, and will go on: %s", error)

    async def _convert(self, run: str) -> bytes:
        """Returns done, held by an old worker, or busy with another converter."""
        claim = Claim(self._link)
        if outcome := await claim.take(run, self._is_cautious):
            return outcome
        try:
            while claim.run:
                await move_run(self._link, claim, claim.run)
            await claim.thaw()
        except ClaimLost:
            return b"busy"
        return b"done"
