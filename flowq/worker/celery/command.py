"""`celery -A flowq worker`: what it loads and checks, which pool it picks, and how it stops."""

import gc
import logging
import os
import signal
import sys
import time
from typing import Any

import click
from celery import concurrency
from celery.apps import worker
from celery.concurrency.prefork import TaskPool
from click.core import ParameterSource
from opentelemetry.instrumentation.utils import suppress_instrumentation

from flowq import settings
from flowq.errors import FlowqError, InvalidInput, Unavailable
from flowq.store.connection import Refused
from flowq.store.fleet import unfit
from flowq.telemetry.setup import flush_telemetry, start_worker_telemetry
from flowq.threads import blocking
from flowq.worker.celery.asyncio_pool import DEFAULT_CONCURRENCY, AsyncioPool
from flowq.worker.celery.prefork_pool import PreforkPool
from flowq.worker.celery.transport import server_info
from flowq.worker.celery.user_app import defer_to_user_app

logger = logging.getLogger("flowq.worker")

_RETRY_SECONDS = 0.5
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def check_redis() -> dict[str, str]:
    """Raises if runs would not be safe there. Returns what Redis says of itself."""
    info = blocking(server_info())
    if why := unfit(info):
        raise Refused(f"Cannot use Redis at {settings.current().address}: {why}")
    return info


def _wait_for_redis() -> dict[str, str]:
    said = None
    while True:
        try:
            return check_redis()
        except Refused:
            raise
        except Unavailable as error:
            if said != str(error):
                said = str(error)
                print(f"{said} Waiting for it.", file=sys.stderr, flush=True)
            time.sleep(_RETRY_SECONDS)


def _choose_pool(named: Any) -> Any:
    """Celery's `-P` defaults to prefork, so only the command line knows if it was asked for."""
    command = click.get_current_context(silent=True)
    if named is None or (
        command and command.get_parameter_source("pool") is ParameterSource.DEFAULT
    ):
        return AsyncioPool
    pool = concurrency.get_implementation(named)
    if pool is TaskPool:
        return PreforkPool
    if pool not in (AsyncioPool, PreforkPool):
        raise InvalidInput(
            f"flowq does not run on the pool {pool.__module__.rpartition('.')[2]!r}. Leave -P out "
            "for the asyncio pool, or use -P prefork for CPU-bound work."
        )
    return pool


class Worker(worker.Worker):
    def __init__(self, *args: Any, **options: Any) -> None:
        try:
            settings.current()
            options["pool"] = _choose_pool(options.get("pool") or options.get("pool_cls"))
            if options["pool"] is AsyncioPool:
                self._size_asyncio_pool(options)
            super().__init__(*args, **options)
            self.redis_info = _wait_for_redis()
        except FlowqError as error:
            sys.exit(f"flowq: {error}")
        defer_to_user_app()
        start_worker_telemetry()
        # With the default thresholds, a busy worker spends a quarter of its time in the garbage
        # collector, scanning its loaded modules and the steps that are still in flight.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def _size_asyncio_pool(self, options: dict[str, Any]) -> None:
        if options.get("autoscale"):
            raise InvalidInput("--autoscale needs -P prefork. The asyncio pool grows by itself.")
        if options.get("concurrency") in (None, 0, "auto"):
            options["concurrency"] = DEFAULT_CONCURRENCY
        options["prefetch_multiplier"] = 1

    def setup_includes(self, includes: list[str] | None) -> None:
        self.app.loader.include(includes or [])
        super().setup_includes(includes)

    def _workflow_names(self) -> list[str]:
        return [
            f"{name!r} v{version}" for name, version in sorted(self.app.loader.catalog.workflows)
        ]

    def extra_info(self) -> str:
        lines = "".join(f"  . {name}\n" for name in self._workflow_names())
        return f"[workflows]\n{lines}{super().extra_info() or ''}"

    def on_start(self) -> None:
        super().on_start()
        if names := self._workflow_names():
            logger.info("Serving the workflows %s.", ", ".join(names))
        else:
            logger.warning(
                "Found no workflows. Start the worker beside a workers/ package that builds them, "
                "or name their modules in FLOWQ_IMPORTS."
            )

    def install_platform_tweaks(self, _: Any) -> None:
        super().install_platform_tweaks(self)
        begin_shutdown: Any = signal.getsignal(signal.SIGTERM)

        def drain(*arguments: Any) -> None:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._quit_now)
            begin_shutdown(*arguments)
            os.write(2, b"Finishing the steps in flight. Signal again to hand them back at once.\n")
            if self.app.step_worker:
                self.app.step_worker.stop_taking()

        signal.signal(signal.SIGTERM, drain)
        signal.signal(signal.SIGINT, drain)
        signal.signal(signal.SIGQUIT, self._quit_now)

    def _quit_now(self, *_: Any) -> None:
        if self.app.step_worker:
            self.app.step_worker.stop_taking()
        if isinstance(self.pool, PreforkPool):
            self.pool.kill_children()
        if self.app.step_worker:
            self.app.step_worker.steps.hand_back()
        flush_telemetry(1)
        os._exit(1)

    def start(self) -> None:
        try:
            # Otherwise each Redis command that Celery's own thread sends would be a trace.
            with suppress_instrumentation():
                super().start()
        finally:
            if self.app.step_worker:
                self.app.step_worker.leave()
                self.app.step_worker = None
            flush_telemetry()
