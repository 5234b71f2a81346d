"""Starts the runtime that a process runs its steps in, and what enforces their timeouts."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress

from flowq import settings
from flowq.engine.runtime import Interruptible, Runtime
from flowq.engine.supervisor import Supervisor
from flowq.graph.catalog import Catalog
from flowq.store.records import Error
from flowq.threads import background
from flowq.worker import django_connections
from flowq.worker.watchdog import Watchdog

logger = logging.getLogger("flowq.worker")

_REPORT_SECONDS = 3

ThreadScope = Callable[[], AbstractContextManager[object]]


def start_runtime(
    catalog: Catalog, thread_scope: ThreadScope, *, is_shared: bool
) -> tuple[Runtime, Future[None]]:
    """Call it on the loop. Returns the runtime and its supervision, to cancel when done."""
    runtime = Runtime(settings.current(), catalog)
    runtime.thread_scope = thread_scope
    if django_connections.is_in_use():
        runtime.loop_scope = django_connections.own_connections

    async def give_up(attempt: Interruptible) -> None:
        executor = attempt.ticket.step.executor_id
        why = f"{executor!r} ran past its timeout, in a blocking call that cannot be interrupted."
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_SECONDS):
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
