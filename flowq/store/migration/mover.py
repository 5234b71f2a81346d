"""Moves one frozen run: its log, its steps, its maps' results, and then all the rest."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from flowq.errors import RunDamaged
from flowq.store.batching import MOST_COST
from flowq.store.link import Link
from flowq.store.migration import translation
from flowq.store.migration.claim import Claim
from flowq.store.migration.source import Source
from flowq.store.migration.translation import Move
from flowq.store.packing import PAGE_BYTES, Item, Record, item, pack, unpack

_COSTS = {"step": 16, "event": 6}
_CHILD_COST, _VALUE_COST = 60, 6
_UNREADABLE = (AttributeError, LookupError, RunDamaged, TypeError, ValueError)


class _RunSkipped(Exception):
    """The scripts have found the run damaged, and have gone on to the next."""


async def move_run(link: Link, claim: Claim, run: str) -> None:
    try:
        await _Mover(link, claim, run).move()
    except _RunSkipped:
        return
    except _UNREADABLE as error:
        # If another converter has taken the records away, this finds that the claim is lost.
        await claim.move({"damage": f"its records of format 1 ({error})"}, MOST_COST)


class _Mover:
    def __init__(self, link: Link, claim: Claim, run: str) -> None:
        self._claim = claim
        self._run = run
        self._source = Source(link, run)
        self._users: Counter[int] = Counter()
        """For each large value, how many of the records that are left refer to it."""
        self._large: dict[int, Item] = {}
        self._begin_page()

    def _begin_page(self) -> None:
        self._page: dict[str, Any] = {"moves": [], "uploads": [], "used": [], "events": 0}
        self._cost, self._bytes = 16, 0

    async def _flush(self, **more: bool) -> None:
        if self._page["used"] or self._page["moves"] or more.get("is_last"):
            await self._claim.move(self._page | more, min(self._cost, MOST_COST))
            self._begin_page()
            if self._claim.run != self._run and not more.get("is_last"):
                raise _RunSkipped

    async def _add(self, move: Move | None, used: Sequence[bytes], is_gather: bool = False) -> None:
        self._page["used"] += used
        self._cost += len(used)
        if move:
            packed = pack(move)
            self._page["moves"].append(move)
            self._page["uploads"] += [it for it in packed.values.values() if it.chunks]
            self._page["events"] += move["kind"] == "event"
            self._cost += _COSTS.get(move["kind"], 3) + _VALUE_COST * len(packed.values)
            self._cost += _CHILD_COST * (move["kind"] == "step" and "child" in move["step"])
            self._cost += packed.size // 512
            self._bytes += len(packed.data) + sum(map(len, packed.values.values()))
        if self._cost > MOST_COST // 2 or self._bytes > PAGE_BYTES:
            await self._flush(is_gather=is_gather)

    async def move(self) -> None:
        await self._move_log()
        await self._move_steps()
        await self._move_results()
        while fields := await self._source.some(is_gather=False):
            for name, text in fields:
                await self._add(translation.field(name, text), [name])
            await self._flush()
        await self._flush(is_last=True)

    async def _move_log(self) -> None:
        while entries := await self._source.entries():
            # Outputs and large entries are in the run's hash, and the log names their field.
            apart = self._source.named([entry for entry in entries if entry[0] < 128])
            for entry in entries:
                if entry[0] < 128:
                    await self._add(translation.event(await anext(apart)), [entry])
                else:
                    await self._add(translation.event(entry), [])
            await self._flush()

    async def _move_steps(self) -> None:
        steps, attributes = await self._source.steps_and_attributes()
        held = [*attributes.values(), *(value for step in steps for value in step[b"values"])]
        self._users.update(value for value in held if isinstance(value, int))
        for step in translation.in_order(steps):
            values, used = await self._values(step[b"values"])
            move = translation.step(step, values, await self._unopened_items(step))
            await self._add(move, [b"s:%d" % step[b"n"], *used])
        for name, value in attributes.items():
            values, used = await self._values([value])
            await self._add({"kind": "value", "field": name, "value": values[0]}, [name, *used])
        await self._flush()

    async def _values(self, old: Iterable[bytes | int]) -> tuple[list[Item], list[bytes]]:
        """The values, and the old fields that nothing needs any longer. A large one is a number."""
        numbers = [value for value in old if isinstance(value, int)]
        unread = [*{*numbers} - self._large.keys()]
        payloads = [it async for it in self._source.named([b"b:%d" % n for n in unread])]
        self._large.update(zip(unread, map(item, payloads), strict=True))
        values = [self._large[value] if isinstance(value, int) else value for value in old]
        self._users.subtract(numbers)
        finished = {n for n in numbers if not self._users[n]}
        for n in finished:
            del self._large[n]
        return values, [b"b:%d" % n for n in finished]

    async def _unopened_items(self, step: Record) -> list[bytes]:
        items: list[bytes] = []
        if old := step.get(b"map"):
            page, wanted = old[b"page"], old[b"count"] - old[b"issued"] + old[b"offset"]
            while len(items) < wanted:
                [(_, text)] = await self._source.some(True, [b"%d/%d" % (step[b"n"], page)])
                items += unpack(text)
                page += 1
            del items[: old[b"offset"]]
        return items

    async def _move_results(self) -> None:
        while fields := await self._source.some(is_gather=True):
            for name, text in fields:
                is_result = b":" in name  # The others are pages of items, which have been moved.
                await self._add(translation.result(name, text) if is_result else None, [name], True)
            await self._flush(is_gather=True)
