"""The builtins and standard library types that msgpack has no form for."""

import reprlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, ItemsView, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from flowq.errors import UnreadableValue
from flowq.values.codec.format import SCALARS, UNSET, Build, Kind, Refusal, Tag, Unset

_FACTORIES: dict[str, Any] = {
    factory.__name__: factory
    for factory in (bool, int, float, str, bytes, list, tuple, set, dict, Counter, deque, Decimal)
}


def index_step(parts: Sequence[Any], index: int) -> str:
    return f"[{index}]"


def key_step(key: object) -> str:
    return f"[{reprlib.repr(key)}]" if type(key) in SCALARS else f"[<{type(key).__name__}>]"


def _pair_step(parts: Sequence[Any], index: int) -> str:
    return key_step(parts[index - 1]) if index % 2 else "<key>"


def _member_step(parts: Sequence[Any], index: int) -> str:
    return "<member>"


def _items(mapping: Mapping[Any, Any]) -> ItemsView[Any, Any]:
    if getattr(mapping, "__dict__", None):
        raise Refusal(
            f"is a {type(mapping).__name__} with attributes of its own. Put both in a dataclass."
        )
    return mapping.items()


def _split_pairs(mapping: Mapping[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(_items(mapping)))


def _build_pairs(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _split_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise Refusal(
            f"is a defaultdict whose factory is code, and only {', '.join(_FACTORIES)} are "
            "carried as factories. Send dict(value) instead."
        )
    return [dict(value), factory and factory.__name__]


def _split_clock(value: time | datetime) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def _split_timezone(zone: timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


def _split_zone_info(zone: ZoneInfo) -> list[Any]:
    if zone.key is None:
        raise Refusal("is a ZoneInfo read from a file, with no key. Use ZoneInfo('Area/City').")
    return [zone.key]


def _build_zone_info(parts: list[Any]) -> ZoneInfo:
    try:
        return ZoneInfo(*parts)
    except ZoneInfoNotFoundError:
        raise UnreadableValue(
            f"The stored value is in the time zone {parts[0]!r}, which this machine does not "
            "know. Install or upgrade tzdata."
        ) from None


def _container(tag: Tag, split: Callable[[Any], Sequence[Any]], build: Build, **rest: Any) -> Kind:
    return Kind(tag, split, lambda stored: build, **rest)


def _leaf(tag: Tag, split: Callable[[Any], Sequence[Any]], build: Build) -> Kind:
    return _container(tag, split, build, nests=False)


def _text(tag: Tag, cls: type) -> Kind:
    return _leaf(tag, lambda value: [str(value)], lambda parts: cls(str.__str__(*parts)))


STANDARD: dict[type, Kind] = {
    # Only a dict with a key that is not a scalar, and an int past 64 bits, take these forms.
    dict: _container(Tag.DICT, _split_pairs, _build_pairs, step=_pair_step),
    int: _leaf(Tag.BIG_INT, lambda v: [v], lambda p: int.from_bytes(p[0], signed=True)),
    tuple: _container(Tag.TUPLE, list, tuple, step=index_step),
    set: _container(Tag.SET, list, set, step=_member_step),
    frozenset: _container(Tag.FROZENSET, list, frozenset, step=_member_step),
    # A memoryview, because bytearray(n) of a corrupt number would allocate n bytes.
    bytearray: _leaf(Tag.BYTEARRAY, lambda v: [bytes(v)], lambda p: bytearray(memoryview(*p))),
    complex: _leaf(Tag.COMPLEX, lambda v: [v.real, v.imag], lambda p: complex(*p)),
    range: _leaf(Tag.RANGE, lambda v: [v.start, v.stop, v.step], lambda p: range(*p)),
    Counter: _container(Tag.COUNTER, lambda v: [dict(_items(v))], lambda p: Counter({**p[0]})),
    OrderedDict: _container(
        Tag.ORDERED_DICT, _split_pairs, lambda p: OrderedDict(_build_pairs(p)), step=_pair_step
    ),
    defaultdict: _container(
        Tag.DEFAULTDICT,
        _split_defaultdict,
        lambda p: defaultdict(p[1] and _FACTORIES[p[1]], {**p[0]}),
    ),
    deque: _container(
        Tag.DEQUE, lambda v: [*v, v.maxlen], lambda p: deque(p[:-1], p[-1]), step=index_step
    ),
    date: _leaf(Tag.DATE, lambda v: [v.year, v.month, v.day], lambda p: date(*p)),
    time: _leaf(Tag.TIME, _split_clock, lambda p: time(*p[:-1]).replace(fold=p[-1])),
    datetime: _leaf(
        Tag.DATETIME,
        lambda v: [v.year, v.month, v.day, *_split_clock(v)],
        lambda p: datetime(*p[:-1]).replace(fold=p[-1]),
    ),
    timedelta: _leaf(
        Tag.TIMEDELTA, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)
    ),
    timezone: _leaf(Tag.TIMEZONE, _split_timezone, lambda p: timezone(*p)),
    ZoneInfo: _leaf(Tag.ZONE_INFO, _split_zone_info, _build_zone_info),
    Decimal: _text(Tag.DECIMAL, Decimal),
    UUID: _leaf(Tag.UUID, lambda v: [v.bytes], lambda p: UUID(bytes=p[0])),
    PosixPath: _text(Tag.PATH, PosixPath),
    PurePosixPath: _text(Tag.PURE_POSIX_PATH, PurePosixPath),
    PureWindowsPath: _text(Tag.PURE_WINDOWS_PATH, PureWindowsPath),
    Unset: _leaf(Tag.UNSET, lambda v: [], lambda p: UNSET),
}
