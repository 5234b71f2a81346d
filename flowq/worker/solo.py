"""Runs steps one at a time in a process of their own: a prefork child, or an isolated one."""

import asyncio
import contextvars
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

from flowq.engine.host import Host
from flowq.graph.catalog import Catalog
from flowq.graph.resources import close_resources
from flowq.store.records import Ticket
from flowq.telemetry.setup import ensure_telemetry, flush_telemetry
from flowq.threads import run_despite_exits
from flowq.worker.hosting import start_host

T = TypeVar("T")

_LOOK_SECONDS = 0.25

_host: Host | None = None


def _complete(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    task = loop.create_task(work, context=contextvars.copy_context())
    task.add_done_callback(lambda _: loop.stop())
    run_despite_exits(loop)
    return task.result()


async def _start(catalog: Catalog) -> Host:
    ensure_telemetry()
    # billiard turns SIGTERM into SystemExit, which would look like the handler's own failure.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return start_host(catalog, is_shared=False)[0]


def run(
    step: Callable[[Host, Ticket], Coroutine[Any, Any, None]], ticket: Ticket, catalog: Catalog
) -> None:
    global _host
    _host = _host or _complete(uvloop.new_event_loop(), _start(catalog))
    _complete(_host.loop, _until_settled(step(_host, ticket), ticket))


async def _until_settled(step: Coroutine[Any, Any, None], ticket: Ticket) -> None:
    """A handler that swallows its cancellation stays behind, and the process takes other steps."""
    task, was_settled = asyncio.create_task(step), False
    while not task.done():
        if was_settled:
            return
        was_settled = ticket.settled
        await asyncio.wait([task], timeout=_LOOK_SECONDS)
    task.result()


def finish(**_: Any) -> None:
    if _host:
        _complete(_host.loop, close_resources())
    flush_telemetry()
    # billiard sends a retiring child SIGTERM, and logs an error if that is what kills it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
