"""What concerns the whole fleet: taking messages, heartbeats, timers and health."""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgpack

from flowq.store.connection import CommandFailed, Refused
from flowq.store.link import Link
from flowq.store.scripts import Trailer

_SILENT_MS = 4000

Outcome = Literal["done", "crashed", "returned", "unreadable"]


class Pulse(NamedTuple):
    is_known: bool
    is_steady: bool
    has_more_to_do: bool


@dataclass(frozen=True)
class QueueState:
    queue: str
    workflow: str | None
    """None for ordinary Celery tasks."""
    version: int | None
    depth: int
    oldest_seconds: float | None
    workers: int
    """How many live workers serve it."""


@dataclass(frozen=True)
class WorkerState:
    id: str
    alive: bool
    """It has been heard from lately. A silent one keeps its steps until its lease runs out."""
    holds: int
    queues: list[str]
    workflows: list[tuple[str, int]]


@dataclass(frozen=True)
class Survey:
    time: float
    queues: list[QueueState]
    """Those that hold messages."""
    workers: list[WorkerState]


class Fleet:
    def __init__(self, link: Link) -> None:
        self._link = link

    def take(
        self, worker: str, *, capacity: int, batch: int, serial: int, then: Callable[[Any], None]
    ) -> Trailer:
        return (
            "take",
            {"worker": worker, "capacity": capacity, "batch": batch, "serial": serial},
            then,
        )

    def reconcile(self, worker: str, held: Iterable[bytes], then: Callable[[Any], None]) -> Trailer:
        return "reconcile", {"worker": worker, "held": dict.fromkeys(held, True)}, then

    def release(self, worker: str, token: bytes, outcome: Outcome) -> asyncio.Future[Any]:
        return self._link.work.call(
            "release", {"worker": worker, "token": token, "outcome": outcome}
        )

    async def post(self, list_name: str, message: str) -> None:
        await self._link.work.call("post", {"list": list_name, "message": message})

    async def beat(
        self,
        worker: str,
        *,
        may_reap: bool,
        lists: list[str] | None,
        queues: list[str],
        workflows: list[tuple[str, int]],
    ) -> Pulse:
        """Pass `lists` when Redis does not know them."""
        beat: dict[str, Any] = {
            "worker": worker,
            "lease": self._link.settings.lease_seconds * 1000,
            "may_reap": may_reap,
        }
        if lists is not None:
            beat.update(lists=lists, about=msgpack.packb((queues, workflows, beat["lease"])))
        return Pulse(*await self._link.upkeep.call("beat", beat))

    async def tick(self) -> float | None:
        """Returns the seconds until the next timer."""
        due_in = await self._link.upkeep.call("tick", {})
        return None if due_in is False else due_in / 1000

    async def leave(self, worker: str) -> None:
        while not await self._link.upkeep.call("leave", {"worker": worker}):
            pass

    async def survey(self) -> Survey:
        now, lists, workers = await self._link.read.call("survey", {})
        queues: dict[tuple[str, str | None, int | None], QueueState] = {}
        for name, depth, since, servers in lists:
            which = self._link.keys.parse_list(name.decode())
            age = (now - since) / 1000 if since else None
            if twin := queues.get(which):
                depth, age = depth + twin.depth, max(age or 0, twin.oldest_seconds or 0) or None
            if depth:
                queues[which] = QueueState(*which, depth, age, servers)
        roster = []
        for name, deadline, holds, about in workers:
            served, workflows, lease = msgpack.unpackb(about) if about else ([], [], 0)
            alive = now < deadline - max(lease - _SILENT_MS, 0)
            flows = [(workflow, version) for workflow, version in workflows]
            roster.append(WorkerState(name.decode(), alive, holds, served, flows))
        return Survey(now / 1000, [queues[which] for which in sorted(queues, key=str)], roster)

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
        return {found[i].decode(): found[i + 1].decode() for i in range(0, len(found), 2)}


def unfit(info: dict[str, str]) -> str | None:
    """Why runs would not be safe on this Redis, as far as it tells."""
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys"):
        return (
            f"its maxmemory-policy is {policy}, which deletes live runs when memory is short. "
            "Set `maxmemory-policy noeviction`."
        )
    if info.get("cluster_enabled") == "1" or "sentinel" in (
        info.get("redis_mode"),
        info.get("server_mode"),
    ):
        return "flowq supports neither Redis Cluster nor Sentinel. Give the address of one primary."
    version = info.get("redis_version", "7")
    if int(version.partition(".")[0]) < 7:
        return f"it is version {version}, and flowq needs Redis 7.0 or later, or Valkey."
    return None
