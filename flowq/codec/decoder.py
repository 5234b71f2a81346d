"""Bytes to values."""

from functools import lru_cache
from typing import Any

from flowq.codec.annotations import Node, from_node
from flowq.codec.kinds import kind_of
from flowq.codec.standard import STANDARD
from flowq.codec.wire import Build, Kind, Tag, corrupt, unpack
from flowq.errors import UnreadableValue


class _Marker:
    __slots__ = ("build",)

    def __init__(self, build: Build) -> None:
        self.build = build


class _NotNative(Exception):
    pass


_STANDARD_MARKERS = {(int(kind.tag), b""): _Marker(kind.builder(())) for kind in STANDARD.values()}


def decode(payload: bytes) -> Any:
    """Return the value that `encode` stored. Any other bytes raise only UnreadableValue."""
    try:
        try:
            return unpack(payload, ext_hook=_stop)
        except _NotNative:
            pass
        return _decode_marked(payload)
    except UnreadableValue:
        raise
    except Exception as error:
        raise corrupt(error) from error


def _stop(code: int, data: bytes) -> None:
    raise _NotNative


def _decode_marked(payload: bytes) -> Any:
    # Classes are looked up again for each payload, since a module can be reloaded.
    markers: dict[tuple[int, bytes], _Marker] = {}
    unused = 0

    def on_marker(code: int, data: bytes) -> _Marker:
        nonlocal unused
        unused += 1
        key = code, data
        if (marker := _STANDARD_MARKERS.get(key) or markers.get(key)) is None:
            marker = markers[key] = _class_marker(code, data)
        return marker

    def on_array(items: list[Any]) -> Any:
        nonlocal unused
        if items and type(items[0]) is _Marker:
            unused -= 1
            return items[0].build(items[1:])
        return items

    value = unpack(payload, ext_hook=on_marker, list_hook=on_array)
    if unused:
        raise ValueError("a marker is out of place")
    return value


def _class_marker(code: int, data: bytes) -> _Marker:
    node, stored = _parse_marker(data)
    cls = from_node(node)
    kind = kind_of(cls)
    if kind is None or kind.tag != code:
        written = Tag(code).name.lower().replace("_", " ")
        raise UnreadableValue(
            f"The stored value was written when {cls.__qualname__} was carried as: {written}. It "
            "is not in this process. Deploy the same class, and any register_type call, everywhere."
        )
    return _marker_for(kind, stored)


@lru_cache(maxsize=4096)
def _parse_marker(data: bytes) -> tuple[Node, tuple[str, ...]]:
    node, fields = unpack(data)
    return node, tuple(fields)


@lru_cache(maxsize=4096)
def _marker_for(kind: Kind, stored: tuple[str, ...]) -> _Marker:
    return _Marker(kind.builder(stored))
