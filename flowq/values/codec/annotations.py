"""Annotations as data, to name a value's class or a request's response type.

A node is `[form, ...]`: a class, a generic with its arguments, a union, a literal, Any or `...`.
"""

from collections.abc import Callable
from enum import Enum
from types import GenericAlias
from typing import Any, Literal

from flowq.errors import UnreadableValue, UnsupportedValue
from flowq.values.codec.classes import ClassName, find_class, name_class, own_class
from flowq.values.codec.declared import check_type
from flowq.values.hints import alternatives, generic_model, is_literal, is_model, split, union

Node = list[Any]
Find = Callable[[ClassName], type]
_NONE: Node = ["class", "types", "NoneType", False, None]


class NotLoaded:
    """The base of placeholders for the classes that this process lacks. They have no instances."""


def to_node(annotation: Any, within: tuple[Any, ...] = ()) -> Node:
    if annotation in within:
        return ["any"]  # A recursive alias is followed once.
    nodes = [_member_node(m, (*within, annotation)) for m in alternatives(annotation)]
    return nodes[0] if len(nodes) == 1 else ["union", *nodes]


def _member_node(member: Any, within: tuple[Any, ...]) -> Node:
    cls, args = split(member)
    if member is ...:
        return ["..."]
    if is_literal(member):
        return [
            "literal",
            *([to_node(type(v)), v.name] if isinstance(v, Enum) else v for v in args),
        ]
    if member is Any or not isinstance(cls, type):
        return ["any"]
    if cls is type(None):
        return _NONE
    origin, model_args = generic_model(cls)
    node = ["class", *name_class(cls)]
    if model_args:
        return ["model", node, to_node(origin), *(to_node(arg, within) for arg in model_args)]
    if member is cls or not (args or cls is tuple) or any(type(arg) is list for arg in args):
        return node
    return ["generic", node, *(to_node(arg, within) for arg in args)]


def from_node(node: Node, find: Find = find_class) -> Any:
    match node:
        case ["class", str(module), str(qualname), bool(in_script), token]:
            return find(ClassName(module, qualname, in_script, token))
        case ["any"]:
            return Any
        case ["..."]:
            return ...
        case ["union", *members]:
            return union([from_node(member, find) for member in members])
        case ["literal", *values]:
            return _literal(values, find)
        case ["generic", origin, *args]:
            cls = from_node(origin, find)
            # Not cls[args], which would run the class's own __class_getitem__.
            return GenericAlias(cls, tuple(from_node(arg, find) for arg in args))
        case ["model", ["class", *parts], origin, *args]:
            name = ClassName(*parts)
            return own_class(name) or _model(
                name, find, from_node(origin, find), tuple(from_node(arg, find) for arg in args)
            )
    raise ValueError("not an annotation")


def _literal(stored: list[Any], find: Find) -> Any:
    values, placeholders = [], []
    for value in stored:
        if type(value) is not list:
            values.append(value)
        elif issubclass(cls := from_node(value[0], find), Enum):
            values.append(cls[value[1]])
        else:
            placeholders.append(cls)
    return union([Literal[tuple(values)], *placeholders] if values else placeholders)


def _model(name: ClassName, find: Find, origin: Any, args: tuple[Any, ...]) -> Any:
    """`Box[int]` of a pydantic `Box`, which this process may not have written out yet."""
    if issubclass(origin, NotLoaded):
        return origin
    if not is_model(origin):
        raise ValueError("not a model")
    wanted = [to_node(arg) for arg in args]
    # A node keeps no NewType or Annotated, so the name decides among those that fit.
    for cls in sorted(origin.__subclasses__(), key=lambda c: c.__qualname__ != name.qualname):
        if [to_node(arg) for arg in generic_model(cls)[1]] == wanted:
            return cls
    try:
        # pydantic calls the schema hooks of the arguments, so only carried types may be given.
        for arg in args:
            check_type(arg)
    except UnsupportedValue:
        return find(name)
    return origin[args]


def find_or_placeholder(name: ClassName) -> type:
    try:
        return find_class(name)
    except UnreadableValue:
        # Under this module's name, so that no later search takes it for the real class.
        return type(name.qualname.rpartition(".")[2], (NotLoaded,), {})


def identity(node: Any) -> Any:
    """A node without what differs between processes: tokens, and the way to a script."""
    match node:
        case ["class", module, qualname, *_]:
            return [module.rpartition(".")[2], qualname]
        case ["model", _, *rest]:
            return identity(rest)
        case list():
            return [identity(part) for part in node]
    return node
