"""Bytes to values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flowq.errors import UnreadableValue
from flowq.values.codec.annotations import Node, find_or_placeholder, from_node
from flowq.values.codec.format import UNSET, Build, Kind, Tag, corrupt, unpack
from flowq.values.codec.kinds import kind_of
from flowq.values.codec.standard import STANDARD


class _Marker:
    __slots__ = ("build",)

    def __init__(self, build: Build) -> None:
        self.build = build


class _NotNative(Exception):
    pass


_STANDARD_MARKERS = {(int(kind.tag), b""): _Marker(kind.builder(())) for kind in STANDARD.values()}


def decode(payload: bytes, *, outline: bool = False) -> Any:
    """Return the value that `encode` stored. Any other bytes raise only UnreadableValue.

    An `outline` is for display and needs no class: a record comes as a dict of its fields.
    """
    try:
        try:
            return unpack(payload, ext_hook=_stop)
        except _NotNative:
            pass
        return _decode_marked(payload, _outline_marker if outline else _class_marker)
    except UnreadableValue:
        raise
    except Exception as error:
        raise corrupt(error) from error


def _stop(code: int, data: bytes) -> None:
    raise _NotNative


def _decode_marked(payload: bytes, class_marker: Callable[[int, bytes], _Marker]) -> Any:
    # Classes are looked up again for each payload, since a module can be reloaded.
    markers: dict[tuple[int, bytes], _Marker] = {}
    unused = 0

    def on_marker(code: int, data: bytes) -> _Marker:
        nonlocal unused
        unused += 1
        key = code, data
        if (marker := _STANDARD_MARKERS.get(key) or markers.get(key)) is None:
            marker = markers[key] = class_marker(code, data)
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


class _Fields(dict[str, Any]):
    """Hashable, since the record that it stands for may be in a set."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _outline_marker(code: int, data: bytes) -> _Marker:
    node, stored = _parse_marker(data)
    if code == Tag.ENUM:
        return _Marker(lambda parts: parts[0])
    if code in (Tag.REGISTERED, Tag.URL):
        # Only the class knows whether what it stores is a secret.
        name = from_node(node, find_or_placeholder).__name__
        return _Marker(lambda parts: f"<{name}>")
    return _Marker(
        lambda parts: _Fields(f for f in zip(stored, parts, strict=False) if f[1] is not UNSET)
    )


@lru_cache(maxsize=4096)
def _parse_marker(data: bytes) -> tuple[Node, tuple[str, ...]]:
    node, fields = unpack(data)
    return node, tuple(fields)


@lru_cache(maxsize=4096)
def _marker_for(kind: Kind, stored: tuple[str, ...]) -> _Marker:
    return _Marker(kind.builder(stored))
