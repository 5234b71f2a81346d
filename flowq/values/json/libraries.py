"""JSON for the values of numpy, pandas and arrow. The program has imported each that is used."""

import sys
from datetime import datetime
from decimal import Decimal
from typing import Any

from flowq.values.json.parsing import plain

_LABELS = {"type": "array", "items": {"type": ["string", "number", "boolean", "null"]}}
SERIES = {
    "type": ["array", "object"],
    "properties": {"name": _LABELS["items"], "index": _LABELS, "data": {"type": "array"}},
    "required": ["data"],
    "additionalProperties": False,
}
FRAME = {
    "type": ["array", "object"],
    "items": {"type": "object"},
    "properties": {
        "columns": _LABELS,
        "index": _LABELS,
        "data": {"type": "array", "items": {"type": "array"}},
    },
    "required": ["columns", "data"],
    "additionalProperties": False,
}


def read_arrow(cls: Any, data: str) -> Any:
    return cls.fromdatetime(datetime.fromisoformat(data))


def read_datetime64(cls: Any, data: str) -> Any:
    if datetime.fromisoformat(data).tzinfo:
        raise ValueError("a datetime64 has no zone")
    return cls(data)


def read_timestamp(cls: Any, data: str) -> Any:
    datetime.fromisoformat(data)  # pandas would take "now", and guess at "01/02/2030".
    return cls(data)


def read_timedelta(cls: Any, seconds: Decimal) -> Any:
    return cls(round(seconds.scaleb(9).min(10**30).max(-(10**30))), "ns")


def write_timedelta(value: Any) -> float:
    return float(value / type(value)(seconds=1))


def read_nat(cls: Any, data: None) -> Any:
    return sys.modules["pandas"].NaT


def make_array(items: Any, scalar: type | None) -> Any:
    """With no declared dtype, numpy picks one, unless that would round a number."""
    numpy = sys.modules["numpy"]
    array = numpy.array(items, scalar)
    if scalar is None:
        objects = numpy.array(items, object)
        if not ((array == objects) | (array != array)).all():
            return objects
    return array


def write_array(array: Any) -> Any:
    """Also for numpy's scalars. `tolist` would give times as counts of an unnamed unit."""
    numpy = sys.modules["numpy"]
    if array.dtype.kind in "Mm":
        # Months and years are no fixed number of seconds.
        is_text = array.dtype.kind == "M" or numpy.datetime_data(array.dtype)[0] in "MY"
        shown = array.astype(str) if is_text else array / numpy.timedelta64(1, "s")
        array = numpy.where(numpy.isnat(array), None, shown)
    return array.tolist()


def cells(column: Any) -> list[Any]:
    """The items of a series, an index or one of pandas's arrays, with None for the missing."""
    pandas = sys.modules["pandas"]
    return [None if pandas.isna(item) is True else item for item in column.tolist()]


def write_series(series: Any) -> dict[str, Any]:
    return {"name": series.name, "index": cells(series.index), "data": cells(series)}


def write_frame(frame: Any) -> dict[str, Any]:
    """pandas's "split" layout, which keeps the index and any repeated labels."""
    columns = [cells(column) for _, column in frame.items()]
    rows = list(zip(*columns, strict=True)) if columns else [()] * len(frame)
    return {"columns": cells(frame.columns), "index": cells(frame.index), "data": rows}


def _parts(data: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    if not set(schema["required"]) <= data.keys() <= schema["properties"].keys():
        raise ValueError("other keys")
    lists = [part for key, part in data.items() if key != "name"]
    if any(type(part) is not list for part in lists):
        raise ValueError("not an array")
    labels = [data.get("name"), *data.get("columns", ()), *data.get("index", ())]
    if any(isinstance(label, list | dict) for label in labels):
        raise ValueError("not a label")
    return data


def _column(items: list[Any]) -> Any:
    """pandas picks the dtype, unless that would change an item, such as 2**60 + 1 beside None."""
    pandas = sys.modules["pandas"]
    column = pandas.Series(items)
    return column if cells(column) == items else pandas.Series(items, dtype=object)


def read_series(cls: Any, data: Any) -> Any:
    data = plain(data, "A number")
    parts = _parts({"data": data} if type(data) is list else data, SERIES)
    series = _column(parts["data"])
    series.name = parts.get("name")
    return series.set_axis(parts["index"]) if "index" in parts else series


def read_frame(cls: Any, data: Any) -> Any:
    data = plain(data, "A number")
    if type(data) is list:
        labels = list({label: None for row in data for label in dict.keys(row)})
        data = {"columns": labels, "data": [list(map(row.get, labels)) for row in data]}
    parts = _parts(data, FRAME)
    labels, rows = parts["columns"], parts["data"]
    if any(type(row) is not list or len(row) != len(labels) for row in rows):
        raise ValueError("a row of another length")
    columns = {at: _column([row[at] for row in rows]) for at in range(len(labels))}
    frame = cls(columns, index=range(len(rows))).set_axis(labels, axis=1)
    return frame.set_axis(parts["index"]) if "index" in parts else frame
