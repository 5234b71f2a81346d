"""The less common types of the standard library. Unlike those in `standard`, they have names."""

import gc
import http  # noqa: F401 (so that its enums are found)
import ipaddress
import re
import sys
from argparse import Namespace
from array import array
from collections import ChainMap, UserDict, UserList, UserString
from collections.abc import Sequence
from fractions import Fraction
from time import struct_time
from types import MappingProxyType, SimpleNamespace
from typing import Any

from flowq.errors import UnreadableValue
from flowq.values.codec.buffers import Buffer
from flowq.values.codec.format import Kind
from flowq.values.codec.libraries import as_text, carried

_ADDRESSES = (
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
    *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
)


def _by_attributes(cls: type) -> Kind:
    """Parts: a dict of its attributes, which are all that it holds."""

    def build(parts: Sequence[Any]) -> Any:
        (attributes,) = parts
        value = cls.__new__(cls)  # type: ignore[call-overload]
        vars(value).update(attributes.items())
        return value

    return carried(f"{cls.__module__}.{cls.__name__}", lambda value: [vars(value)], build)


def _split_array(value: "array[Any]") -> list[Any]:
    # A slice, since an array cannot grow while a view of it lasts, as one may in a traceback.
    return [value.typecode, value.itemsize, sys.byteorder, Buffer(value[:])]


def _build_array(parts: Sequence[Any]) -> "array[Any]":
    typecode, itemsize, byteorder, data = parts
    value = array(typecode)
    if value.itemsize != itemsize:
        raise UnreadableValue(
            f"The stored value is an array of type {typecode!r}, whose items have another size on "
            "this machine. Use a type of fixed size, such as 'q'."
        )
    value.frombytes(data)
    if byteorder != sys.byteorder:
        value.byteswap()
    return value


KINDS: dict[type, Kind] = {
    Fraction: carried("fractions.Fraction", Fraction.as_integer_ratio, lambda p: Fraction(*p)),
    re.Pattern: carried(
        "re.Pattern",
        lambda v: [v.pattern, v.flags],
        # With DEBUG, compiling prints.
        lambda p: re.compile(p[0], p[1] & ~re.DEBUG.value),
    ),
    array: carried("array.array", _split_array, _build_array),
    slice: carried("builtins.slice", lambda v: [v.start, v.stop, v.step], lambda p: slice(*p)),
    struct_time: carried(
        "time.struct_time", lambda v: [*v, v.tm_zone, v.tm_gmtoff], lambda p: struct_time(tuple(p))
    ),
    # Only the collector can reach the mapping behind a proxy, whose class is part of the value.
    MappingProxyType: carried(
        "types.MappingProxyType", gc.get_referents, lambda p: MappingProxyType(*p)
    ),
    **{cls: as_text(f"ipaddress.{cls.__name__}", cls) for cls in _ADDRESSES},
    **{
        cls: _by_attributes(cls)
        for cls in (SimpleNamespace, Namespace, ChainMap, UserDict, UserList, UserString)
    },
}
