"""Stores the items of growing lists once, as chains of segments.

A segment is a stored value with about a kilobyte of a list's items. It names the segment before it,
and its id is the hash of that name and its bytes. So a longer list's chain leads into that of the
shorter one, and whoever has a segment has all those before it.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from flowq.store.batching import Batcher
from flowq.store.packing import PAGE_BYTES, Chain, Record, Segment
from flowq.store.schema import MIB

_CACHE_BYTES = 32 * MIB
_MOST_AT_ONCE = 256


class Segments:
    def __init__(self, work: Batcher, read: Batcher) -> None:
        self._work = work
        self._read = read
        self._cache: OrderedDict[str, Segment] = OrderedDict()
        self._cached_bytes = 0

    async def upload(self, chain: Chain, run: str | None) -> Any:
        """Write the segments that Redis lacks. Returns the refusal, if it has no room."""
        segments = chain.segments
        # Asking about the last 1, 2, 4... finds a start from which at most twice too many are sent.
        lengths = [len(segments) + 1 - 2**power for power in range(len(segments).bit_length())]
        found = await self._read.call(
            "find_segment", {"ids": [segments[n - 1].id for n in lengths]}
        )
        for page in _in_pages(segments[lengths[found - 1] if found else 0 :]):
            request = {
                "previous": page[0].previous,
                "segments": [(segment.id, segment.data) for segment in page],
                "run": run,
                "bytes": sum(len(segment.data) for segment in page),
            }
            reply = await self._work.call("put_segments", request, 4 * len(page))
            if reply is False:  # The chain's last user has just let it go.
                return await self.upload(chain, run)
            if reply is not True:
                return reply
            for segment in page:
                self._remember(segment)
        return None

    async def join(self, remainder: bytes, chains: Sequence[Record]) -> bytes | None:
        """The payload that was cut into these, unless some of it has gone."""
        pieces, start = [], 0
        for chain in chains:
            if (items := await self._read_chain(chain[b"id"].decode())) is None:
                return None
            pieces += [remainder[start : chain[b"at"]], *items]
            start = chain[b"at"]
        return b"".join([*pieces, remainder[start:]])

    async def _read_chain(self, last: str) -> list[bytes] | None:
        pieces: list[bytes] = []
        fetched: dict[str, Segment] = {}
        id: str | None = last
        most = 4  # Usually the cache lacks only what one step has added.
        while id:
            if not (segment := self._cache.get(id) or fetched.get(id)):
                fetched, most = await self._fetch(id, most), min(8 * most, _MOST_AT_ONCE)
                if not (segment := fetched.get(id)):
                    return None
            self._remember(segment)
            pieces.append(segment.data)
            id = segment.previous
        return pieces[::-1]

    async def _fetch(self, id: str, most: int) -> dict[str, Segment]:
        reply = await self._read.call("segments", {"id": id, "most": most}, 3 * most)
        segments = (Segment(it[0].decode(), it[1].decode() or None, it[2]) for it in reply)
        return {segment.id: segment for segment in segments}

    def _remember(self, segment: Segment) -> None:
        if segment.id in self._cache:
            self._cache.move_to_end(segment.id)
            return
        self._cache[segment.id] = segment
        self._cached_bytes += len(segment.data)
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1].data)


def _in_pages(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    page: list[Segment] = []
    size = 0
    for segment in segments:
        page.append(segment)
        size += len(segment.data)
        if len(page) == _MOST_AT_ONCE or size > PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
