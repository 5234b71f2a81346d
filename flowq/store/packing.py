"""Packs arguments for the scripts, and sorts the values in them by size.

A small payload goes inline. A larger one is stored once under its hash: attached to the operation,
or if it is very large, uploaded first. `lua/model/values.lua` has the other side.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha1
from typing import Any, NamedTuple

import msgpack

from flowq.errors import RunDamaged
from flowq.store.schema import ATTACHED_BYTES, CHUNK_BYTES, INLINE_BYTES, KIB
from flowq.values import codec
from flowq.values.preview import preview

_MOST_UNBUNDLED = 64
PAGE_BYTES = 512 * KIB
"""About the most that one operation, or one page of a book, brings into Lua."""

Record = dict[bytes, Any]
"""A map as it comes from Lua, whose strings hold any bytes."""
Value = bytes | Record
"""A payload, or a reference to a stored one."""


class Large:
    """A payload that is stored by itself. Wherever it is packed, a reference takes its place."""

    __slots__ = ("chunks", "id", "is_attached", "payload", "reference", "size")

    def __init__(self, reference: dict[str, Any], payload: bytes | None = None) -> None:
        self.reference = reference
        self.id: str = reference["id"]
        self.size: int = reference["size"]
        self.payload = payload
        """None for a book, and for a value that Redis has already."""
        self.is_attached = payload is not None and self.size <= ATTACHED_BYTES
        self.chunks: Sequence[bytes | memoryview] = ()
        """What to upload."""
        if payload and not self.is_attached:
            whole = memoryview(payload)
            self.chunks = [whole[at : at + CHUNK_BYTES] for at in range(0, self.size, CHUNK_BYTES)]

    def __len__(self) -> int:
        return self.size


Item = bytes | Large
"""A value on its way to Redis."""


def item(payload: bytes, shown: str | None = None) -> Item:
    if len(payload) <= INLINE_BYTES:
        return payload
    reference = {"id": sha1(payload).hexdigest(), "size": len(payload), "preview": shown}
    return Large(reference, payload)


def encode(value: Any, name: str = "message") -> Item:
    payload = codec.encode(value, name)
    return payload if len(payload) <= INLINE_BYTES else item(payload, preview(value))


def payload_of(encoded: Item) -> bytes:
    """The bytes of an item that this process has made."""
    return encoded if isinstance(encoded, bytes) else encoded.payload or b""


def stored(value: Value) -> Item:
    """A value from Redis, to be passed on unread."""
    if isinstance(value, bytes):
        return value
    reference = {name.decode(): field for name, field in value.items()}
    return Large(reference | {"id": value[b"id"].decode()})


def book(pages: Sequence[bytes]) -> Item:
    """One value of several records, which a script can read one at a time."""
    if len(pages) == 1 and len(pages[0]) <= ATTACHED_BYTES:
        return item(pages[0])
    digest = sha1(b"book")
    for page in pages:
        digest.update(page)
    whole = Large({"id": digest.hexdigest(), "size": sum(map(len, pages)), "chunks": len(pages)})
    whole.chunks = pages
    return whole


class Packed(NamedTuple):
    data: bytes
    values: Mapping[str, Large]
    """Those that the data refers to."""

    @property
    def attachments(self) -> dict[str, bytes | None]:
        return {id: each.payload for id, each in self.values.items() if each.is_attached}

    @property
    def size(self) -> int:
        """How many bytes go through Lua."""
        return len(self.data) + sum(each.size for each in self.values.values() if each.is_attached)


class _Packer(threading.local):
    def __init__(self) -> None:
        self.found: dict[str, Large] = {}
        # Redis's msgpack knows no binary type, but its strings hold any bytes.
        self.pack = msgpack.Packer(
            use_bin_type=False, unicode_errors="backslashreplace", default=self._refer
        ).pack

    def _refer(self, value: Large) -> dict[str, Any]:
        if not isinstance(value, Large):
            raise TypeError(f"A {type(value).__name__} cannot be passed to Redis's scripts.")
        if value.id not in self.found or value.payload:
            self.found[value.id] = value
        return value.reference


_packer = _Packer()
_NO_VALUES: Mapping[str, Large] = {}


def pack(arguments: Any) -> Packed:
    packer = _packer
    try:
        return Packed(packer.pack(arguments), packer.found or _NO_VALUES)
    finally:
        if packer.found:
            packer.found = {}


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, raw=True, strict_map_key=False)
    except (ValueError, TypeError):
        raise RunDamaged(
            "Redis has something that flowq did not write in one of this run's records. "
            "delete() removes the run."
        ) from None


def page(fields: Mapping[str, Any], needs: dict[str, Large]) -> bytes:
    """A page of a book, which brings its own attachments. Its other values are added to `needs`."""
    packed = pack(fields)
    if not packed.values:
        return packed.data
    needs.update({id: each for id, each in packed.values.items() if not each.is_attached})
    return pack({**fields, "attachments": packed.attachments}).data


def size_in_lua(each: Item) -> int:
    return len(each) if isinstance(each, bytes) or each.is_attached else 64


def in_pages(items: Iterable[Item], most: int) -> Iterator[list[Item]]:
    some: list[Item] = []
    size = 0
    for each in items:
        some.append(each)
        size += size_in_lua(each)
        if len(some) == most or size > PAGE_BYTES // 16:
            yield some
            some, size = [], 0
    if some:
        yield some


def parcel(items: Sequence[Item], links: Sequence[str] = (), **more: Any) -> dict[str, Any]:
    """Several values as the fields of one record. Many go as one bundle, which Lua never opens."""
    if len(items) == 1 or (
        len(items) <= _MOST_UNBUNDLED and sum(map(size_in_lua, items)) <= PAGE_BYTES
    ):
        return {"values": items, "links": links or None, **more}
    inside = [
        each if isinstance(each, Large) and not each.is_attached else payload_of(each)
        for each in items
    ]
    bundle = pack({"values": inside, "links": links, **more})
    values = [item(bundle.data), *bundle.values.values()]
    return {"values": values, "links": links[:_MOST_UNBUNDLED] or None, "bundled": True}
