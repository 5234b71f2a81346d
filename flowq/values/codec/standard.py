"""The builtins and standard library types that msgpack has no form for."""

import reprlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, ItemsView, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from flowq.errors import UnreadableValue
from flowq.values.codec import growing
from flowq.values.codec.format import (
    SCALARS,
    UNSET,
    Columns,
    Kind,
    Refusal,
    Tag,
    Unset,
    container,
    leaf,
)

_FACTORIES: dict[str, Any] = {
    factory.__name__: factory
    for factory in (bool, int, float, str, bytes, list, tuple, set, dict, Counter, deque, Decimal)
}
_DATE = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond")


def unfrozen(cls: type) -> type:
    """freezegun puts subclasses in the place of `date` and `datetime`, in every module."""
    return cls.__bases__[0] if cls.__module__ == "freezegun.api" else cls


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


def _is_machines_own(zone_class: type) -> bool:
    return zone_class.__name__ == "tzlocal"


def portable_zone(value: datetime) -> tzinfo | None:
    """dateutil's `tzlocal()` is another zone on another machine, so its offset goes instead."""
    if _is_machines_own(type(value.tzinfo)):
        return timezone(value.utcoffset() or timedelta(), value.tzname() or "")
    return value.tzinfo


def split_date(value: date) -> list[Any]:
    return [value.year, value.month, value.day]


def split_time(value: time) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def split_datetime(value: datetime) -> list[Any]:
    clock = value.hour, value.minute, value.second, value.microsecond
    return [value.year, value.month, value.day, *clock, portable_zone(value), value.fold]


def build_with_fold(cls: Callable[..., Any], parts: Sequence[Any]) -> Any:
    return cls(*parts[:-1], fold=parts[-1])


def columns_of(values: list[Any], names: Sequence[str]) -> Columns:
    return [list(map(attrgetter(name), values)) for name in names]


def _split_datetimes(values: list[datetime]) -> Columns | None:
    columns = columns_of(values, (*_DATE, *_CLOCK, "tzinfo", "fold"))
    return None if any(map(_is_machines_own, set(map(type, columns[-2])))) else columns


def _build_datetimes(columns: Columns) -> list[datetime] | None:
    return None if any(columns[-1]) else list(map(datetime, *columns[:-1]))


def _split_timezone(zone: timezone) -> list[Any]:
    offset = zone.utcoffset(None)
    # The fixed offset that pydantic parses is carried as a timezone too. It has no name of its own.
    if type(zone) is not timezone or zone.tzname(None) == timezone(offset).tzname(None):
        return [offset]
    return [offset, zone.tzname(None)]


def split_zone_info(zone: ZoneInfo) -> list[Any]:
    if zone.key is None:
        raise Refusal("is a ZoneInfo read from a file, with no key. Use ZoneInfo('Area/City').")
    return [zone.key]


def unknown_zone(key: str) -> UnreadableValue:
    return UnreadableValue(
        f"The stored value is in the time zone {key!r}, which this machine does not know. Install "
        "or upgrade tzdata."
    )


def _build_zone_info(parts: list[Any]) -> ZoneInfo:
    try:
        return ZoneInfo(*parts)
    except ZoneInfoNotFoundError:
        raise unknown_zone(parts[0]) from None


def _text(tag: Tag, cls: type) -> Kind:
    return leaf(
        tag,
        lambda value: [str(value)],
        lambda parts: cls(str.__str__(*parts)),
        split_all=lambda values: [list(map(str, values))],
        build_all=lambda columns: list(map(cls, map(str.__str__, *columns))),
    )


STANDARD: dict[type, Kind] = {
    # Only a dict with a key that is not a scalar, and an int past 64 bits, take these forms.
    dict: container(Tag.DICT, _split_pairs, _build_pairs, step=_pair_step),
    int: leaf(Tag.BIG_INT, lambda v: [v], lambda p: int.from_bytes(p[0], signed=True)),
    growing.GrowingList: growing.KIND,
    tuple: container(Tag.TUPLE, list, tuple, step=index_step),
    set: container(Tag.SET, list, set, step=_member_step),
    frozenset: container(Tag.FROZENSET, list, frozenset, step=_member_step),
    # A memoryview, because bytearray(n) of a corrupt number would allocate n bytes.
    bytearray: leaf(Tag.BYTEARRAY, lambda v: [bytes(v)], lambda p: bytearray(memoryview(*p))),
    complex: leaf(Tag.COMPLEX, lambda v: [v.real, v.imag], lambda p: complex(*p)),
    range: leaf(Tag.RANGE, lambda v: [v.start, v.stop, v.step], lambda p: range(*p)),
    Counter: container(Tag.COUNTER, lambda v: [dict(_items(v))], lambda p: Counter({**p[0]})),
    OrderedDict: container(
        Tag.ORDERED_DICT, _split_pairs, lambda p: OrderedDict(_build_pairs(p)), step=_pair_step
    ),
    defaultdict: container(
        Tag.DEFAULTDICT,
        _split_defaultdict,
        lambda p: defaultdict(p[1] and _FACTORIES[p[1]], {**p[0]}),
    ),
    deque: container(
        Tag.DEQUE, lambda v: [*v, v.maxlen], lambda p: deque(p[:-1], p[-1]), step=index_step
    ),
    unfrozen(date): leaf(Tag.DATE, split_date, lambda p: date(*p)),
    time: leaf(Tag.TIME, split_time, lambda p: build_with_fold(time, p)),
    unfrozen(datetime): leaf(
        Tag.DATETIME,
        split_datetime,
        lambda p: build_with_fold(datetime, p),
        split_all=_split_datetimes,
        build_all=_build_datetimes,
    ),
    timedelta: leaf(
        Tag.TIMEDELTA, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)
    ),
    timezone: leaf(Tag.TIMEZONE, _split_timezone, lambda p: timezone(*p), repeats=True),
    ZoneInfo: leaf(Tag.ZONE_INFO, split_zone_info, _build_zone_info, repeats=True),
    Decimal: _text(Tag.DECIMAL, Decimal),
    UUID: leaf(Tag.UUID, lambda v: [v.bytes], lambda p: UUID(bytes=p[0])),
    PosixPath: _text(Tag.PATH, PosixPath),
    PurePosixPath: _text(Tag.PURE_POSIX_PATH, PurePosixPath),
    PureWindowsPath: _text(Tag.PURE_WINDOWS_PATH, PureWindowsPath),
    Unset: leaf(Tag.UNSET, lambda v: [], lambda p: UNSET),
}
