"""Reads annotations: the many ways to spell a type, reduced to a few."""

import dataclasses
import sys
import typing
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Never, NewType, NoReturn, TypeVar, Union

from flowq.values.codec.kinds import is_model

_QUALIFIERS = frozenset({"Required", "NotRequired", "ReadOnly", "Final"})


def is_alias(annotation: Any) -> bool:
    """True for what a `type X = ...` statement makes, or its backport in typing_extensions."""
    return type(annotation).__name__ == "TypeAliasType"


def is_typed_dict(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "__required_keys__")


def is_protocol(cls: type) -> bool:
    return bool(getattr(cls, "_is_protocol", False))


def alternatives(annotation: Any) -> list[Any]:
    """The members of a type, seen as a union, with every wrapper taken off.

    Each is Any, a Literal, a class or a subscripted class. Never has none.
    """
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None:
        return [NoneType]
    if annotation is Never or annotation is NoReturn:
        return []
    if annotation is object or isinstance(annotation, str | ForwardRef):
        return [Any]
    if annotation is typing.LiteralString:
        return [str]
    if origin is Union or origin is UnionType:
        return [member for arg in args for member in alternatives(arg)]
    if origin is Annotated or (origin and getattr(origin, "_name", None) in _QUALIFIERS):
        return alternatives(args[0])
    if isinstance(annotation, NewType):
        return alternatives(annotation.__supertype__)
    if isinstance(annotation, TypeVar):
        return alternatives(union(annotation.__constraints__ or [annotation.__bound__ or Any]))
    if is_alias(annotation):
        return alternatives(annotation.__value__)
    if is_alias(origin):
        given = dict(zip(origin.__type_params__, args, strict=False))
        return alternatives(substitute(origin.__value__, given))
    if annotation is typing.Self or annotation is typing.Final:
        return [Any]
    return [annotation]


def substitute(annotation: Any, given: dict[Any, Any]) -> Any:
    """Fill in the type variables of an annotation."""
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    if typing.get_origin(annotation) and (free := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(given.get(variable, variable) for variable in free)]
    return annotation


def union(members: typing.Sequence[Any]) -> Any:
    members = [member for member in members if member is not Never]
    return Union[tuple(members)] if members else Never  # noqa: UP007


def split(member: Any) -> tuple[Any, tuple[Any, ...]]:
    """One alternative's class (or Literal, or Any) and its arguments."""
    origin, args = typing.get_origin(member) or member, typing.get_args(member)
    if origin is tuple and not args and not hasattr(member, "__args__"):
        return tuple, (Any, ...)
    return origin, args


def is_literal(member: Any) -> bool:
    return typing.get_origin(member) is Literal


def generic_model(cls: Any) -> tuple[Any, tuple[Any, ...]]:
    """`Box, (int,)` for the pydantic class `Box[int]`, and `cls, ()` for any other."""
    metadata = vars(cls).get("__pydantic_generic_metadata__")
    return (metadata["origin"], metadata["args"]) if metadata and metadata["origin"] else (cls, ())


def field_types(cls: Any, args: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The annotation of each field of a record or a TypedDict. One that cannot be read is Any."""
    if is_model(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    else:
        names = list(getattr(cls, "_fields", None) or cls.__annotations__)
    given = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
    return {name: substitute(_field_type(cls, name), given) for name in names}


def _field_type(cls: type, name: str) -> Any:
    """Resolve one field alone, so that a name under TYPE_CHECKING spoils no other."""
    for base in cls.__mro__:
        if name in (declared := getattr(base, "__annotations__", {})):
            holder = type("Holder", (), {"__annotations__": {name: declared[name]}})
            scope = getattr(sys.modules.get(base.__module__), "__dict__", {})
            nearby = {**vars(base), **scope, base.__name__: base}
            try:
                return typing.get_type_hints(holder, scope, nearby, include_extras=True)[name]
            except (NameError, AttributeError, TypeError, SyntaxError):
                break
    return Any
