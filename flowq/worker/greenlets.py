"""Runs Celery's synchronous tracer on an event loop.

The tracer runs in a greenlet. When it reaches the task's body, `drive` steps the step's coroutine
there and passes up whatever that waits for. So the handler sees Celery's `current_task`, which
goes by greenlet, and the loop sees an ordinary coroutine.
"""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from greenlet import getcurrent, greenlet

_MOST_IDLE = 256
_DONE = object()


class _Runner(greenlet):
    """Used again and again, since a new greenlet has to map memory for its frames."""

    outcome: tuple[Any, BaseException | None] | None = None

    def run(self, job: Callable[[], Any] | None) -> None:
        while job:
            try:
                self.outcome = job(), None
            except BaseException as error:
                self.outcome = None, error
            job = None
            job = self.parent.switch(_DONE)


class Greenlets:
    """Belongs to one loop's thread."""

    def __init__(self) -> None:
        self._idle: list[_Runner] = []

    @types.coroutine
    def run(self, job: Callable[[], Any]) -> Generator[Any, None, Any]:
        runner = self._idle.pop() if self._idle else _Runner()
        runner.gr_context = getcurrent().gr_context
        awaited = runner.switch(job)
        while awaited is not _DONE:
            try:
                yield awaited
            except GeneratorExit:
                raise
            except BaseException as error:
                awaited = runner.switch(error)
            else:
                awaited = runner.switch(None)
        (result, failure), runner.outcome, runner.gr_context = runner.outcome, None, None  # type: ignore[misc]
        if len(self._idle) < _MOST_IDLE:
            self._idle.append(runner)
        else:
            runner.switch(None)
        if failure:
            raise failure
        return result


def is_on_the_loop() -> bool:
    return type(getcurrent()) is _Runner


def suspend(start: Callable[[], Awaitable[Any]]) -> tuple[Any] | None:
    """From plain code in a step's own task, wait for something while the loop runs other steps.

    Anywhere else, such as in a thread or in a task that the handler has started, this gives None.
    """
    if not is_on_the_loop():
        return None

    async def wait() -> None:
        found.append(await start())

    found: list[Any] = []
    drive(wait())
    return (found[0],)


def drive(coroutine: Coroutine[Any, Any, None]) -> None:
    pass_up, error = getcurrent().parent.switch, None
    while True:
        try:
            awaited = coroutine.send(None) if error is None else coroutine.throw(error)
        except StopIteration:
            return
        error = pass_up(awaited)
