"""The bytes of arrays, which are copied once on the way in and once on the way out.

msgpack would copy them twice each way, so they follow it:

    0xc1 | the length of the msgpack, in 4 bytes | the msgpack | each buffer in turn

No msgpack begins with 0xc1. A buffer's place in the msgpack holds an extension with its length.
"""

from collections.abc import Callable
from typing import Any

import msgpack

from flowq.values.codec.format import Tag, big_int, pack

FIRST_BYTE = b"\xc1"
_LENGTH_BYTES = 4


class Buffer:
    """A part made of bytes that need not be copied yet. It is read back as one memoryview."""

    __slots__ = ("pieces", "size")

    def __init__(self, *pieces: Any) -> None:
        self.pieces = [memoryview(piece) for piece in pieces]
        self.size = sum(piece.nbytes for piece in self.pieces)


def join(tree: Any) -> bytes:
    """Like `pack`, for a tree that may hold buffers."""
    pieces: list[memoryview] = []

    def set_aside(part: Any) -> Any:
        if type(part) is not Buffer:
            return big_int(part)
        pieces.extend(part.pieces)
        return msgpack.ExtType(Tag.BUFFER.value, part.size.to_bytes(_LENGTH_BYTES))

    document = pack(tree, set_aside)
    if not pieces:
        return document
    return b"".join([FIRST_BYTE, len(document).to_bytes(_LENGTH_BYTES), document, *pieces])


def separate(payload: bytes) -> tuple[bytes | memoryview, Callable[[bytes], memoryview]]:
    """A payload's msgpack, and a function that takes the next buffer, given its stored length."""
    if payload[:1] != FIRST_BYTE:
        return payload, _no_buffer
    rest = memoryview(payload)[1 + _LENGTH_BYTES :]

    def take(length: bytes) -> memoryview:
        nonlocal rest
        size = int.from_bytes(length)
        if size > len(rest):
            raise ValueError("a buffer is cut short")
        taken, rest = rest[:size], rest[size:]
        return taken

    return take(payload[1 : 1 + _LENGTH_BYTES]), take


def _no_buffer(length: bytes) -> memoryview:
    raise ValueError("a buffer is missing")
