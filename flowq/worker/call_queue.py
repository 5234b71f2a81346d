"""Passes calls from one thread to another in batches."""

import logging
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

logger = logging.getLogger("flowq.worker")


class CallQueue:
    """Calls that one thread leaves for another, which is woken once however many there are."""

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._is_woken = False

    def add(self, function: Callable[..., object], *arguments: Any) -> None:
        self._calls.put(partial(function, *arguments))
        if not self._is_woken:
            self._is_woken = True
            self._wake(self.run)

    def run(self) -> None:
        self._is_woken = False
        while not self._calls.empty():
            try:
                self._calls.get()()
            except Exception:
                logger.exception("Could not finish with a task.")
