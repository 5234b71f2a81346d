"""Makes a host whose handlers find things as they would in any Celery task."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from celery._state import _task_stack

from flowq import settings
from flowq.engine.host import Host, Interruptible
from flowq.engine.supervisor import Supervisor
from flowq.graph.catalog import Catalog
from flowq.store.records import Error
from flowq.threads import background

logger = logging.getLogger("flowq.worker")

_LAST_WORDS_SECONDS = 3


def start_host(catalog: Catalog, *, is_shared: bool) -> tuple[Host, Future[None]]:
    """Call it on the loop. Returns the host and its supervision, to cancel when done."""
    host = Host(settings.current(), catalog)
    host.thread_scope = _thread_scope
    if _uses_django():
        host.after_async_handler = _close_async_connections

    async def give_up(attempt: Interruptible) -> None:
        executor = attempt.ticket.step.executor_id
        why = f"{executor!r} ran past its timeout, in a blocking call that cannot be interrupted."
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                await host.side_store.steps.fail(attempt.ticket, Error("StepTimeout", why))
        if not host.settings.private:
            logger.critical("%s This process exits, so that its other steps can move on.", why)
            os._exit(os.EX_SOFTWARE)

    supervisor = Supervisor(host, threading.get_ident(), is_shared=is_shared, give_up=give_up)
    return host, asyncio.run_coroutine_threadsafe(supervisor.run(), background().loop)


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


async def _close_async_connections() -> None:
    """Django's async ORM keeps its connections in a thread of its own."""
    from asgiref.sync import sync_to_async
    from django.db import close_old_connections

    await sync_to_async(close_old_connections)()
