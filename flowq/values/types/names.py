"""Short names of types, for error messages."""

import typing
from enum import Enum
from itertools import islice
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union

_ITEMS_LOOKED_AT = 1000
_NAMES_SHOWN = 4
_LEVELS_SHOWN = 3


def describe(annotation: Any) -> str:
    """An annotation as one would write it, without modules: `list[str] | None`."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is NoneType:
        return "None"
    if annotation is ...:
        return "..."
    if isinstance(annotation, str | ForwardRef):
        return annotation if isinstance(annotation, str) else annotation.__forward_arg__
    if isinstance(annotation, list):
        return f"[{', '.join(map(describe, annotation))}]"
    if origin is Annotated:
        return describe(args[0])
    if origin is Union or origin is UnionType:
        return " | ".join(map(describe, args))
    if origin is Literal:
        values = (f"{type(v).__name__}.{v.name}" if isinstance(v, Enum) else repr(v) for v in args)
        return f"Literal[{', '.join(values)}]"
    if origin is not None and hasattr(annotation, "__args__"):
        return f"{describe(origin)}[{', '.join(map(describe, args)) or '()'}]"
    return str(getattr(origin or annotation, "__name__", type(annotation).__name__))


def describe_value(value: object) -> str:
    """The type of a value, with that of its items: `list[int | str]`. Never its content."""
    return _describe_value(value, _LEVELS_SHOWN, _ITEMS_LOOKED_AT)


def _describe_value(value: Any, levels: int, budget: int) -> str:
    cls = type(value)
    name = describe(cls)
    if cls not in (list, tuple, set, frozenset, dict) or not value or not levels:
        return name

    def names(items: Any) -> list[str]:
        return [_describe_value(item, levels - 1, budget // 10) for item in islice(items, budget)]

    def either(items: Any) -> str:
        distinct = sorted(set(names(items)))
        return " | ".join(distinct[:_NAMES_SHOWN] + ["..."] * (len(distinct) > _NAMES_SHOWN))

    if cls is dict:
        return f"dict[{either(value)}, {either(value.values())}]"
    if cls is tuple:
        short = len(value) <= _NAMES_SHOWN
        return f"tuple[{', '.join(names(value) if short else [either(value), '...'])}]"
    return f"{name}[{either(value)}]"
