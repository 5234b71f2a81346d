"""The JSON form of each class that is a single value, or that reads its own JSON whole.

Classes are listed by name, so that no library is imported. A form also serves subclasses, which is
how pendulum's DateTime is read as a datetime is.
"""

import base64
import math
import re
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from flowq.values.json import libraries
from flowq.values.json.parsing import Number, exact, plain, whole

Schema = dict[str, Any]

_NOT_FINITE = ("nan", "inf", "-inf")


class Form(NamedTuple):
    # Its "type" is checked before `read` is called.
    schema: Schema
    # What an error tells the user to write.
    advice: str
    # Given the declared class and the data. It raises if they do not fit.
    read: Callable[[Any, Any], Any] = lambda cls, data: cls(data)
    # What it returns is turned into JSON in its turn.
    write: Callable[[Any], Any] = str


def _text(format: str, example: str, *functions: Any) -> Form:
    return Form({"type": "string", "format": format}, f'a string such as "{example}"', *functions)


def _iso(format: str, example: str) -> Form:
    return _text(format, example, lambda cls, data: cls.fromisoformat(data), _isoformat)


def _isoformat(value: Any) -> Any:
    return value.isoformat()


def _text_or_number(format: str, example: str, read: Callable[[Any, Any], Any]) -> Form:
    schema = {"type": ["string", "number"], "format": format}
    return Form(schema, f'a number, or a string such as "{example}"', read)


def _base64() -> Form:
    return Form(
        {"type": "string", "format": "byte", "contentEncoding": "base64"},
        "base64 text",
        lambda cls, data: cls(base64.b64decode(data, validate=True)),
        lambda value: base64.b64encode(value).decode(),
    )


def _integer(lowest: int, highest: int) -> Form:
    def read(cls: Any, data: Any) -> Any:
        if not lowest <= (number := _read_int(int, data)) <= highest:
            raise ValueError
        return cls(number)

    schema = {"type": "integer", "minimum": lowest, "maximum": highest}
    return Form(schema, f"a whole number from {lowest} to {highest}", read, int)


def _read_int(cls: Any, data: Any) -> Any:
    if (number := whole(data)) is None:
        raise ValueError
    return cls(number)


def _float(largest: float = math.inf) -> Form:
    def read(cls: Any, data: Any) -> Any:
        if isinstance(data, str):
            fits = data in _NOT_FINITE
        else:
            overflowed = isinstance(data, Number) and math.isinf(data)
            fits = not (overflowed or largest < abs(data) < math.inf)
        if not fits:
            raise ValueError
        return cls(data)

    schema = {"type": ["number", "string"], "pattern": f"^({'|'.join(_NOT_FINITE)})$"}
    bounds = {} if math.isinf(largest) else {"minimum": -largest, "maximum": largest}
    return Form(schema | bounds, "a number within its range", read, float)


def _read_decimal(cls: Any, data: Any) -> Any:
    return cls(data.text if isinstance(data, Number) else str(data))


def _read_fraction(cls: Any, data: Any) -> Any:
    # Fraction("1e999999999") would work out that power.
    if "/" not in str(data) and abs(_read_decimal(Decimal, data).adjusted()) > 4300:
        raise ValueError
    return _read_decimal(cls, data)


def _seconds(read: Callable[[Any, Decimal], Any], write: Callable[[Any], Any]) -> Form:
    schema = {"type": "number"}
    return Form(schema, "a number of seconds", lambda cls, data: read(cls, exact(data)), write)


def _read_namespace(cls: Any, data: Any) -> Any:
    return cls(**plain(data, "A number"))


_DATE_TIME = ("date-time", "2030-01-31T09:00:00Z")
_STRING = Form({"type": "string"}, "a string", write=str.__str__)
_BOOLEAN = Form({"type": "boolean"}, "true or false", write=bool)
_COMPLEX = _text_or_number("complex", "1+2j", lambda cls, data: cls(complex(plain(data, "It"))))
_NAMESPACE = Form({"type": "object"}, "an object", _read_namespace, vars)
_MISSING = Form({"type": "null"}, "null", lambda cls, data: cls(), lambda value: None)

_FORMS: dict[str, Form] = {
    "builtins.NoneType": _MISSING,
    "builtins.bool": _BOOLEAN,
    "builtins.int": Form({"type": "integer"}, "a whole number", _read_int, int),
    "builtins.float": _float(),
    "builtins.complex": _COMPLEX,
    "builtins.str": _STRING,
    "builtins.bytes": _base64(),
    "builtins.bytearray": _base64(),
    "collections.UserString": _STRING._replace(write=str),
    "decimal.Decimal": _text_or_number("decimal", "9.99", _read_decimal),
    "fractions.Fraction": _text_or_number("fraction", "1/3", _read_fraction),
    "datetime.datetime": _iso(*_DATE_TIME),
    "datetime.date": _iso("date", "2030-01-31"),
    "datetime.time": _iso("time", "09:00:00"),
    "datetime.timedelta": _seconds(
        lambda cls, seconds: cls(microseconds=round(seconds.scaleb(6).min(10**30).max(-(10**30)))),
        lambda value: timedelta.total_seconds(value),
    ),
    "zoneinfo.ZoneInfo": _text("time-zone", "Europe/Paris")._replace(write=lambda zone: zone.key),
    "uuid.UUID": _text("uuid", "123e4567-e89b-12d3-a456-426614174000"),
    "pathlib.PurePath": _STRING._replace(write=str),
    "re.Pattern": _text("regex", "[a-z]+", lambda cls, data: re.compile(data), lambda v: v.pattern),
    "ipaddress.IPv4Address": _text("ipv4", "192.0.2.1"),
    "ipaddress.IPv4Network": _text("ipv4-network", "192.0.2.0/24"),
    "ipaddress.IPv4Interface": _text("ipv4-interface", "192.0.2.1/24"),
    "ipaddress.IPv6Address": _text("ipv6", "2001:db8::1"),
    "ipaddress.IPv6Network": _text("ipv6-network", "2001:db8::/32"),
    "ipaddress.IPv6Interface": _text("ipv6-interface", "2001:db8::1/32"),
    "types.SimpleNamespace": _NAMESPACE,
    "argparse.Namespace": _NAMESPACE,
    "arrow.Arrow": _text(*_DATE_TIME, libraries.read_arrow, _isoformat),
    "numpy.bool": _BOOLEAN,
    "numpy.bool_": _BOOLEAN,
    **{f"numpy.int{n}": _integer(-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{f"numpy.uint{n}": _integer(0, 2**n - 1) for n in (8, 16, 32, 64)},
    "numpy.float16": _float(65504.0),
    "numpy.float32": _float(3.4028234663852886e38),
    "numpy.complex64": _COMPLEX,
    "numpy.datetime64": _text("date-time", "2030-01-31T09:00:00", libraries.read_datetime64),
    "pandas.Timestamp": _text(*_DATE_TIME, libraries.read_timestamp, _isoformat),
    "pandas.Timedelta": _seconds(libraries.read_timedelta, libraries.write_timedelta),
    "pandas.NaTType": _MISSING._replace(read=libraries.read_nat),
    "pandas.NAType": _MISSING,
    "pandas.Series": Form(
        libraries.SERIES,
        'an array, or {"name": ..., "index": [...], "data": [...]}',
        libraries.read_series,
        libraries.write_series,
    ),
    "pandas.DataFrame": Form(
        libraries.FRAME,
        'an array of objects, or {"columns": [...], "index": [...], "data": [[...], ...]}',
        libraries.read_frame,
        libraries.write_frame,
    ),
}


def lineage(cls: type) -> tuple[str, ...]:
    """The class and its bases, each as `package.Name`."""
    return _names(cls.__mro__)


@lru_cache(maxsize=4096)
def _names(classes: tuple[type, ...]) -> tuple[str, ...]:
    return tuple(f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}" for cls in classes)


def form_of(cls: type) -> Form | None:
    return next((_FORMS[name] for name in lineage(cls) if name in _FORMS), None)
