"""Lists that grow at their end, written so that their items can be found in any payload's bytes.

Such a list is `[marker, count, *items]`, never by columns. So the bytes of its items begin with
those that it had when it was shorter, and a store can keep them once.
"""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import TypeVar

import msgpack

from flowq.values.codec.format import Tag, container, pack

T = TypeVar("T")


class GrowingList(list[T]):
    """A list for what is mostly appended to, such as a conversation.

    Its items are stored once, however many messages, outputs and attributes hold the list as it
    grows. It may be changed like any list, and the items from a change onwards are stored anew.
    """

    __slots__ = ()


KIND = container(
    Tag.GROWING_LIST,
    lambda items: [len(items), *items],
    lambda parts: GrowingList(parts[1:]),
    step=lambda parts, index: f"[{index - 1}]",
    name="growing list",
)
_MARKER = pack(msgpack.ExtType(KIND.tag.value, KIND.name.encode()))


def item_bounds(payload: bytes) -> Iterator[list[int]]:
    """For each outermost growing list: where its items begin, and then where each of them ends.

    It also finds those in a payload that is a bytes value of this one, such as an attribute's.
    Other bytes can look like such a list, so the bounds are good for cutting and nothing else.
    """
    position = 0
    while (found := payload.find(_MARKER, position)) >= 0:
        start, stream = found + len(_MARKER), BytesIO(payload)
        stream.seek(start)
        reader, bounds = msgpack.Unpacker(stream, read_size=4096), []
        with suppress(ValueError, TypeError, msgpack.UnpackException):
            count = reader.unpack()
            bounds.append(start + reader.tell())
            for _ in range(count):
                reader.skip()
                bounds.append(start + reader.tell())
        # What has been read is not searched again, so the work is linear whatever the bytes are.
        position = max(start, stream.tell() - 4096, *bounds[-1:])
        if bounds:
            yield bounds
