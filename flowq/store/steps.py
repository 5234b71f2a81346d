"""What a worker does with a step that it has leased."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from flowq.errors import Conflict, FlowqError, StateConflict, WorkflowChanged
from flowq.store.link import Link
from flowq.store.records import Error, Ticket
from flowq.store.refusals import refusal_in
from flowq.store.scripts import packer, unpack
from flowq.store.writes import Commit, Start, Value


class LeaseLost(FlowqError):
    """The step has gone to another worker, so nothing that this attempt does counts."""

    def __init__(self, ticket: Ticket) -> None:
        ticket.settled = True
        super().__init__(f"This worker no longer holds step {ticket.lease[0]}.")


class WriteRaced(StateConflict):
    def __init__(self, key: str) -> None:
        super().__init__(
            f"Another step wrote shared state {key!r} after this one read it. For keys that "
            "parallel branches change, use ctx.update_state(key, fn).",
            "StateConflict",
        )
        self.key = key


class ItemResult(NamedTuple):
    payload: bytes
    """The result, or with an error the item itself."""
    link: str | None
    error: Error | None


class Steps:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._call = link.work.call
        self._reading: dict[tuple[str, tuple[int, ...]], asyncio.Task[list[bytes]]] = {}

    async def _end_lease(self, ticket: Ticket, operation: str, **arguments: Any) -> bool:
        held = await self._call(operation, {"lease": ticket.lease, **arguments})
        ticket.settled = True
        return bool(held)

    def send_commit(self, ticket: Ticket, commit: Commit) -> asyncio.Future[Any]:
        commit["lease"] = ticket.lease
        return self._call("commit", commit)

    async def commit(self, ticket: Ticket, commit: Commit) -> list[str] | None:
        """Returns the links of every batch, if this step's batch made its join fire."""
        reply = await self.send_commit(ticket, commit)
        if reply is False:
            raise LeaseLost(ticket)
        if reply is not True and (refusal := refusal_in(reply)):
            raise _commit_error(*refusal)
        ticket.settled = True
        return None if reply is True else [link.decode() for link in reply]

    async def fail(
        self,
        ticket: Ticket,
        error: Error,
        *,
        retry_in: float | None = None,
        blameless: bool = False,
        culprit: int | None = None,
    ) -> bool:
        return await self._end_lease(
            ticket,
            "fail",
            error=error[:3],
            retry_in=None if retry_in is None else retry_in * 1000,
            blameless=blameless,
            culprit=None if culprit is None else culprit + 1,
        )

    async def spawn(self, ticket: Ticket, start: Start) -> None:
        if not await self._end_lease(ticket, "spawn", start=start):
            raise LeaseLost(ticket)

    async def acquire(self, ticket: Ticket, limits: list[tuple[str, int, int, float]]) -> bool:
        """Each limit is a bucket, its concurrency, and its starts per so many milliseconds."""
        granted = await self._call("acquire", {"lease": ticket.lease, "limits": limits})
        ticket.settled = not granted
        return bool(granted)

    def emit(
        self, ticket: Ticket, kind: str, payload: bytes | None, detail: str | None = None
    ) -> asyncio.Future[Any]:
        event = {"lease": ticket.lease, "type": kind, "payload": payload, "detail": detail}
        return self._call("emit", event)

    async def remember(self, ticket: Ticket, key: str, payload: bytes) -> None:
        entry = packer().pack((key, payload))
        if not await self._call("remember", {"lease": ticket.lease, "entry": entry}):
            raise LeaseLost(ticket)

    async def _held(self, ticket: Ticket, stem: str, names: Sequence[str]) -> list[bytes]:
        """Read fields that exist for as long as the step is open."""
        found = await self._link.fields(self._link.keys(stem, ticket.run), names)
        if None in found:
            raise FlowqError(f"Part of step {ticket.lease[0]} is missing from Redis.")
        return found

    async def payloads(self, ticket: Ticket, values: Sequence[Value]) -> list[bytes]:
        if int not in map(type, values):
            return values  # type: ignore[return-value]
        stored = tuple(sorted({value for value in values if isinstance(value, int)}))
        # The targets of a fan-out arrive together, and one read serves them all.
        which = ticket.lease[0].rpartition(":")[0], stored
        if (reading := self._reading.get(which)) is None:
            names = [f"b:{n}" for n in stored]
            reading = self._reading[which] = asyncio.create_task(self._held(ticket, "run", names))
            reading.add_done_callback(lambda _: self._reading.pop(which))
        by_number = dict(zip(stored, await asyncio.shield(reading), strict=True))
        return [by_number[value] if isinstance(value, int) else value for value in values]

    async def journal(self, ticket: Ticket) -> dict[str, bytes]:
        step = ticket.step
        names = [f"j:{step.n}:{i + 1}" for i in range(step.journal_length)]
        entries = map(unpack, await self._held(ticket, "run", names))
        return {key.decode(): payload for key, payload in entries}

    async def results(self, ticket: Ticket) -> list[ItemResult]:
        """A collector's results, in item order."""
        collector, count = ticket.step.results or (0, 0)
        names = [f"{collector}:{i + 1}" for i in range(count)]
        return [
            ItemResult(
                payload, link.decode() if link else None, Error.read(error) if error else None
            )
            for payload, link, error in map(unpack, await self._held(ticket, "gather", names))
        ]

    async def shared_state(self, run: str, key: str) -> tuple[bytes | None, int]:
        """A key's payload and version."""
        names = (f"v:{key}", f"n:{key}")
        payload, version = await self._link.fields(self._link.keys("run", run), names)
        return payload, int(version or 0)

    async def cancelled_runs(self) -> set[str]:
        runs = await self._link.connection.call("SMEMBERS", self._link.keys("cancelling"))
        return {run.decode() for run in runs}


def _commit_error(reason: str, detail: str) -> FlowqError:
    if reason == "state_conflict":
        return WriteRaced(detail)
    if reason == "request_id_taken":
        return Conflict(
            f"This run has already made a request {detail!r}, and a repeat of that answer would "
            "pass for this one's. Give each request its own id, or leave the id out."
        )
    return WorkflowChanged(
        "This join was added after the run started. To change a graph under live runs, raise "
        "its version and serve both."
    )
