"""pytz's zones. Each offset that a zone has had is an object of its own."""

from collections.abc import Sequence
from typing import Any

import pytz
from pytz.tzinfo import DstTzInfo, StaticTzInfo, unpickler

from flowq.values.codec.format import Kind
from flowq.values.codec.libraries import carried
from flowq.values.codec.standard import unknown_zone


def _split_zone(zone: Any) -> Sequence[Any]:
    """What pytz finds it by again: its name, offset, DST and abbreviation, or its minutes."""
    return zone.__reduce__()[1]  # type: ignore[no-any-return]


def _build_zone(parts: Sequence[Any]) -> Any:
    try:
        # Despite its name, this only looks up the zone, and the offset in it.
        return unpickler(*parts)
    except pytz.UnknownTimeZoneError:
        raise unknown_zone(parts[0]) from None


_ZONE = carried("pytz.timezone", _split_zone, _build_zone, is_family=True, repeats=True)

KINDS: dict[type, Kind] = {
    DstTzInfo: _ZONE,
    StaticTzInfo: _ZONE,
    type(pytz.utc): carried("pytz.utc", lambda v: [], lambda p: pytz.utc, repeats=True),
    type(pytz.FixedOffset(1)): carried(
        "pytz.FixedOffset", _split_zone, lambda p: pytz.FixedOffset(*p), repeats=True
    ),
}
