"""Carries Celery's `current_task` from a step's loop into the thread of its `def` handler."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from celery._state import _task_stack

from flowq.worker import django_connections
from flowq.worker.celery.inline_dispatch import run_dispatch
from flowq.worker.runtime import TaskHooks


def thread_scope() -> AbstractContextManager[None]:
    """Call it on the loop, and enter what it returns in the thread."""
    task = _task_stack.top
    return _as_task(task, task.request)


@contextmanager
def _as_task(task: Any, request: Any) -> Iterator[None]:
    _task_stack.push(task)
    task.request_stack.push(request)
    try:
        yield
    finally:
        task.request_stack.pop()
        _task_stack.pop()
        if django_connections.is_in_use():
            django_connections.close_all()


HOOKS = TaskHooks(thread_scope, run_dispatch)
