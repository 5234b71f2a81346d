"""Celery's prefork pool, for CPU-bound work. The main process routes, and children run handlers."""

import os
import signal
from contextlib import suppress
from typing import Any

from celery import signals
from celery.concurrency.asynpool import _get_job_writer
from celery.concurrency.prefork import TaskPool

from flowq.worker import solo
from flowq.worker.application import defer_to_own_app

_LOOK_SECONDS = 0.25


def _start_child(**_: Any) -> None:
    # A SIGTERM for the worker's process group must drain the children, where it would kill them.
    os.setpgid(0, 0)
    defer_to_own_app()


class PreforkPool(TaskPool):
    def on_start(self) -> None:
        signals.worker_process_init.connect(_start_child)
        signals.worker_process_shutdown.connect(solo.finish)
        # By itself Celery takes 10 to 15 s to report the task of a child that has died.
        self.options["lost_worker_timeout"] = _LOOK_SECONDS
        super().on_start()
        self.flush = self._drop_unsent

    def _drop_unsent(self) -> None:
        """Celery's flush also drops tasks that a child is about to begin, and they run twice."""
        if pool := self._pool:
            while pool.outbound_buffer:
                pool.outbound_buffer.pop().discard()
            for job in list(pool._cache.values()):
                if (writer := _get_job_writer(job)) in pool._active_writers:
                    pool._flush_writer(job._write_to, writer)

    def has_sent(self, task_id: str) -> bool:
        jobs = self._pool._cache.values() if self._pool else ()
        return any(job.correlation_id == task_id for job in jobs)

    def register_with_event_loop(self, loop: Any) -> None:
        super().register_with_event_loop(loop)
        loop.call_repeatedly(_LOOK_SECONDS, self.maintain_pool)

    def kill_children(self) -> None:
        for pid in self.info["processes"] if self._pool else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
