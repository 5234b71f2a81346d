"""The default pool: steps share one event loop, and ordinary tasks run in threads."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.app.trace import trace_task_ret
from celery.concurrency.base import BasePool
from celery.exceptions import SoftTimeLimitExceeded, WorkerLostError

from flowq.threads import in_thread, throw_into
from flowq.worker.celery.step_worker import StepWorker
from flowq.worker.intake import SUSPECT, TICKET
from flowq.worker.processes.isolation import Isolation, ProcessDied

logger = logging.getLogger("flowq.worker")

DEFAULT_CONCURRENCY = 1000


class AsyncioPool(BasePool):
    """Celery's callbacks are made on Celery's own thread, which is the only one they expect."""

    task_join_will_block = False

    def on_start(self) -> None:
        # Celery may hand over more than its prefetch at once, when tasks with an ETA come due.
        self._slots = asyncio.Semaphore(self.limit)
        self._isolation = Isolation(
            "flowq.worker.celery.isolated",
            self.app.conf.include,
            logging.getLogger().getEffectiveLevel(),
        )

    def on_apply(self, _: Any, args: tuple[Any, ...], kwargs: Any, **options: Any) -> None:
        step_worker: StepWorker = self.app.step_worker
        options["accept_callback"](os.getpid(), time.monotonic())
        job = partial(self._apply, step_worker, args, options)
        step_worker.steps.call_soon(step_worker.runner.launch, job, args[2].get(TICKET))

    async def _apply(
        self, step_worker: StepWorker, args: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        request, tell = args[2], step_worker.deliveries.calls.add
        trace = partial(trace_task_ret, *args, app=self.app)
        isolated = partial(self._isolation.run, args)
        is_suspect = request.get(SUSPECT) and not step_worker.steps.runtime.settings.private
        try:
            if TICKET in request:  # the intake caps steps, and executors have their own timeouts
                result = await (
                    isolated() if is_suspect else step_worker.runner.greenlets.run(trace)
                )
            else:
                async with self._slots, asyncio.timeout(options["timeout"]):
                    result = await (
                        isolated() if is_suspect else self._in_thread(trace, options, tell)
                    )
        except TimeoutError:
            tell(options["timeout_callback"], False, options["timeout"])
        except BaseException as error:
            if step_worker.steps.runtime.is_closing:
                raise
            tell(options["error_callback"], _as_failure(error))
        else:
            tell(options["callback"], result)

    async def _in_thread(
        self, trace: Callable[[], Any], options: dict[str, Any], tell: Callable[..., None]
    ) -> Any:
        running_in: list[int] = []

        def run() -> Any:
            running_in.append(threading.get_ident())
            try:
                return trace()
            finally:
                running_in.clear()

        def remind() -> None:
            tell(options["timeout_callback"], True, options["soft_timeout"])
            for thread in running_in:
                throw_into(thread, SoftTimeLimitExceeded)

        soft = options["soft_timeout"]
        timer = soft and asyncio.get_running_loop().call_later(soft, remind)
        try:
            return await in_thread(run)
        except asyncio.CancelledError:
            for thread in running_in:
                throw_into(thread, SystemExit)
            raise
        finally:
            if timer:
                timer.cancel()

    def terminate_job(self, pid: int, signal: int | None = None) -> None:
        logger.warning("This pool cannot terminate a task. To stop a run, use run.cancel().")

    def on_stop(self) -> None:
        if self.app.step_worker:
            self.app.step_worker.drain()


def _as_failure(error: BaseException) -> ExceptionInfo:
    """As Celery's own pools do, count an exit as the loss of the task."""
    try:
        if isinstance(error, ProcessDied):
            raise WorkerLostError(str(error))
        raise error if isinstance(error, Exception) else WorkerLostError(repr(error))
    except Exception:
        return ExceptionInfo()
