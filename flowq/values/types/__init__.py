"""Declared types: which values they accept, which may meet on an edge, and how they are named."""

from typing import Any, get_args

from flowq.values.codec.annotations import NotLoaded, find_or_placeholder, from_node, to_node
from flowq.values.codec.format import corrupt, pack, unpack
from flowq.values.types.matching import element_type, matcher
from flowq.values.types.names import describe, describe_value
from flowq.values.types.subtyping import may_match

__all__ = [
    "describe",
    "describe_value",
    "dump_type",
    "element_type",
    "is_loaded",
    "load_type",
    "matcher",
    "may_match",
]


def dump_type(annotation: Any) -> bytes:
    """Store an annotation for `load_type` in another process."""
    return pack(to_node(annotation))


def load_type(data: bytes) -> Any:
    """Read an annotation. A class that is not loaded becomes a placeholder that nothing matches."""
    try:
        return from_node(unpack(data), find_or_placeholder)
    except Exception as error:
        raise corrupt(error) from error


def is_loaded(annotation: Any) -> bool:
    """Whether this process has every class in an annotation from `load_type`."""
    is_placeholder = NotLoaded in getattr(annotation, "__mro__", ())
    return not is_placeholder and all(map(is_loaded, get_args(annotation)))
