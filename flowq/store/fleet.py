"""What concerns the whole fleet: taking messages, heartbeats, timers and health."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import msgpack

from flowq.store.batching import MOST_COST, Trailer
from flowq.store.connection import CommandFailed
from flowq.store.keys import escape, flow, parse_flow, unescape
from flowq.store.link import Link
from flowq.store.packing import Record, unpack
from flowq.store.records import seconds
from flowq.store.refusals import Refused, accepted

_SILENT_MS = 4000
_SHAPES_AT_ONCE = 100

Outcome = Literal["done", "crashed", "returned", "unreadable"]


class Pulse(NamedTuple):
    is_known: bool
    is_steady: bool
    has_more_to_do: bool


class Shape(NamedTuple):
    """One form of a workflow's graph."""

    workflow: str
    version: int
    id: str
    about: bytes
    """Its description, for those who lack the code."""
    rank: int | None = None
    """A higher one was first registered later."""


@dataclass(frozen=True)
class QueueState:
    queue: str
    workflow: str | None
    """None for ordinary Celery tasks."""
    version: int | None
    depth: int
    oldest_seconds: float | None
    workers: int
    """How many live workers can take these messages."""
    shape: str | None = None
    """The oldest shape that these steps may run on."""


@dataclass(frozen=True)
class WorkerState:
    id: str
    alive: bool
    """It has been heard from lately. A silent one keeps its steps until its lease runs out."""
    holds: int
    queues: list[str]
    workflows: list[tuple[str, int]]
    shapes: list[str] = field(default_factory=list)
    """Its shape of each of those."""


@dataclass(frozen=True)
class Survey:
    time: float
    """On the fleet's clock, like the times of open steps."""
    queues: list[QueueState]
    """Those that hold messages."""
    workers: list[WorkerState]
    damaged: list[str] = field(default_factory=list)
    """Some of the runs that cannot be read."""
    lost_replica: Literal["awaited", "done_without"] | None = None
    """For a fleet that has had a replica, and has none now."""


class Fleet:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def check_scripts(self) -> None:
        """Raises if this server, or this user, cannot run flowq's scripts."""
        await self._call("census", workflows=[])

    async def _call(self, operation: str, cost: int = 8, **arguments: Any) -> Any:
        return accepted(await self._link.work.call(operation, arguments, cost), operation)

    def take(self, then: Callable[[Any], None], **take: Any) -> Trailer:
        """`lua/ops/take.lua` has the arguments and the reply."""
        return "take", take, then

    def reconcile(self, worker: str, held: Iterable[bytes], then: Callable[[Any], None]) -> Trailer:
        return "reconcile", {"worker": worker, "held": dict.fromkeys(held, True)}, then

    def release(self, worker: str, token: bytes, outcome: Outcome) -> asyncio.Future[Any]:
        return self._link.work.call(
            "release", {"worker": worker, "token": token, "outcome": outcome}
        )

    async def post(self, list_name: str, step: int, message: str) -> None:
        """`step` is the list's place among its queue's priorities, from 0."""
        task = {"list": list_name, "step": step, "message": message}
        accepted(await self._link.work.call("post", task, is_durable=True), "send a task")

    async def register(self, shapes: Sequence[Shape]) -> None:
        for first in range(0, len(shapes), _SHAPES_AT_ONCE):
            some = [
                {"flow": flow(it.workflow, it.version), "shape": it.id, "about": it.about}
                for it in shapes[first : first + _SHAPES_AT_ONCE]
            ]
            await self._call("register", MOST_COST, shapes=some)

    async def shapes(self, workflow: str, version: int) -> list[Shape]:
        """Those that workers have registered, oldest first."""
        found = await self._link.scan(self._link.keys("shapes", flow(workflow, version)))
        records = {id.decode(): unpack(record) for id, record in found.items()}
        known = [
            Shape(workflow, version, id, record[b"about"], record[b"rank"])
            for id, record in records.items()
            if b"rank" in record
        ]
        return sorted(known, key=lambda shape: shape.rank or 0)

    async def is_released(self, workflow: str, version: int, shape: str) -> bool:
        name = self._link.keys("shapes", flow(workflow, version))
        [record] = await self._link.fields(name, [shape])
        return record is not None and b"released" in unpack(record)

    async def release_shape(self, workflow: str, version: int, shape: str) -> None:
        await self._call("release_shape", flow=flow(workflow, version), shape=shape)

    async def beat(
        self,
        worker: str,
        *,
        may_reap: bool,
        lists: Mapping[str, int],
        serves: tuple[Collection[str], Sequence[Shape]] | None,
    ) -> Pulse:
        """Pass `serves`, its queues and its shapes, when Redis does not know them.

        `lists` has the lists of its ordinary tasks, each with its place among kombu's priorities.
        """
        lease = self._link.settings.lease_seconds * 1000
        told = None
        if serves:
            queues, shapes = serves
            flows = {flow(it.workflow, it.version): it.id for it in shapes}
            told = {
                "queues": [*map(escape, queues), *(f"!{name}" for name in lists)],
                "flows": flows,
                "about": msgpack.packb({"queues": list(queues), "flows": flows, "lease": lease}),
            }
        listed = [{"name": name, "step": step} for name, step in lists.items()]
        reply = await self._call(
            "beat", worker=worker, lease=lease, may_reap=may_reap, lists=listed, serves=told
        )
        return Pulse(*(bool(reply.get(name)) for name in (b"is_known", b"is_steady", b"has_more")))

    async def renew(self, worker: str) -> None:
        await self._call("renew", worker=worker, lease=self._link.settings.lease_seconds * 1000)

    async def tick(self, worker: str) -> float | None:
        """Returns the seconds until this worker should tick again, if before its next beat."""
        due_in = await self._call("tick", worker=worker)
        return None if due_in is False else due_in / 1000

    async def sweep(self) -> bool:
        """Returns whether there is more to do."""
        return bool(await self._call("sweep"))

    async def leave(self, worker: str) -> None:
        while not await self._call("leave", worker=worker):
            pass

    async def survey(self) -> Survey:
        reply = accepted(await self._link.read.call("survey", {}, MOST_COST), "survey the fleet")
        now = reply[b"now"] / 1000
        names = [worker[b"id"].decode() for worker in reply[b"workers"]]
        roster = await self._link.fields(self._link.keys("roster"), names)
        workers = [_worker(now, *each) for each in zip(reply[b"workers"], roster, strict=True)]
        damaged = sorted(map(unescape, reply[b"damaged"]))
        survey = Survey(now, self._queues(now, reply[b"groups"]), workers, damaged)
        if word := reply.get(b"unreplicated"):
            is_awaited = self._link.replication.is_expected(word)
            return replace(survey, lost_replica="awaited" if is_awaited else "done_without")
        return survey

    def _queues(self, now: float, groups: list[Record]) -> list[QueueState]:
        """A queue's groups, one for each priority, count as one."""
        found: dict[tuple[str, str | None, int | None, str | None], QueueState] = {}
        for group in groups:
            label, since = group[b"label"].decode(), seconds(group, b"since")
            queue, workflow, version, shape = which = self._parse_label(label)
            depth, age = group[b"depth"], since and now - since
            if twin := found.get(which):
                depth, age = depth + twin.depth, max(age or 0, twin.oldest_seconds or 0) or None
            found[which] = QueueState(
                queue, workflow, version, depth, age, group[b"workers"], shape
            )
        return [found[which] for which in sorted(found, key=str)]

    def _parse_label(self, label: str) -> tuple[str, str | None, int | None, str | None]:
        if label.startswith("!"):
            name = label[1:].removeprefix(self._link.keys.celery)
            return name.partition("\x06")[0], None, None, None
        queue, served, shape = label.split(":")
        return unescape(queue), *parse_flow(served), shape

    async def server_info(self) -> dict[str, str]:
        """Redis's INFO, or nothing where this user may not ask. Not for a worker's store, which
        would wait for permission."""
        await self._link.connection.call("PING")
        try:
            text = await self._link.connection.call("INFO")
        except (CommandFailed, Refused):
            return {}
        return dict(re.findall(r"^(\w+):(.*?)\r?$", text.decode(), re.MULTILINE))

    async def persistence(self) -> dict[str, str]:
        """Redis's `appendfsync` and `save`, or nothing where CONFIG is not allowed."""
        try:
            found = await self._link.connection.call("CONFIG", "GET", "appendfsync", "save")
        except (CommandFailed, Refused):
            return {}
        return {name.decode(): value.decode() for name, value in found.items()}


def _worker(now: float, worker: Record, roster: bytes | None) -> WorkerState:
    about: Any = msgpack.unpackb(roster) if roster else {"queues": [], "flows": {}, "lease": 0}
    is_alive = now * 1000 < worker[b"deadline"] - max(about["lease"] - _SILENT_MS, 0)
    flows = [*map(parse_flow, about["flows"])]
    shapes = [*about["flows"].values()]
    return WorkerState(
        worker[b"id"].decode(), is_alive, worker[b"holds"], about["queues"], flows, shapes
    )


def unfit(info: dict[str, str]) -> str | None:
    """Why runs would not be safe on this Redis, as far as it tells."""
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        return (
            f"its maxmemory-policy is {policy}, which deletes live runs when memory is short. "
            "Set `maxmemory-policy noeviction`."
        )
    if info.get("cluster_enabled") == "1":
        return "flowq does not support Redis Cluster. Use one primary, with Sentinel if need be."
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        return "it is a Sentinel. Write sentinel://host:26379/0?master_name=mymaster."
    version = info.get("redis_version", "7")
    if int(version.partition(".")[0]) < 7:
        return f"it is version {version}, and flowq needs Redis 7.0 or later, or Valkey."
    return None
