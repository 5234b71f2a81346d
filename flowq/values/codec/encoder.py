"""Values to bytes.

msgpack alone would write a bytearray as bytes, and fill memory before any limit applied. So a
value is first checked and lowered to native values and markers, and only then packed.
"""

import gc
from collections.abc import Sequence
from functools import lru_cache
from operator import length_hint
from typing import Any

import msgpack

from flowq.errors import UnsupportedValue
from flowq.values.codec.annotations import to_node
from flowq.values.codec.format import (
    MAX_BYTES,
    MAX_DEPTH,
    NATIVE,
    SCALARS,
    Kind,
    Refusal,
    Tag,
    pack,
)
from flowq.values.codec.kinds import kind_of, not_carried
from flowq.values.codec.standard import index_step, key_step

_FIXED_SIZE = SCALARS - {str, bytes}
_UNORDERED = (Tag.SET, Tag.FROZENSET)
# Nearly all data is shallower than this. Above it bulk scans pay; below it cycles are looked for.
_SHALLOW = 8
_SCAN_FROM_ITEMS = 16
_SCAN_UP_TO_ITEMS = 2_000_000
_REMEMBER_FROM_BYTES = 512
_PATH_STEPS = 12


class _TooLarge(Exception):
    pass


class _Cycle(Refusal):
    pass


def encode(value: Any, what: str = "message") -> bytes:
    """Return the stored form of a value, or raise UnsupportedValue with a path from `what`."""
    cls = type(value)
    if cls in _FIXED_SIZE or cls is str or cls is bytes or (cls is dict and _is_flat(value)):
        payload = pack(value)
    else:
        try:
            payload = pack(_Lowering().lower(value, 1))
        except Refusal as refusal:
            message = f"{what}{_path(refusal)} {refusal.reason}"
            raise UnsupportedValue(message) from refusal.__cause__
        except _TooLarge:
            raise _too_large(what) from None
    if len(payload) > MAX_BYTES:
        raise _too_large(what)
    return payload


def _is_flat(value: dict[Any, Any]) -> bool:
    if len(value) >= _SCAN_FROM_ITEMS:
        return False
    for key, item in value.items():
        if type(key) is not str or type(item) not in SCALARS:
            return False
    return True


def _native_size(container: Any) -> int | None:
    """A lower bound on the packed size, if all inside is native. It takes a level at a time, in C.

    The collector's view of a dict leaves out the keys only when each is exactly a str.
    """
    size = 0
    level = [container]
    for _ in range(_SHALLOW):
        level = gc.get_referents(*level)
        types = set(map(type, level))
        if not types <= NATIVE:
            return None
        if types <= _FIXED_SIZE:
            return size
        size += sum(map(length_hint, level))
        if types <= SCALARS:
            return size
        if size > _SCAN_UP_TO_ITEMS:
            level = [item for item in level if type(item) not in SCALARS]
            if sum(map(len, level)) > _SCAN_UP_TO_ITEMS:
                return None
    return None


@lru_cache(maxsize=4096)
def _marker(cls: type, tag: Tag, fields: tuple[str, ...]) -> Any:
    return msgpack.ExtType(tag.value, pack([to_node(cls), fields]) if tag >= Tag.ENUM else b"")


class _Lowering:
    """One walk over one value."""

    __slots__ = ("done", "entered", "size")

    def __init__(self) -> None:
        self.size = 0  # At most what the values walked so far will pack to.
        self.entered: set[int] = set()
        # Large parts by id, so that one held many times is counted each time but walked once.
        self.done: dict[int, tuple[Any, Any, int, int]] = {}

    def lower(self, value: Any, depth: int) -> Any:
        cls: type = type(value)
        start = self.size
        if self.done and (known := self.done.get(id(value))) and depth <= known[3]:
            self.grow(known[2])
            return known[1]

        kind: Kind | None = None
        parts: Any = value
        lowered: Any = []
        is_map = cls is dict and SCALARS.issuperset(map(type, value))
        if is_map:
            parts = value.values()
        elif cls is not list:
            if (kind := kind_of(cls)) is None:
                raise Refusal(not_carried(cls))
            parts = kind.split(value)
        if depth > _SHALLOW:
            self.enter(value, depth, kind)

        size = len(parts)
        if (
            size >= _SCAN_FROM_ITEMS
            and depth <= _SHALLOW
            and (inside := _native_size(value if is_map else parts)) is not None
        ):
            size += inside
            lowered = value if is_map else parts
        else:
            try:
                for part in parts:
                    of = type(part)
                    if of is str or of is bytes:
                        size += len(part)
                    elif of not in _FIXED_SIZE:
                        part = self.lower(part, depth + 1)
                    lowered.append(part)
            except Refusal as refusal:
                refusal.trail.append((value, _step(value, kind, parts, len(lowered))))
                raise
            if is_map:
                lowered = dict(zip(value, lowered, strict=True))

        self.grow(size)
        if kind is not None:
            if kind.tag in _UNORDERED:
                lowered.sort(key=pack)  # A set's own order depends on its history.
            marker = _marker(cls, kind.tag, kind.fields)
            self.size += len(marker.data)
            lowered = [marker, *lowered]
        if depth > _SHALLOW:
            self.entered.discard(id(value))
        if self.size - start >= _REMEMBER_FROM_BYTES:
            self.done[id(value)] = (value, lowered, self.size - start, depth)
        return lowered

    def grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise _TooLarge

    def enter(self, value: Any, depth: int, kind: Kind | None) -> None:
        if id(value) in self.entered:
            raise _Cycle(
                "refers back to a value that holds it, so it would pass the limit of "
                f"{MAX_DEPTH} levels of nesting. Break the cycle: refer to the other by an id."
            )
        if depth > MAX_DEPTH and (kind is None or kind.nests):
            raise Refusal(f"is past the limit of {MAX_DEPTH} levels of nesting. Flatten the value.")
        self.entered.add(id(value))


def _step(value: Any, kind: Kind | None, parts: Sequence[Any], index: int) -> str:
    if kind is not None:
        return kind.step(parts, index)
    return key_step(list(value)[index]) if type(value) is dict else index_step(parts, index)


def _path(refusal: Refusal) -> str:
    steps: list[str] = []
    seen: set[int] = set()
    for holder, step in reversed(refusal.trail):
        if isinstance(refusal, _Cycle) and id(holder) in seen:
            break
        seen.add(id(holder))
        steps.append(step)
    if len(steps) > _PATH_STEPS:
        steps[_PATH_STEPS // 2 : -_PATH_STEPS // 2] = ["[...]"]
    return "".join(steps)


def _too_large(what: str) -> UnsupportedValue:
    return UnsupportedValue(
        f"{what} is past the limit of {MAX_BYTES >> 20} MiB for one value. Put the data in a file "
        "or an object store, and send its address."
    )
