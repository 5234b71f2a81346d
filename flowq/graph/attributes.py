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
from flowq.graph.rebinding import Rebinding
from flowq.graph.resources import Resource
from flowq.values import codec

_SHARED_KINDS = (
    *(type, types.ModuleType, functools.partial, logging.Logger, logging.LoggerAdapter, re.Pattern),
    *(Executor, Limit, Resource, Retry),
)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_REBOUND = "_flowq_rebound"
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


def constants_of(cls: type) -> set[str]:
    """The names that a class declares as a ClassVar or as Final."""
    return {
        name
        for base in cls.__mro__
        for name, annotation in inspect.get_annotations(base).items()
        if re.match(r"(\w+\.)?(ClassVar|Final)\b", str(annotation))
    }


def _class_defaults(cls: type) -> Iterator[tuple[str, Any]]:
    constants = constants_of(cls)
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
        self.resources: dict[str, Resource] = {}
        self._own = {"_flowq_resources": self.resources}
        fields = {**dict(_class_defaults(self._cls)), **vars(executor)}
        for name, value in fields.items():
            if name == "id" or name.startswith(("_flowq_", "__orig_class__")):
                self._own[name] = value
            elif type(value) is Resource:
                self.resources[name] = value
            elif _holds_shared(value):
                self.shared[name] = _copy(value)
            else:
                self.initial[name] = _encode(name, value)
        state = {name: fields[name] for name in self.initial}
        self._rebinding = Rebinding(executor, state, self.shared)
        self._check_rebinding()

    def _check_rebinding(self) -> None:
        copy = self.restore(None) if self._rebinding.names else None
        for name in self._rebinding.names:
            if self._rebinding.has_missed(vars(copy)[name], copy):
                raise UnsupportedValue(
                    f"self.{name} leads back to the executor through something that cannot be "
                    "copied, such as a cache, a weak reference or a generator, so it would miss "
                    "each run's own state. Keep a plain method or function there, or make it "
                    "inside the handler."
                )

    def restore(self, stored: bytes | None) -> Executor:
        """A fresh copy, with what the run's earlier steps changed."""
        copy = object.__new__(self._cls)
        fields = vars(copy)
        fields.update(self._own)
        for name, payload in (self.initial | (msgpack.unpackb(stored) if stored else {})).items():
            if payload is not None:
                fields[name] = codec.decode(payload)
        shared = self.shared
        if self._rebinding.names:
            rebound = self._rebinding.to(copy, lambda name: codec.decode(self.initial[name]))
            shared = {name: rebound(value) for name, value in shared.items()}
            fields[_REBOUND] = rebound
        for name, value in shared.items():
            fields[name] = _copy(value)
        return copy

    def changes(self, copy: Executor, *, may_change: bool) -> bytes | None:
        """How the copy differs from the initial attributes, if it does. A deleted one is None."""
        changed: dict[str, bytes | None] = dict.fromkeys(self.initial.keys() - vars(copy).keys())
        rebound = vars(copy).get(_REBOUND)
        if rebound and (lost := rebound.lost_change()):
            raise UnsupportedValue(
                f"{lost} was set, but that object leads back to the executor, so it is made anew "
                "for each step. Keep what changes in an attribute of the executor."
            )
        for name, value in vars(copy).items():
            if name in self._own or name == _REBOUND:
                continue
            if name in self.resources or name in self.shared:
                before = self.shared.get(name)
                if name in self.resources or value != (rebound(before) if rebound else before):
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
