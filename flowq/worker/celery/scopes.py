"""Makes a runtime whose handlers find things as they would in any Celery task."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any

from celery._state import _task_stack

from flowq import settings
from flowq.engine.runtime import Interruptible, Runtime
from flowq.engine.supervisor import Supervisor
from flowq.graph.catalog import Catalog
from flowq.store.records import Error
from flowq.threads import background
from flowq.worker.watchdog import Watchdog

logger = logging.getLogger("flowq.worker")

_LAST_WORDS_SECONDS = 3


def start_runtime(catalog: Catalog, *, is_shared: bool) -> tuple[Runtime, Future[None]]:
    """Call it on the loop. Returns the runtime and its supervision, to cancel when done."""
    runtime = Runtime(settings.current(), catalog)
    runtime.thread_scope = _thread_scope
    if _uses_django():
        runtime.loop_scope = _own_connections

    async def give_up(attempt: Interruptible) -> None:
        executor = attempt.ticket.step.executor_id
        why = f"{executor!r} ran past its timeout, in a blocking call that cannot be interrupted."
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                error, delay = Error("StepTimeout", why), attempt.delay_after_timeout()
                await runtime.side_store.steps.fail(attempt.ticket, error, retry_in=delay)
        if not runtime.settings.private:
            logger.critical("%s This process exits, so that its other steps can move on.", why)
            os._exit(os.EX_SOFTWARE)

    supervisor = Supervisor(runtime, threading.get_ident(), is_shared=is_shared, give_up=give_up)
    watchers = [supervisor.run]
    if not runtime.settings.private:
        watchdog = Watchdog(runtime)
        runtime.on_deadline = watchdog.expect
        watchers.append(watchdog.run)

    async def watch() -> None:
        await asyncio.gather(*(watcher() for watcher in watchers))

    return runtime, asyncio.run_coroutine_threadsafe(watch(), background().loop)


def _uses_django() -> bool:
    return "DJANGO_SETTINGS_MODULE" in os.environ and "django.db" in sys.modules


def _thread_scope() -> AbstractContextManager[None]:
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
        if _uses_django():
            _close_connections()


def _close_connections() -> None:
    from django.db import connections

    connections.close_all()


@asynccontextmanager
async def _own_connections() -> AsyncIterator[None]:
    """Django's async ORM works in a thread. Each step gets its own, as each request does."""
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
    from django.db import connections

    async with ThreadSensitiveContext() as context:
        try:
            yield
        finally:
            # Those on the loop never connect, and Celery's closing of them would raise.
            for unconnected in connections.all(initialized_only=True):
                del connections[unconnected.alias]
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(_close_connections)()
