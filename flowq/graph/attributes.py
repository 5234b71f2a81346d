"""An executor's attributes as its state in one run."""

import functools
import inspect
import logging
import re
import types
from collections.abc import Iterator
from typing import Any

import msgpack

from flowq.errors import UnsupportedValue
from flowq.graph.executors import Executor
from flowq.graph.options import Limit, Retry
from flowq.graph.resources import Resource
from flowq.values import codec

_SHARED_KINDS = (
    *(type, types.ModuleType, functools.partial, logging.Logger, logging.LoggerAdapter, re.Pattern),
    *(Executor, Limit, Resource, Retry),
)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_ADVICE = (
    "An executor's attributes are its state in a run. Declare a client or a model with "
    "flowq.resource(...), and a constant as a ClassVar."
)


def _is_shared(value: object) -> bool:
    return (
        issubclass(type(value), _SHARED_KINDS)
        or inspect.isroutine(value)
        or getattr(type(value), "__flowq_shared__", False)
    )


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _holds_shared(value: object, depth: int = 8) -> bool:
    if type(value) in _CONTAINERS and depth:
        return any(_holds_shared(item, depth - 1) for item in _items(value))
    return _is_shared(value)


def _copy(value: Any) -> Any:
    """Copy everything but what is shared, so that a change shows and reaches no other run."""
    if _is_shared(value):
        return value
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    if type(value) in _CONTAINERS:
        return type(value)(map(_copy, value))
    return codec.decode(codec.encode(value, "an item"))


def _class_defaults(cls: type) -> Iterator[tuple[str, Any]]:
    constants = {
        name
        for base in cls.__mro__
        for name, annotation in inspect.get_annotations(base).items()
        if re.match(r"(\w+\.)?(ClassVar|Final)\b", str(annotation))
    }
    for name in dir(cls):
        value = inspect.getattr_static(cls, name)
        is_internal = name.startswith(("__", "_abc_", "_is_protocol", "_is_runtime_protocol"))
        if is_internal or name in constants:
            continue
        if isinstance(value, types.MemberDescriptorType):
            raise UnsupportedValue(f"self.{name} is a slot. Remove __slots__ from {cls.__name__}.")
        if not hasattr(type(value), "__get__"):
            yield name, value


class Attributes:
    """The attributes as they were at `build()`, from which each attempt's copy is made."""

    UNCHANGED: bytes = msgpack.packb({})

    def __init__(self, executor: Executor) -> None:
        self._cls = type(executor)
        self.initial: dict[str, bytes] = {}
        self.shared: dict[str, Any] = {}
        self._resources: dict[str, Resource] = {}
        self._own = {"_flowq_resources": self._resources}
        for name, value in {**dict(_class_defaults(self._cls)), **vars(executor)}.items():
            if name == "id" or name.startswith(("_flowq_", "__orig_class__")):
                self._own[name] = value
            elif type(value) is Resource:
                self._resources[name] = value
            elif _holds_shared(value):
                self.shared[name] = _copy(value)
            else:
                self.initial[name] = _encode(name, value)

    def restore(self, stored: bytes | None) -> Executor:
        """A fresh copy, with what the run's earlier steps changed."""
        copy = object.__new__(self._cls)
        fields = vars(copy)
        fields.update(self._own)
        for name, value in self.shared.items():
            fields[name] = _copy(value)
        for name, payload in (self.initial | (msgpack.unpackb(stored) if stored else {})).items():
            if payload is not None:
                fields[name] = codec.decode(payload)
        return copy

    def changes(self, copy: Executor, *, may_change: bool) -> bytes | None:
        """How the copy differs from the initial attributes, if it does. A deleted one is None."""
        changed: dict[str, bytes | None] = dict.fromkeys(self.initial.keys() - vars(copy).keys())
        for name, value in vars(copy).items():
            if name in self._own:
                continue
            if name in self._resources or name in self.shared:
                if name in self._resources or value != self.shared[name]:
                    raise UnsupportedValue(
                        f"self.{name} is shared between runs, so a change to it cannot be kept. "
                        "Keep what changes in an attribute that holds only data."
                    )
            elif (payload := _encode(name, value)) != self.initial.get(name):
                changed[name] = payload
        if changed and not may_change:
            raise UnsupportedValue(
                f"The mapper {copy.id!r} changed self.{next(iter(changed))}, but its items run "
                "side by side. Put that in its result, or use ctx.update_state."
            )
        return msgpack.packb(changed) if changed else None


def _encode(name: str, value: object) -> bytes:
    try:
        return codec.encode(value, f"self.{name}")
    except UnsupportedValue as error:
        raise UnsupportedValue(f"{error} {_ADVICE}") from None
