"""Refuses a declared type whose values could never be carried, before any is sent."""

import inspect
from types import NoneType
from typing import Any

from flowq.errors import UnsupportedValue
from flowq.values.codec.classes import subclasses
from flowq.values.codec.format import MAX_DEPTH, NATIVE, Tag
from flowq.values.codec.kinds import is_secret, kind_of, not_carried
from flowq.values.hints import (
    alternatives,
    field_types,
    is_literal,
    is_protocol,
    is_typed_dict,
    split,
)

_RECORDS = (Tag.DATACLASS, Tag.NAMED_TUPLE, Tag.MODEL)


def check_type(annotation: Any) -> None:
    """Raise UnsupportedValue if no value of this type could be carried, None and empties aside."""
    if problem := _problem(annotation, "", []):
        raise UnsupportedValue(problem)


def _problem(annotation: Any, field: str, seen: list[Any]) -> str | None:
    if annotation in seen or len(seen) > MAX_DEPTH // 10:
        return None
    problems = [
        _member_problem(member, field, [*seen, annotation])
        for member in alternatives(annotation)
        if member is not NoneType
    ]
    return problems[0] if problems and all(problems) else None


def _member_problem(member: Any, field: str, seen: list[Any]) -> str | None:
    if member is Any or member is ... or is_literal(member):
        return None
    cls, args = split(member)
    if not isinstance(cls, type):
        # Before Python 3.13, threading.Lock and its like are functions.
        return _refusal(cls, field) if inspect.isroutine(cls) else None
    kind = kind_of(cls)
    if is_typed_dict(cls) or (kind and kind.tag in _RECORDS):
        inside = {
            f"{field or cls.__name__}.{name}": declared
            for name, declared in field_types(cls, args).items()
        }.items()
        return next(filter(None, (_problem(hint, path, seen) for path, hint in inside)), None)
    if not (kind or cls in NATIVE or _may_stand_for_carried(cls)):
        return _refusal(cls, field)
    if cls.__module__ in ("builtins", "collections", "collections.abc") or is_secret(cls):
        return next(filter(None, (_problem(arg, field, seen) for arg in args)), None)
    return None


def _may_stand_for_carried(cls: type) -> bool:
    return (
        is_protocol(cls)
        or inspect.isabstract(cls)
        or any(base.__module__ == "abc" for base in cls.__bases__)
        # EmailStr, AwareDatetime and their like only validate: the values are of other classes.
        or hasattr(cls, "__get_pydantic_core_schema__")
        or any(map(kind_of, subclasses(cls)))
    )


def _refusal(cls: Any, field: str) -> str:
    return f"{f'The field {field}' if field else 'A declared value'} {not_carried(cls)}"
