"""Compiles an annotation to a test of values."""

import inspect
import typing
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any

from flowq.values.hints import (
    alternatives,
    field_types,
    generic_model,
    is_literal,
    is_protocol,
    is_typed_dict,
    split,
)

Matcher = Callable[[object], bool]

# As for a type checker, an int will do for a float, and either for a complex.
PROMOTED: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}
_CONTAINER_MODULES = ("builtins", "collections", "collections.abc")
_NOT_CONTAINERS = ("Callable", "Awaitable", "Coroutine", "type")

_compiling: ContextVar[tuple[Any, ...]] = ContextVar("flowq_compiling", default=())


def matcher(annotation: Any) -> Matcher:
    """Return a function that says whether a value is of the type. Equal types share one."""
    try:
        hash(annotation)
    except TypeError:  # Annotated can hold anything.
        return _compile(annotation)
    if annotation in (outer := _compiling.get()):
        return lambda value: _cached(annotation)(value)
    entered = _compiling.set((*outer, annotation))
    try:
        return _cached(annotation)
    finally:
        _compiling.reset(entered)


@cache
def _cached(annotation: Any) -> Matcher:
    return _compile(annotation)


def item_types(cls: type, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a standard container: its items, or keys and values. Else none."""
    if cls.__module__ not in _CONTAINER_MODULES or cls.__name__ in _NOT_CONTAINERS:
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


def _anything(value: object) -> bool:
    return True


def _compile(annotation: Any) -> Matcher:
    tests = [_compile_member(member) for member in alternatives(annotation)]
    if _anything in tests:
        return _anything
    if len(tests) == 1:
        return tests[0]

    def matches_one(value: object) -> bool:
        for test in tests:  # noqa: SIM110 (a generator costs three times as much)
            if test(value):
                return True
        return False

    return matches_one


def _compile_member(member: Any) -> Matcher:
    cls, args = split(member)
    if is_literal(member):
        return lambda value: any(type(value) is type(arg) and value == arg for arg in args)
    if member is Any or not isinstance(cls, type):
        return _anything
    if is_typed_dict(cls):
        return _typed_dict(cls, args)
    if is_protocol(cls):
        return _protocol(cls)
    if cls is tuple and args[-1:] != (...,):
        return _fixed_tuple([matcher(arg) for arg in args])
    tests = [matcher(arg) for arg in item_types(cls, args) if arg is not ...]
    if all(test is _anything for test in tests):
        classes = PROMOTED.get(cls) or generic_model(cls)[0]
        return lambda value: isinstance(value, classes)
    if issubclass(cls, Mapping):
        key, item = tests[0], tests[-1]
        return lambda value: (
            isinstance(value, cls) and all(map(key, value)) and all(map(item, value.values()))
        )
    each = tests[0]
    # An iterator is taken on trust, since looking would use it up.
    return lambda value: (
        isinstance(value, cls) and (not isinstance(value, Collection) or all(map(each, value)))
    )


def _fixed_tuple(tests: list[Matcher]) -> Matcher:
    return lambda value: (
        isinstance(value, tuple)
        and len(value) == len(tests)
        and all(test(item) for test, item in zip(tests, value, strict=True))
    )


def _typed_dict(cls: Any, args: tuple[Any, ...]) -> Matcher:
    required = required_keys(cls)
    tests = {name: matcher(declared) for name, declared in field_types(cls, args).items()}
    return lambda value: (
        isinstance(value, dict)
        and value.keys() >= required
        and all(test(value[name]) for name, test in tests.items() if name in value)
    )


def _protocol(cls: type) -> Matcher:
    """By the names of its members, since isinstance refuses most protocols."""
    names = {
        name
        for base in cls.__mro__
        if base not in (object, typing.Protocol, typing.Generic)
        for name, member in (*vars(base).items(), *inspect.get_annotations(base).items())
        if not name.startswith("_")
        or (inspect.isfunction(member) and name not in ("__init__", "__subclasshook__"))
    }
    return lambda value: all(hasattr(value, name) for name in names)
