"""Values of other libraries, and a strict test that two are the same."""

import argparse
import array
import dataclasses
import enum
import http
import ipaddress
import re
import time
from collections import ChainMap, OrderedDict, UserDict, UserList, UserString
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType, SimpleNamespace
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import arrow
import attrs
import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pydantic
import pydantic_core
import pytz
from dateutil import rrule, tz, zoneinfo
from dateutil.relativedelta import FR, relativedelta


class Level(int, enum.Enum):
    LOW = 1


class Plan(str, enum.Enum):  # noqa: UP042
    FREE = "free"


@attrs.define
class Slotted:
    x: object
    _token: str = "t"


@attrs.frozen(slots=False, cache_hash=True)
class Hashed:
    x: object


@pydantic.dataclasses.dataclass
class Validated:
    when: date
    count: int = 1


class Salary(pydantic.Secret[float]):
    pass


@dataclasses.dataclass
class Holder:
    held: object


STDLIB = [
    *(Fraction(-1, 3), Fraction(10**30, 7), slice(1, None, 2), time.gmtime(0), time.localtime(0)),
    *map(ipaddress.ip_address, ["192.0.2.1", "fe80::1%eth0"]),
    *map(ipaddress.ip_network, ["192.0.2.0/24", "2001:db8::/32"]),
    *map(ipaddress.ip_interface, ["192.0.2.1/24", "2001:db8::1/32"]),
    *(re.compile("a+", re.I | re.S), re.compile(b"\xff"), re.I | re.M, http.HTTPStatus.GONE),
    *(SimpleNamespace(a=(1,), b=SimpleNamespace()), argparse.Namespace(quiet=True)),
    *(array.array("f", [0.1]), array.array("Q", [2**64 - 1]), array.array("b")),
    *(MappingProxyType({"a": 1}), MappingProxyType(OrderedDict(a=1)), ChainMap({"a": 1}, {"a": 2})),
    *(UserDict(a=1), UserList([1]), UserString("a"), urlsplit("https://example.com/a?b")),
    *(Level.LOW, Plan.FREE),
]

CLASSES = [
    *(Slotted((1,), token="u"), Hashed("a"), Validated("2030-01-31")),
    *(pydantic.SecretStr("a"), pydantic.SecretBytes(b"\xff"), pydantic.Secret[date](date.min)),
    *(Salary(1.5), pydantic.PostgresDsn("postgres://u:p@a:1,b:2/db"), pydantic.AnyUrl("a://b")),
    *(pydantic_core.Url("a://b"), pydantic_core.MultiHostUrl("a://b,c"), pydantic.ByteSize(9)),
    pydantic.NameEmail("A", "a@example.com"),
]

# The second 02:30 of that night in Paris.
REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, fold=1)
SUMMER = datetime(2030, 7, 1, 12)
PARIS = pytz.timezone("Europe/Paris")

TIMES = [
    *(PARIS.localize(SUMMER), PARIS.localize(REPEATED_HOUR, is_dst=True), PARIS),
    SUMMER.replace(tzinfo=PARIS),
    *(
        SUMMER.replace(tzinfo=z)
        for z in (pytz.utc, pytz.FixedOffset(90), pytz.timezone("Etc/GMT+3"))
    ),
    *(SUMMER.replace(tzinfo=z) for z in (tz.UTC, tz.tzoffset(None, 3600), tz.tzoffset("X", -1))),
    *(
        SUMMER.replace(tzinfo=z)
        for z in (tz.tzstr("EST5EDT"), tz.tzstr("GMT+3", posix_offset=True))
    ),
    REPEATED_HOUR.replace(tzinfo=tz.gettz("Europe/Paris")),
    REPEATED_HOUR.replace(tzinfo=zoneinfo.get_zonefile_instance().get("Europe/Paris")),
    *(relativedelta(months=1, day=31, weekday=FR(-1), hours=1.5), rrule.MO(2)),
    *(pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Paris", fold=fold) for fold in (0, 1)),
    *(pendulum.parse("2030-01-01T00:00+05:30"), pendulum.naive(2030, 1, 1), pendulum.UTC),
    *(pendulum.date(2030, 1, 1), pendulum.time(1, 2), pendulum.WeekDay.MONDAY),
    *(pendulum.duration(years=1, months=-2, hours=24, milliseconds=1), -pendulum.duration(days=9)),
    pendulum.datetime(2030, 1, 1) - pendulum.datetime(2031, 2, 3),
    *(arrow.get(SUMMER), arrow.get(REPEATED_HOUR, "Europe/Paris"), arrow.get("2030-01-01T00+02")),
]

PADDED = np.dtype([("a", "u1"), ("é名", "f8", (2,)), ("n", [("b", "U2")])], align=True)

NUMPY = [
    *(np.dtype(code).type(1) for code in "?bBhHiIlLqQefdFD"),
    *(
        np.float32(0.1),
        np.float64("nan"),
        np.uint64(2**64 - 1),
        np.str_("é\0"),
        np.bytes_(b"\0a\0"),
    ),
    *(np.datetime64("2030-01-01T00:00:00.000000001"), np.datetime64("2030-01"), np.void(b"ab")),
    *(np.datetime64("NaT", "s"), np.timedelta64(3, "15m"), np.ones(1, PADDED)[0]),
    *(np.arange(6).astype(code) for code in ("?", "u1", ">i4", "f2", "c8", "U3", "S1", "M8[D]")),
    *(np.array(1.5), np.empty((0, 3)), np.arange(24.0).reshape(2, 3, 4)[::-1, :, ::2]),
    *(np.asfortranarray(np.eye(2, 3)), np.broadcast_to(1, (2, 2)), np.array([np.nan, -0.0])),
    *(np.array([[1], [2, 3], None, Decimal(1)], object), np.array([[(1,), {}]], object)),
    *(np.fromiter([[1, 2], [3, 4]], object), np.array(None), np.ones((2, 1), PADDED)),
    np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    np.rec.fromrecords([(1, Decimal(2))], names="a,b"),
    *(
        np.ma.array([1, 2], mask=[0, 1], fill_value=7),
        np.ma.array([1.5]),
        np.eye(2).view(np.matrix),
    ),
    *(np.dtype("f4"), np.dtype("(2,)i2"), PADDED),
]

DAYS = pd.date_range("2030-10-26", periods=3, tz="Europe/Paris", name="day")
COLUMNS = [
    *(pd.array([1, None, 2**60 + 1], dtype) for dtype in ("Int64", "UInt64", "Float64")),
    *(pd.array([True, None, False]), np.array([1, 2, 3], "i1"), np.array([0.5, np.nan, 1], "f4")),
    *(pd.array(["a", None, "é"], d) for d in ("str", "string[python]", "string[pyarrow]")),
    pd.array(["a", None, ""], pd.StringDtype("python", np.nan)),
    *(np.array(items, object) for items in (["a", None, np.nan], [1, 2, 3], [SUMMER] * 3)),
    np.array([Decimal("1.10"), {"a": (1,)}, Slotted(pd.Timedelta(1))], object),
    *(pd.Categorical(["b", None, "a"], ["b", "a", "c"], ordered=True), pd.cut([1, 5, 9], 2)),
    *(DAYS.array, DAYS.tz_convert(PARIS).as_unit("s").array, DAYS.tz_convert(UTC).array),
    pd.to_datetime(["2030-01-01 00:00:00.000000001", None, None]).array,
    *(
        pd.to_timedelta([1, None, 3], "ms").array,
        pd.period_range("2030", periods=3, freq="Q").array,
    ),
    *(pd.arrays.SparseArray([0, 0, 2]), pd.arrays.SparseArray([np.nan, 1, 2], kind="block")),
    pd.arrays.SparseArray(
        np.array([np.nan, 2**60 + 1, 2], object), dtype=pd.SparseDtype("int64", np.nan)
    ),
    pd.arrays.IntervalArray.from_breaks(pd.date_range("2030", periods=4), closed="left"),
    *(pd.array([1, None, 3], "int32[pyarrow]"), np.array([1j, 2, 3])),
    pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
]
INDEXES = [
    *(pd.Index(column, dtype=column.dtype, name=("a", 1)) for column in COLUMNS[:-1]),
    *(DAYS, pd.RangeIndex(9, 0, -3, name="r"), pd.timedelta_range(0, periods=3, freq="90min")),
    pd.bdate_range("2030-01-01", periods=3, freq="C", holidays=["2030-01-02"]),
    pd.date_range("2030-01-31", periods=3, freq=pd.DateOffset(months=1, days=1)),
    pd.MultiIndex.from_arrays([["a", "a", None], DAYS], names=["k", None]),
    pd.Index([(1, 2), (3, 4), (5, 6)], tupleize_cols=False),
]


def frame_of(columns, index=None):
    return pd.concat([pd.Series(c, index, c.dtype) for c in columns], axis=1)


def _labelled():
    frame = pd.DataFrame([[1, 2, 0.5, 3]], columns=["a", "a", None, 7]).rename_axis(columns="c")
    frame.attrs["source"] = ("x", 1)
    return frame


PANDAS = [
    *(pd.NA, pd.NaT, pd.Timestamp("2030-01-01 00:00:00.000000001"), pd.Timestamp("9999-01-01")),
    *(pd.Timestamp(REPEATED_HOUR.replace(tzinfo=ZoneInfo("Europe/Paris"))), pd.Timedelta(1)),
    *(
        pd.Timestamp(SUMMER, tz=z)
        for z in (PARIS, "dateutil/Europe/Paris", timezone(timedelta(0, 60)))
    ),
    *(
        pd.Timedelta(10**11, "s"),
        pd.Period("2030Q1", "Q-MAR"),
        pd.Interval(0, 1.5, "both"),
    ),
    *(pd.offsets.MonthEnd(2), pd.offsets.Week(weekday=2), pd.offsets.BusinessHour(start="08:00")),
    *(column for column in COLUMNS if not isinstance(column, np.ndarray)),
    *INDEXES,
    *(pd.Series(column, DAYS, column.dtype, "s") for column in COLUMNS),
    *(frame_of(COLUMNS, DAYS), frame_of(COLUMNS).iloc[:0], frame_of(COLUMNS).dtypes),
    *(
        pd.DataFrame(),
        pd.DataFrame(index=DAYS),
        pd.DataFrame(columns=["a"]),
        pd.Series(),
        _labelled(),
    ),
    *(
        pd.DataFrame(np.eye(3), INDEXES[-2], INDEXES[-2]),
        pd.DataFrame(dict.fromkeys("ab", DAYS.tz_localize(None))),
    ),
    pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=False),
    pd.Series([1.5]).array,
]

TABLE = pa.table(
    {"a": [1, None], "b": pa.array(["x", "x"]).dictionary_encode()}, metadata={"k": "v"}
)
PYARROW = [
    *(TABLE, TABLE.slice(2), pa.concat_tables([TABLE, TABLE]), TABLE.to_batches()[0], TABLE.schema),
    *(pa.array([{"a": [1.5]}, None]), pa.chunked_array([["a"], ["b"]]), pa.decimal128(5, 2)),
]

EVERY = [*STDLIB, *CLASSES, *TIMES, *NUMPY, *PANDAS, *PYARROW]


def name_of(value):
    return type(value).__name__


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, pd.DataFrame):
        pd.testing.assert_frame_equal(got, sent, True, True, True, check_exact=True)
        assert got.attrs == sent.attrs
    elif isinstance(sent, pd.Series):
        pd.testing.assert_series_equal(got, sent, True, True, check_exact=True)
    elif isinstance(sent, pd.Index):
        pd.testing.assert_index_equal(got, sent, exact=True)
    elif isinstance(sent, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(got, sent, check_exact=True)
    elif isinstance(sent, np.ndarray | np.generic):
        np.testing.assert_array_equal(got, sent, strict=True)
    else:
        assert got is sent or got == sent
    if isinstance(sent, datetime) and sent is not pd.NaT:
        assert (got.isoformat(), got.tzname(), got.fold) == (
            sent.isoformat(),
            sent.tzname(),
            sent.fold,
        )
    if not type(sent).__module__.startswith("pyarrow"):
        assert repr(got) == repr(sent)
