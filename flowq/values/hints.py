"""Reads annotations: the many ways to spell a type, reduced to a few."""

import dataclasses
import inspect
import sys
import typing
from collections import Counter
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Never, NewType, NoReturn, TypeVar, Union

_QUALIFIERS = frozenset({"Required", "NotRequired", "ReadOnly", "Final"})
_CONTAINER_MODULES = ("builtins", "collections", "collections.abc")
_NOT_CONTAINERS = ("Callable", "Awaitable", "Coroutine", "type")
_NOT_PROTOCOL_MEMBERS = ("__init__", "__subclasshook__", "__annotate__", "__annotate_func__")

UNREADABLE = (NameError, AttributeError, TypeError, SyntaxError)
"""What the reading of an annotation raises, as when a name exists only under TYPE_CHECKING."""


def extends(cls: type, module: str, name: str) -> bool:
    """Test for a base class without importing it: if it is not loaded, nothing extends it."""
    return getattr(sys.modules.get(module), name, None) in cls.__mro__


def is_model(cls: type) -> bool:
    return extends(cls, "pydantic.main", "BaseModel")


def is_alias(annotation: Any) -> bool:
    """True for what a `type X = ...` statement makes, or its backport in typing_extensions."""
    return type(annotation).__name__ == "TypeAliasType"


def is_typed_dict(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "__required_keys__")


def is_protocol(cls: type) -> bool:
    return bool(getattr(cls, "_is_protocol", False))


def is_container(cls: type) -> bool:
    """True for the standard classes whose type arguments, if they have any, are their items."""
    return cls.__module__ in _CONTAINER_MODULES and cls.__name__ not in _NOT_CONTAINERS


def has_fields(cls: type) -> bool:
    """True for dataclasses, named tuples, attrs classes and pydantic models."""
    marks = ("__dataclass_fields__", "_field_defaults", "__attrs_attrs__")
    return is_model(cls) or any(hasattr(cls, mark) for mark in marks)


def evaluate(
    annotation: Any, scope: dict[str, Any], nearby: dict[str, Any], *, extras: bool = True
) -> Any:
    """Turn the text in an annotation into types. With `extras`, `Annotated` is kept."""
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    return typing.get_type_hints(holder, scope, nearby, include_extras=extras)["it"]


def scope_of(owner: Any) -> dict[str, Any]:
    """The names that the annotations of a class or an alias can use, besides its own members."""
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    parameters = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    return {**module, owner.__name__: owner, **parameters}


def alternatives(annotation: Any, *, keep_new_types: bool = False) -> list[Any]:
    """The members of a type, seen as a union, with every wrapper taken off.

    Each is Any, a Literal, a class or a subscripted class. Never has none.
    """
    if type(annotation) is type and annotation is not object:
        return [annotation]
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None:
        return [NoneType]
    if annotation is Never or annotation is NoReturn:
        return []
    if annotation is object or isinstance(annotation, str | ForwardRef):
        return [Any]
    if annotation is typing.Self or annotation is typing.Final:
        return [Any]
    if annotation is typing.LiteralString:
        return [str]
    if origin is Union or origin is UnionType:
        inside = args
    elif origin is Annotated or (origin and getattr(origin, "_name", None) in _QUALIFIERS):
        inside = args[:1]
    elif isinstance(annotation, NewType) and not keep_new_types:
        inside = (annotation.__supertype__,)
    elif isinstance(annotation, TypeVar):
        inside = annotation.__constraints__ or (annotation.__bound__ or Any,)
    elif is_alias(alias := origin or annotation):
        given = dict(zip(alias.__type_params__, args, strict=False))
        inside = (substitute(_value_of(alias), given),)
    else:
        return [annotation]
    return [each for inner in inside for each in alternatives(inner, keep_new_types=keep_new_types)]


@cache
def _value_of(alias: Any) -> Any:
    """Before Python 3.12, an alias that names itself or a later class must put that in quotes."""
    value = alias.__value__
    try:
        return evaluate(value, scope_of(alias), {})
    except UNREADABLE:
        return value


def substitute(annotation: Any, given: dict[Any, Any]) -> Any:
    """Fill in the type variables of an annotation."""
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    if typing.get_origin(annotation) and (free := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(given.get(variable, variable) for variable in free)]
    return annotation


def union(members: typing.Sequence[Any]) -> Any:
    members = [member for member in members if member is not Never]
    if len(members) < 2:
        return members[0] if members else Never
    return Union[tuple(members)]  # noqa: UP007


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


def split_generic(member: Any) -> tuple[Any, tuple[Any, ...]]:
    """Like `split`, but it also takes apart a pydantic `Box[int]`, which is a class of its own."""
    cls, args = split(member)
    return generic_model(cls) if isinstance(cls, type) and not args else (cls, args)


def type_parameters(cls: Any) -> tuple[Any, ...]:
    metadata = vars(cls).get("__pydantic_generic_metadata__")
    return tuple(metadata["parameters"] if metadata else vars(cls).get("__parameters__", ()))


def inherited(cls: type, args: tuple[Any, ...], base: type) -> tuple[type, tuple[Any, ...]]:
    """How `cls[args]` fills in a base class, or the standard container that leads to that base.

    For `class Refunds(Page[Refund])` and the base `Page`, it is `Page, (Refund,)`.
    """
    if cls is base or is_container(cls):
        return cls, args
    given = dict(zip(type_parameters(cls), args, strict=False))
    for parent in (*vars(cls).get("__orig_bases__", ()), *cls.__bases__):
        origin, written = split_generic(parent)
        if isinstance(origin, type) and (
            base in origin.__mro__ or (is_container(base) and issubclass(origin, base))
        ):
            # To pydantic, `Box[T]` is `Box` itself.
            written = written or (type_parameters(origin) if is_model(origin) else ())
            return inherited(origin, tuple(substitute(each, given) for each in written), base)
    return cls, ()


def item_types(cls: type, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a standard container: its items, or keys and values. Else none."""
    if not is_container(cls):
        return ()
    return (args[0], Any) if cls is Counter and args else args


def required_keys(cls: Any) -> set[str]:
    """Read from the fields too: `__required_keys__` misses qualifiers in postponed annotations."""
    keys = set(cls.__required_keys__)
    for name, declared in field_types(cls).items():
        if typing.get_origin(declared) is typing.NotRequired:
            keys.discard(name)
        elif typing.get_origin(declared) is typing.Required:
            keys.add(name)
    return keys


def protocol_members(cls: type) -> set[str]:
    return {
        name
        for base in cls.__mro__
        if base not in (object, typing.Protocol, typing.Generic)
        for name, member in (*vars(base).items(), *inspect.get_annotations(base).items())
        if not name.startswith("_")
        or (inspect.isfunction(member) and name not in _NOT_PROTOCOL_MEMBERS)
    }


def varying_fields(member: Any) -> dict[str, Any]:
    """The fields of a generic record that its type arguments change, with their types."""
    origin, args = split_generic(member)
    if not args or not has_fields(origin):
        return {}
    bare = field_types(origin)
    return {name: each for name, each in field_types(*split(member)).items() if each != bare[name]}


def field_types(cls: Any, args: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The annotation of each field of a record or a TypedDict. One that cannot be read is Any."""
    if is_model(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__]
    else:
        names = list(getattr(cls, "_fields", None) or cls.__annotations__)
    return {name: _field_type(cls, args, name) for name in names}


def _field_type(cls: type, args: tuple[Any, ...], name: str) -> Any:
    """Resolve one field alone, so that a name under TYPE_CHECKING spoils no other."""
    for base in cls.__mro__:
        if name in (declared := getattr(base, "__annotations__", {})):
            scope = scope_of(base)
            try:
                hint = evaluate(declared[name], scope, {**vars(base), **scope})
            except UNREADABLE:
                break
            given = zip(type_parameters(base), inherited(cls, args, base)[1], strict=False)
            return substitute(hint, dict(given))
    return Any
