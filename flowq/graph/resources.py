"""Things that belong to a process rather than a run: HTTP clients, models, pools."""

import inspect
import logging
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from flowq.errors import InvalidInput

T = TypeVar("T")

logger = logging.getLogger("flowq.worker")

_made: dict["Resource", Any] = {}
_making: dict["Resource", threading.Lock] = {}
_inherited: list[object] = []


class Resource:
    """Stands for its value wherever it is kept: on an executor, on its class, or in a module."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._flowq_factory = factory

    def _flowq_value(self) -> Any:
        if self not in _made:
            with _making.setdefault(self, threading.Lock()):
                if self not in _made:
                    _made[self] = self._flowq_factory()
        return _made[self]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._flowq_value()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that probe an object must not cause it to be made
            raise AttributeError(name)
        return getattr(self._flowq_value(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._flowq_value()(*args, **kwargs)


def resource(factory: Callable[[], T]) -> T:
    """Declare something that is made once per worker process, on first use.

    At shutdown its `aclose()` or `close()` is called, if it has one.
    """
    if not callable(factory) or inspect.iscoroutinefunction(factory):
        raise InvalidInput(
            f"resource() got a {type(factory).__name__}, but needs a class or a plain function to "
            "call with no arguments, such as `lambda: httpx.AsyncClient(timeout=5)`."
        )
    return cast(T, Resource(factory))


async def close_resources() -> None:
    while _made:
        _, value = _made.popitem()
        try:
            close = getattr(value, "aclose", None) or getattr(value, "close", None)
            if close and inspect.isawaitable(closing := close()):
                await closing
        except Exception:
            logger.exception("Closing a %s failed.", type(value).__name__)


def _make_anew_in_child() -> None:
    _inherited.append(dict(_made))
    _made.clear()
    _making.clear()


os.register_at_fork(after_in_child=_make_anew_in_child)
