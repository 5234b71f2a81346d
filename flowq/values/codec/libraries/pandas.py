"""pandas's frames, series, indexes, arrays, dtypes and scalars.

Each is taken apart into the arrays that it is made of. So a column is stored as `.npy` if numpy
holds it, and pyarrow is needed only for a column that pyarrow holds. Converting a whole frame to
Arrow would change its object columns, its labels and its index.
"""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from pandas import arrays

from flowq.values.codec.format import Kind, Refusal
from flowq.values.codec.libraries import carried
from flowq.values.codec.standard import key_step, portable_zone

_MASKED_DTYPES = [
    pd.api.types.pandas_dtype(name)
    for name in (
        *("boolean", "Float32", "Float64", "Int8", "Int16", "Int32", "Int64"),
        *("UInt8", "UInt16", "UInt32", "UInt64"),
    )
]
_OFFSETS = {
    name: cls
    for name, cls in vars(pd.offsets).items()
    if isinstance(cls, type) and pd.offsets.BaseOffset in cls.__mro__
}


def _by_attributes(cls: type, *names: str, make: Callable[..., Any] | None = None) -> Kind:
    """Parts: the attributes, which are also the names of the arguments that make it again."""
    return carried(
        f"pandas.{cls.__name__}",
        lambda value: [getattr(value, name) for name in names],
        lambda parts: (make or cls)(**dict(zip(names, parts, strict=True))),
        step=lambda parts, index: f".{names[index]}",
    )


def _values(holder: Any) -> Any:
    """The array behind a series or an index."""
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _series(values: Any, **options: Any) -> Any:
    # Given no dtype, pandas would infer one for a column of objects.
    return pd.Series(values, dtype=values.dtype, copy=False, **options)


def _metadata(value: Any) -> list[Any]:
    return [value.attrs, value.flags.allows_duplicate_labels]


def _with_metadata(value: Any, attrs: Any, allows_duplicates: Any) -> Any:
    value.attrs, value.flags.allows_duplicate_labels = attrs, allows_duplicates
    return value


def _blocks(frame: Any) -> Iterator[Any]:
    """Each column's array. Neighbours of one plain dtype go together, as the rows of one."""
    start = 0
    for dtype, run in groupby(frame.dtypes, lambda d: d.str if isinstance(d, np.dtype) else None):
        end = start + len(list(run))
        if dtype in (None, "|O") or end == start + 1:
            yield from (_values(frame.iloc[:, at]) for at in range(start, end))
        else:
            yield frame.iloc[:, start:end].to_numpy().T
        start = end


def _split_frame(frame: Any) -> list[Any]:
    return [frame.index, frame.columns, *_metadata(frame), *_blocks(frame)]


def _build_frame(parts: Sequence[Any]) -> Any:
    index, columns, attrs, allows_duplicates, *blocks = parts
    if any(block.shape[-1] != len(index) for block in blocks):
        raise ValueError("a column has the wrong length")
    pieces = [pd.DataFrame(b.T, copy=False) if b.ndim == 2 else _series(b) for b in blocks]
    frame = pd.concat(pieces, axis=1, ignore_index=True) if pieces else pd.DataFrame(index=index)
    frame.index, frame.columns = index, columns
    return _with_metadata(frame, attrs, allows_duplicates)


def _frame_step(parts: Sequence[Any], index: int) -> str:
    if index < 4:
        return (".index", ".columns", ".attrs", ".flags")[index]
    position = sum(len(block) if block.ndim == 2 else 1 for block in parts[4:index])
    return key_step(parts[1].tolist()[position])


def _build_series(parts: Sequence[Any]) -> Any:
    values, index, name, *metadata = parts
    return _with_metadata(_series(values, index=index, name=name), *metadata)


def _build_index(parts: Sequence[Any]) -> Any:
    values, name, freq = parts
    index = pd.Index(values, dtype=values.dtype, name=name, copy=False, tupleize_cols=False)
    return index if freq is None else type(index)(index, freq=freq)


def _split_index(index: Any) -> list[Any]:
    freq = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    if freq is not None:
        try:
            type(index)(type(index)(index, freq=None), freq=freq)
        except ValueError:
            freq = None  # pandas can keep one that the values no longer have, and then refuses it.
    return [_values(index), index.name, freq]


def _split_times(array: Any) -> list[Any]:
    """Parts: the instants in UTC, and their zone."""
    return [(array if array.tz is None else array.tz_convert(None)).to_numpy(), array.tz]


def _in_zone(instants: Any, zone: Any) -> Any:
    return instants if zone is None else instants.tz_localize("UTC").tz_convert(zone)


def _masked_kind(cls: type) -> Kind:
    """Parts: the values, with zero wherever one is missing, and where that is."""

    def split(array: Any) -> list[Any]:
        dtype = array.dtype.numpy_dtype
        return [array.to_numpy(dtype, na_value=dtype.type(0)), array.isna()]

    return carried(f"pandas.{cls.__name__}", split, lambda parts: cls(*parts))


def _build_string_dtype(storage: str, na_value: Any) -> Any:
    # Only pandas 2.3 and later take the second argument.
    return pd.StringDtype(storage) if na_value is pd.NA else pd.StringDtype(storage, np.nan)


def _split_arrow_backed(array: Any) -> list[Any]:
    return [array.__arrow_array__(), array.dtype]


def _split_sparse(array: Any) -> list[Any]:
    # Ints among NaNs would be rounded to floats.
    is_mixed = array.dtype.subtype.kind in "biu" and pd.isna(array.fill_value)
    return [np.asarray(array, object if is_mixed else None), array.dtype, array.kind]


def _split_offset(offset: Any) -> list[Any]:
    # A business day's calendar is worked out again from its week mask and its holidays.
    options = {name: option for name, option in offset.kwds.items() if name != "calendar"}
    parts = [type(offset).__name__, offset.n, offset.normalize, options]
    again = _build_offset(parts)
    calendars = [getattr(each, "calendar", None) for each in (offset, again)]
    if again != offset or len({c and (*c.weekmask, *c.holidays) for c in calendars}) > 1:
        raise Refusal("is an offset with a calendar of its own. Give it weekmask= and holidays=.")
    return parts


def _build_offset(parts: Sequence[Any]) -> Any:
    name, count, normalize, options = parts
    return _OFFSETS[name](count, normalize=normalize, **options)


@lru_cache(maxsize=256)
def _row_class(name: str, fields: tuple[str, ...]) -> Any:
    """A class like the one that `itertuples` makes."""
    return namedtuple(name, fields, rename=True, module="pandas.core.frame")


_INDEX = carried("pandas.Index", _split_index, _build_index)
_ARROW_BACKED = carried(
    "pandas.ArrowExtensionArray",
    _split_arrow_backed,
    lambda p: p[1].__from_arrow__(p[0]),
    is_family=True,
)
_MASKED_DTYPE = carried(
    "pandas.MaskedDtype", lambda v: [v.name], lambda p: {d.name: d for d in _MASKED_DTYPES}[p[0]]
)

KINDS: dict[type, Kind] = {
    pd.DataFrame: carried("pandas.DataFrame", _split_frame, _build_frame, step=_frame_step),
    pd.Series: carried(
        "pandas.Series",
        lambda v: [_values(v), v.index, v.name, *_metadata(v)],
        _build_series,
        step=lambda parts, index: ("", ".index", ".name", ".attrs", ".flags")[index],
    ),
    # Indexes
    **dict.fromkeys((pd.Index, pd.CategoricalIndex, pd.IntervalIndex), _INDEX),
    **dict.fromkeys((pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex), _INDEX),
    pd.RangeIndex: _by_attributes(pd.RangeIndex, "start", "stop", "step", "name"),
    pd.MultiIndex: carried(
        "pandas.MultiIndex",
        lambda v: [list(v.levels), list(v.codes), list(v.names)],
        lambda p: pd.MultiIndex(p[0], p[1], names=p[2]),
    ),
    # Arrays
    pd.Categorical: _by_attributes(
        pd.Categorical, "codes", "dtype", make=pd.Categorical.from_codes
    ),
    arrays.DatetimeArray: carried(
        "pandas.DatetimeArray",
        _split_times,
        lambda p: _in_zone(pd.DatetimeIndex(p[0], copy=False), p[1]).array,
    ),
    arrays.TimedeltaArray: carried(
        "pandas.TimedeltaArray", lambda v: [v.to_numpy()], lambda p: pd.TimedeltaIndex(*p).array
    ),
    arrays.PeriodArray: carried(
        "pandas.PeriodArray", lambda v: [v.asi8, v.dtype], lambda p: arrays.PeriodArray(*p)
    ),
    arrays.IntervalArray: _by_attributes(
        arrays.IntervalArray, "left", "right", "closed", make=arrays.IntervalArray.from_arrays
    ),
    arrays.SparseArray: carried(
        "pandas.SparseArray",
        _split_sparse,
        lambda p: arrays.SparseArray(p[0], dtype=p[1], kind=p[2]),
    ),
    arrays.StringArray: carried(
        "pandas.StringArray",
        lambda v: [v.to_numpy(object, na_value=None).tolist(), v.dtype],
        lambda p: pd.array(list.copy(p[0]), dtype=p[1]),
        is_family=True,
    ),
    arrays.NumpyExtensionArray: carried(
        "pandas.NumpyExtensionArray",
        lambda v: [np.asarray(v)],
        lambda p: arrays.NumpyExtensionArray(*p),
    ),
    arrays.ArrowExtensionArray: _ARROW_BACKED,
    **{
        c: _masked_kind(c) for c in (arrays.BooleanArray, arrays.FloatingArray, arrays.IntegerArray)
    },
    # Dtypes
    pd.CategoricalDtype: _by_attributes(pd.CategoricalDtype, "categories", "ordered"),
    pd.DatetimeTZDtype: _by_attributes(pd.DatetimeTZDtype, "unit", "tz"),
    pd.PeriodDtype: _by_attributes(pd.PeriodDtype, "freq"),
    pd.IntervalDtype: _by_attributes(pd.IntervalDtype, "subtype", "closed"),
    pd.SparseDtype: carried(
        "pandas.SparseDtype", lambda v: [v.subtype, v.fill_value], lambda p: pd.SparseDtype(*p)
    ),
    pd.StringDtype: _by_attributes(pd.StringDtype, "storage", "na_value", make=_build_string_dtype),
    pd.ArrowDtype: _by_attributes(pd.ArrowDtype, "pyarrow_dtype"),
    **dict.fromkeys(map(type, _MASKED_DTYPES), _MASKED_DTYPE),
    # Rows and scalars
    tuple: carried(
        "pandas.Row",
        lambda v: [type(v).__name__, v._fields, *v],
        lambda p: _row_class(p[0], p[1])(*p[2:]),
        is_family=True,
    ),
    pd.Timestamp: carried(
        "pandas.Timestamp",
        lambda v: [v.to_datetime64(), portable_zone(v)],
        lambda p: _in_zone(pd.Timestamp(p[0]), p[1]),
    ),
    pd.Timedelta: carried(
        "pandas.Timedelta", lambda v: [v.to_timedelta64()], lambda p: pd.Timedelta(*p)
    ),
    pd.Period: _by_attributes(pd.Period, "ordinal", "freq"),
    pd.Interval: _by_attributes(pd.Interval, "left", "right", "closed"),
    pd.offsets.BaseOffset: carried("pandas.Offset", _split_offset, _build_offset, is_family=True),
    type(pd.NA): carried("pandas.NA", lambda v: [], lambda p: pd.NA),
    type(pd.NaT): carried("pandas.NaT", lambda v: [], lambda p: pd.NaT),
}
