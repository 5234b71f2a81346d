"""The stored format.

None, bool, int, float, str, bytes, list and dict are themselves in msgpack. Any other value is an
array, `[marker, *parts]`. The marker is a msgpack extension, which no user's value is written as,
so no value can pass for one. Its code is a `Tag`. Its data is empty for a standard type, and
`[class, field names]` for a user's class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

import msgpack

from flowq.errors import UnreadableValue

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
NATIVE = SCALARS | {list, dict}


class Tag(IntEnum):
    """What a marker stands for. The numbers are stored: add to them, and never reuse one."""

    BIG_INT = 1
    DICT = 2
    TUPLE = 3
    SET = 4
    FROZENSET = 5
    BYTEARRAY = 6
    COMPLEX = 7
    RANGE = 8
    COUNTER = 9
    ORDERED_DICT = 10
    DEFAULTDICT = 11
    DEQUE = 12
    DATE = 13
    TIME = 14
    DATETIME = 15
    TIMEDELTA = 16
    TIMEZONE = 17
    ZONE_INFO = 18
    DECIMAL = 19
    UUID = 20
    PATH = 21
    PURE_POSIX_PATH = 22
    PURE_WINDOWS_PATH = 23
    UNSET = 24
    ENUM = 64
    DATACLASS = 65
    NAMED_TUPLE = 66
    MODEL = 67
    URL = 68
    REGISTERED = 69


Build = Callable[[list[Any]], Any]


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """How the values of one class are taken apart and put together."""

    tag: Tag
    split: Callable[[Any], Sequence[Any]]
    # Given the field names that were stored, which may be those of an older class.
    builder: Callable[[tuple[str, ...]], Build]
    fields: tuple[str, ...] = ()
    # The step in an error's path from the value to its nth part.
    step: Callable[[Sequence[Any], int], str] = lambda parts, index: ""
    # False for a value whose parts are not a level of nesting to the user, such as a date.
    nests: bool = True


class Refusal(Exception):
    """Why a value cannot be carried. The path is gathered, inside out, as the stack unwinds."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.trail: list[tuple[object, str]] = []


class Unset:
    """Stands for a field that the instance has no value for."""


UNSET = Unset()


def _big_int(number: int) -> list[Any]:
    data = number.to_bytes(number.bit_length() // 8 + 1, signed=True)
    return [msgpack.ExtType(Tag.BIG_INT, b""), data]


def pack(tree: Any) -> bytes:
    """Write native values and markers. A packer of its own makes each call re-entrant."""
    packer = msgpack.Packer(default=_big_int, unicode_errors="surrogatepass", buf_size=256)
    packed: bytes = packer.pack(tree)
    return packed


# Without `timestamp`, corrupt bytes could come back as msgpack's own Timestamp class.
unpack: Callable[..., Any] = partial(
    msgpack.unpackb, strict_map_key=False, unicode_errors="surrogatepass", timestamp=2
)


def corrupt(error: Exception) -> UnreadableValue:
    """The error for bytes that cannot be read. The cause's text may quote them, so is left out."""
    return UnreadableValue(
        f"The stored value is corrupt, or was not written by flowq ({type(error).__name__})."
    )
