"""What a client does with a run."""

import heapq
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from flowq.store.keys import escape, unescape
from flowq.store.link import Link
from flowq.store.records import Entry, Meta, Snapshot, Step
from flowq.store.refusals import accepted, refusal_error
from flowq.store.scripts import unpack
from flowq.store.writes import Start, Value

STATUSES = ("running", "paused", "idle", "completed", "failed", "cancelled")

# Asking Redis for its memory costs as much as starting a run, so a busy client asks now and then.
_MEMORY_CHECK_SECONDS = 0.05
_MEMORY_CHECK_BYTES = 32 * 1024
_PAGE = 500


class TurnRange(NamedTuple):
    """Where a session's turn lies among the run's events and outputs: from, and once ended, to."""

    events: Sequence[int] = ()
    outputs: Sequence[int] = ()

    @property
    def has_ended(self) -> bool:
        return len(self.events) == 2


class Report(NamedTuple):
    snapshot: Snapshot
    outputs: list[bytes] | None
    """All of them, if the run has halted and they are small."""
    turn: TurnRange

    @classmethod
    def of_new_run(cls, meta: Meta) -> "Report":
        return cls(Snapshot("running", None, 0, 0, 0, None, time.time(), meta), None, TurnRange())

    @classmethod
    def read(cls, fields: list[Any]) -> "Report":
        turn = fields[2] if len(fields) > 2 and fields[2] else {}
        return cls(
            Snapshot.read(fields[0]),
            None if fields[1] is False else fields[1],
            TurnRange(turn.get(b"events", ()), turn.get(b"outputs", ())),
        )


class Runs:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._memory_checked_at = 0.0
        self._bytes_since_check = 0

    def _key(self, stem: str, run_id: str) -> str:
        return self._link.keys(stem, escape(run_id))

    async def start(self, run_id: str, start: Start) -> Meta | None:
        """Returns the earlier run's meta, if this submission repeats one."""
        now = time.monotonic()
        self._bytes_since_check += len(start["payload"]) + 1024
        if (
            now - self._memory_checked_at > _MEMORY_CHECK_SECONDS
            or self._bytes_since_check > _MEMORY_CHECK_BYTES
        ):
            start["check_memory"] = True
            self._memory_checked_at, self._bytes_since_check = now, 0
        reply = await self._link.work.call("start", start)
        if reply is True:
            return None
        self._memory_checked_at = 0
        return Meta.read(accepted(reply, "submit", run_id))

    async def respond(self, run_id: str, request_id: str, payload: bytes, digest: bytes) -> None:
        answer = {"run": escape(run_id), "id": request_id, "payload": payload, "digest": digest}
        accepted(await self._link.work.call("respond", answer), "answer", run_id)

    async def send(self, run_id: str, turn_id: str, payload: bytes, digest: bytes) -> None:
        turn = {"run": escape(run_id), "id": turn_id, "payload": payload, "digest": digest}
        accepted(await self._link.work.call("send", turn), "send to", run_id)

    async def resume(self, run_id: str) -> None:
        accepted(await self._link.work.call("resume", {"run": escape(run_id)}), "resume", run_id)

    async def _upkeep(self, operation: str, run_id: str) -> None:
        accepted(
            await self._link.upkeep.call(operation, {"run": escape(run_id)}), operation, run_id
        )

    async def cancel(self, run_id: str) -> None:
        await self._upkeep("cancel", run_id)

    async def close(self, run_id: str) -> None:
        await self._upkeep("close", run_id)

    async def delete(self, run_id: str) -> None:
        await self._upkeep("delete", run_id)

    async def watch(
        self, run_id: str, *, inbox: str | None = None, turn_id: str | None = None
    ) -> Report:
        arguments = {"run": escape(run_id), "inbox": inbox, "turn": turn_id}
        return Report.read(accepted(await self._link.read.call("watch", arguments), "read", run_id))

    async def follow(
        self, run_id: str, after: int, inbox: str | None, most: int | None = None
    ) -> tuple[Snapshot, list[bytes]]:
        arguments = {"run": escape(run_id), "after": after, "inbox": inbox, "most": most}
        reply = accepted(await self._link.read.call("follow", arguments), "follow", run_id)
        return Snapshot.read(reply[0]), reply[1]

    async def outputs(self, run_id: str, report: Report, wanted: range) -> list[Entry]:
        """The run's outputs at those positions, from 0."""
        if report.outputs is not None:
            return [Entry.read(report.outputs[n]) for n in wanted]
        found = await self._link.fields(self._key("run", run_id), [f"o:{n + 1}" for n in wanted])
        if None in found:
            raise refusal_error("no_run", "", "read", run_id)
        return [Entry.read(entry) for entry in found]

    async def _event(self, run_id: str, position: int) -> Entry:
        _, entries = await self.follow(run_id, position - 1, None, most=1)
        if not entries:  # another run has taken the id
            raise refusal_error("no_run", "", "read", run_id)
        return Entry.read(entries[0])

    async def request(self, run_id: str, request_id: str) -> Entry:
        """The event that made a request, answered or not."""
        [record] = await self._link.fields(self._key("run", run_id), [f"q:{request_id}"])
        if record is None:
            await self.watch(run_id)  # an unknown run is the better explanation
            raise refusal_error("no_request", request_id, "answer", run_id)
        return await self._event(run_id, unpack(record)[b"event"])

    async def pending_requests(self, run_id: str) -> list[tuple[int, Entry]]:
        """The events that made them, and their positions in the log."""
        records = map(unpack, (await self._link.scan(self._key("run", run_id), "q:*")).values())
        positions = sorted(record[b"event"] for record in records if b"ref" in record)
        return [(position, await self._event(run_id, position)) for position in positions]

    async def open_steps(self, run_id: str) -> list[Step]:
        records = await self._link.scan(self._key("run", run_id), "s:*")
        return sorted((Step(unpack(record)) for record in records.values()), key=lambda s: s.n)

    async def parent(self, run_id: str) -> str | None:
        """The run whose `WorkflowExecutor` started this one."""
        [head] = await self._link.fields(self._key("run", run_id), ["head"])
        step = unpack(head).get(b"parent") if head else None
        return unescape(step.partition(b":")[0]) if step else None

    async def payloads(self, run_id: str, values: Sequence[Value]) -> list[bytes] | None:
        """None if the run has used them up since the values were read."""
        names = [f"b:{value}" for value in values if isinstance(value, int)]
        large = iter(await self._link.fields(self._key("run", run_id), names))
        found = [next(large) if isinstance(value, int) else value for value in values]
        return None if None in found else found

    async def state(self, run_id: str) -> list[bytes]:
        """The payloads of its shared state and its executors' attributes."""
        fields = await self._link.scan(self._key("run", run_id), "[vx]:*")
        values = [held if name[:1] == b"v" else unpack(held)[0] for name, held in fields.items()]
        return await self.payloads(run_id, values) or []

    async def _plan(self, run_id: str) -> dict[bytes, Any]:
        [plan] = await self._link.fields(self._key("run", run_id), ["plan"])
        return unpack(plan) if plan else {}

    async def input_type(self, run_id: str) -> bytes | None:
        """What a session's turns must be. None if there is no such session."""
        return (await self._plan(run_id)).get(b"takes")

    async def planned_joins(self, run_id: str) -> dict[str, tuple[str, list[str]]]:
        """The target and sources of each join, as they were when the run started."""
        joins = (await self._plan(run_id)).get(b"joins", {})
        return {
            group.decode(): (join[b"target"].decode(), [s.decode() for s in join[b"sources"]])
            for group, join in joins.items()
        }

    async def workflows(self) -> list[str]:
        names = await self._link.connection.call("SMEMBERS", self._link.keys("workflows"))
        return sorted(map(unescape, names))

    async def newest(self, workflow: str | None, statuses: Sequence[str], count: int) -> list[str]:
        """Run ids, newest first. Some may have expired since they were listed."""
        indexes = [
            self._link.keys("index", f"{status}:{escape(name)}")
            for name in (await self.workflows() if workflow is None else [workflow])
            for status in statuses
        ]
        found: dict[bytes, float] = {}
        for index in indexes:
            for first in range(0, count, _PAGE):
                last = min(first + _PAGE, count) - 1
                page = await self._link.connection.call(
                    "ZREVRANGE", index, first, last, "WITHSCORES"
                )
                found.update(zip(page[::2], map(float, page[1::2]), strict=True))
                if len(page) < 2 * _PAGE:
                    break
        return [unescape(run) for run in heapq.nlargest(count, found, key=found.__getitem__)]
