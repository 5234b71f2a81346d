"""Compiles an annotation to a test of values."""

import typing
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from flowq.values.hints import (
    alternatives,
    field_types,
    inherited,
    is_container,
    is_literal,
    is_protocol,
    is_typed_dict,
    item_types,
    protocol_members,
    required_keys,
    split,
    split_generic,
    type_parameters,
    union,
    varying_fields,
)
from flowq.values.types.subtyping import FIXED_ITEMS, PROMOTED, is_subtype, may_match

Matcher = Callable[[object], bool]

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


def element_type(annotation: Any) -> Any:
    """The type of the items of a list that the annotation accepts, or Never if it accepts none."""
    elements = []
    for member in alternatives(annotation):
        cls, args = split(member)
        if matcher(member)([]):
            items = item_types(cls, args) if isinstance(cls, type) else ()
            elements.append(items[0] if items else Any)
    return Any if Any in elements else union(elements)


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
    cls, args = split_generic(member)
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
    if args and type_parameters(cls):
        return _generic(member)
    tests = [matcher(arg) for arg in item_types(cls, args) if arg is not ...]
    if all(test is _anything for test in tests):
        classes = PROMOTED.get(cls, cls)
        return lambda value: isinstance(value, classes)
    if issubclass(cls, Mapping):
        key, item = tests[0], tests[-1]
        return lambda value: (
            isinstance(value, cls) and all(map(key, value)) and all(map(item, value.values()))
        )
    each = tests[0]
    # An empty str is no more a Sequence[int] than any other str is.
    known = {kind: is_subtype(kind, member) for kind in FIXED_ITEMS}

    def matches(value: Any) -> bool:
        if not isinstance(value, cls):
            return False
        if type(value) in known:
            return known[type(value)]
        # An iterator is taken on trust, since looking would use it up.
        return not isinstance(value, Collection) or all(map(each, value))

    return matches


def _generic(member: Any) -> Matcher:
    """By the arguments of the value's class, where it has them, and else by its fields."""
    cls, args = split_generic(member)

    @lru_cache(maxsize=256)
    def verdict_on(kind: type) -> bool | None:
        own = inherited(*split_generic(kind), cls)[1]
        unproven = [pair for pair in zip(own, args, strict=False) if not is_subtype(*pair)]
        if own and not unproven:
            return True
        is_open = all(_is_vague(given) and may_match(given, wanted) for given, wanted in unproven)
        return None if is_open else False

    @cache  # On first use, as a field may have this very type.
    def field_tests() -> list[tuple[str, Matcher]]:
        return [(name, matcher(each)) for name, each in varying_fields(member).items()]

    def matches(value: Any) -> bool:
        if not isinstance(value, cls):
            return False
        kind: type = type(value)
        if (verdict := verdict_on(kind)) is not None:
            return verdict
        for name, test in field_tests():  # noqa: SIM110 (a generator costs three times as much)
            if not test(getattr(value, name, None)):
                return False
        return True

    return matches


def _is_vague(annotation: Any) -> bool:
    """Whether it leaves something unsaid, as `Any`, `T` and a bare `list` do."""
    if annotation is Any or annotation is object or isinstance(annotation, typing.TypeVar):
        return True
    cls, args = split_generic(annotation)
    if args or not isinstance(cls, type):
        return any(map(_is_vague, args))
    return bool(type_parameters(cls)) or (is_container(cls) and hasattr(cls, "__class_getitem__"))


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
    names = protocol_members(cls)
    return lambda value: all(hasattr(value, name) for name in names)
