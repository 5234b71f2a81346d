"""What the steps of one process share."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakValueDictionary

from flowq.errors import WorkflowChanged
from flowq.graph.catalog import Catalog
from flowq.graph.graph import Graph
from flowq.settings import Settings
from flowq.store import Store
from flowq.store.records import Ending, Meta, Ticket
from flowq.store.writes import Commit
from flowq.telemetry import metrics
from flowq.telemetry.spans import RunTrace

logger = logging.getLogger("flowq.engine")


class Interruptible(Protocol):
    ticket: Ticket
    deadline: float | None

    def cancel(self) -> None: ...
    def delay_after_timeout(self) -> float | None: ...


class Runtime:
    """Make it on the loop that will run the steps."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings = settings
        self.catalog = catalog
        self.loop = asyncio.get_running_loop()
        self.store = Store(settings, report)
        self.handling: dict[asyncio.Task[Any] | None, Interruptible] = {}
        """The attempts whose handlers are running."""
        self.update_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.is_closing = False
        self.thread_scope: Callable[[], AbstractContextManager[object]] = nullcontext
        """Called on the loop; what it returns is entered around a `def` handler, in its thread."""
        self.on_deadline: Callable[[float], None] = lambda deadline: None
        """Called just before a handler that has a timeout."""
        self.loop_scope: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        """Entered around every handler, on the loop."""
        self.delegate_commit: Callable[[Commit], bool] | None = None
        """Is offered the commits whose answer nobody needs, and says if it will deliver them."""

    @cached_property
    def side_store(self) -> Store:
        """For use on the background loop, which goes on while a handler blocks this one."""
        return Store(self.settings, report)

    def graph_of(self, meta: Meta) -> Graph:
        return self.catalog.find(meta.workflow, meta.version, meta.instance)


def trace_of(ticket: Ticket) -> RunTrace | None:
    return RunTrace.if_wanted(ticket.meta.trace, ticket.meta.run_id, ticket.invocation)


def changed(what: str) -> WorkflowChanged:
    return WorkflowChanged(
        f"{what} The code has changed under this run. Deploy code that fits it and resume it; to "
        "change a graph under live runs, raise its version and serve both."
    )


def report(notice: list[Any]) -> None:
    """Trace, count or log something that a script did on the way."""
    meters = metrics.current()
    match notice:
        case [b"ending", *fields]:
            if meters or RunTrace.may_be_wanted():
                _report_halt(Ending.read(fields), meters)
        case [b"lost", stored, executor]:
            meta = Meta.read(stored)
            logger.warning(
                "A step of %r in run %r was lost with its process.", executor.decode(), meta.run_id
            )
            if meters:
                meters.lost(meta.workflow, executor.decode())
        case [b"rejected", reason, where]:
            logger.error(
                "Set a message aside in the list %s, because %s. Find what sent it; other "
                "messages are not affected.",
                where.decode(),
                reason.decode(),
            )
        case [b"newer_format", step, stored_format]:
            logger.error(
                "Step %s belongs to a run in format %s, from a newer flowq. It is left for "
                "upgraded workers.",
                step.decode(),
                stored_format.decode(),
            )


def _report_halt(ending: Ending, meters: metrics.Metrics | None) -> None:
    meta = ending.meta
    if meters and ending.began is not None:
        meters.run_ended(meta.workflow, ending.status, ending.time - ending.began)
    if trace := RunTrace.if_wanted(meta.trace, meta.run_id, ending.invocation):
        trace.halted(
            meta.workflow,
            meta.version,
            ending.status,
            ending.error,
            at=ending.time,
            invoked=ending.invoked,
            session=ending.session,
            began=ending.began,
        )
