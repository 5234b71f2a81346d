"""pendulum's subclasses of the standard time types."""

from collections.abc import Sequence
from typing import Any

from pendulum import Date, DateTime, Duration, FixedTimezone, Interval, Time, Timezone
from pendulum.tz.exceptions import InvalidTimezone

from flowq.values.codec.format import Kind
from flowq.values.codec.libraries import carried
from flowq.values.codec.standard import (
    build_with_fold,
    split_date,
    split_datetime,
    split_time,
    split_zone_info,
    unknown_zone,
)


def _build_zone(parts: Sequence[Any]) -> Any:
    try:
        return Timezone(*parts)
    except InvalidTimezone:
        raise unknown_zone(parts[0]) from None


KINDS: dict[type, Kind] = {
    DateTime: carried("pendulum.DateTime", split_datetime, lambda p: build_with_fold(DateTime, p)),
    Date: carried("pendulum.Date", split_date, lambda p: Date(*p)),
    Time: carried("pendulum.Time", split_time, lambda p: build_with_fold(Time, p)),
    # By the arguments that it was made with, as a day is not 24 hours when the clocks change.
    Duration: carried("pendulum.Duration", lambda v: [v._signature], lambda p: Duration(**p[0])),
    Interval: carried("pendulum.Interval", lambda v: v.__reduce__()[1], lambda p: Interval(*p)),
    Timezone: carried("pendulum.Timezone", split_zone_info, _build_zone, repeats=True),
    FixedTimezone: carried(
        "pendulum.FixedTimezone",
        lambda v: [v.offset, v.name],
        lambda p: FixedTimezone(*p),
        repeats=True,
    ),
}
