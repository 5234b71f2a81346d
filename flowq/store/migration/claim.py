"""One converter's right to go on with one family."""

import secrets
from typing import Any

from flowq.store.batching import MOST_COST
from flowq.store.keys import unescape
from flowq.store.link import Link
from flowq.store.packing import pack
from flowq.store.refusals import accepted

_CLAIM_COST = 100


class ClaimLost(Exception):
    """Another converter has taken over, or Redis has lost this one's last writes."""


class Claim:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._fields: dict[str, Any] = {
            "owner": secrets.token_hex(8),
            "lease": link.settings.lease_seconds * 1000,
        }
        self.run: str | None = None
        """The run to move next, as keys spell it."""

    async def take(self, run: str, is_cautious: bool) -> bytes | None:
        """Returns why there is nothing to do now, if there is nothing."""
        request = {"run": run, "is_cautious": is_cautious, **self._fields}
        reply = await self._link.work.call("claim_old", request, _CLAIM_COST)
        return self._note(accepted(reply, "convert", unescape(run)))

    async def move(self, page: dict[str, Any], cost: int) -> None:
        arguments = pack({"claim": self._fields, **page})
        # With a run named, uploads do not count as new submissions, which a full Redis refuses.
        reply = await self._link.write_packed("move_old", arguments, cost=cost, run=self.run)
        self._note(accepted(reply, "convert a run"))

    async def thaw(self) -> None:
        outcome, cost = None, _CLAIM_COST
        while not outcome:
            reply = await self._link.work.call("thaw_old", {"claim": self._fields}, cost)
            outcome, cost = self._note(accepted(reply, "convert a run")), MOST_COST

    def _note(self, reply: Any) -> bytes | None:
        if reply is False:
            raise ClaimLost
        if isinstance(reply, bytes):
            return reply
        self._fields |= {"root": reply[b"root"], "serial": reply[b"serial"]}
        self.run = reply[b"run"].decode() if b"run" in reply else None
        return None
