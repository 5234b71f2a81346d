"""Where Celery's consumer meets the lease: it says what to serve, and flowq does the taking."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kombu
import redis
from celery.app import amqp
from celery.exceptions import WorkerLostError
from celery.worker import consumer, request

from flowq.worker.intake import TICKET
from flowq.worker.processes.prefork import PreforkPool

_MOST_PREFETCH = 0xFFFF
_REFUSED_SECONDS = 1


class TaskConsumer(kombu.Consumer):
    app: Any = None

    def consume(self, no_ack: bool | None = None) -> None:
        self.app.step_worker.serve([queue.name for queue in self.queues])

    def cancel_by_queue(self, queue: Any) -> None:
        super().cancel_by_queue(queue)
        self.consume()

    def qos(
        self, prefetch_size: int = 0, prefetch_count: int = 0, apply_global: bool = False
    ) -> None:
        self.app.step_worker.resize(prefetch_count or _MOST_PREFETCH)


class AMQP(amqp.AMQP):
    def TaskConsumer(
        self, channel: Any, queues: Any = None, accept: Any = None, **options: Any
    ) -> Any:
        if self.app.step_worker is None:
            return super().TaskConsumer(channel, queues, accept, **options)
        queues = queues or list(self.queues.consume_from.values())
        accept = accept or self.app.conf.accept_content
        # Nothing is declared: a list needs no declaring, and a full Redis would refuse it.
        created = TaskConsumer(channel, accept=accept, queues=queues, auto_declare=False, **options)
        created.app = self.app
        return created


class Request(request.Request):
    """Tells its receipt enough to tell a crash from a task that asks to be requeued."""

    def __init__(self, message: Any, *args: Any, **options: Any) -> None:
        super().__init__(message, *args, **options)
        message.channel.request = self

    def info(self, safe: bool = False) -> dict[str, Any]:
        info: dict[str, Any] = super().info(safe)
        if TICKET in self.request_dict:  # a step's arguments are empty, so describe it
            info["args"] = self.argsrepr
        return info

    def on_failure(self, exc_info: Any, *args: Any, **options: Any) -> None:
        error = getattr(exc_info.exception, "exc", exc_info.exception)
        self.message.channel.has_crashed = isinstance(error, WorkerLostError | SystemExit)
        try:
            with suppress(MemoryError):  # Celery raises a task's own, to end the whole worker
                super().on_failure(exc_info, *args, **options)
        finally:
            self._end_lease()

    def on_timeout(self, soft: bool, timeout: float) -> None:
        try:
            super().on_timeout(soft, timeout)
        finally:
            if not soft:
                self._end_lease()

    def _end_lease(self) -> None:
        """Where Celery has not, it counts on a redelivery that no live worker's lease gets."""
        receipt = self.message.channel
        receipt.settle("crashed" if receipt.has_crashed else "done")


class Consumer(consumer.Consumer):
    def start(self) -> None:
        from flowq.worker.celery.step_worker import StepWorker

        self.app.Task.Request = Request
        self.app.step_worker = StepWorker(self)
        super().start()

    def call_soon_ack(self, settle: Callable[..., None], *args: Any, **options: Any) -> None:
        """At once: an ack needs no connection of Celery's, whose loop has stopped in a drain."""
        settle(*args, **options)

    def on_connection_error_after_connected(self, error: Exception) -> None:
        # Celery would stop gossip after dropping the connection, and log a traceback of its own.
        self.gossip.stop(self)
        self.gossip.consumers = None
        # Celery warns that tasks in flight may be redelivered, but leases outlive its connection.
        with warnings.catch_warnings(action="ignore"):
            super().on_connection_error_after_connected(error)
        if isinstance(error, redis.ResponseError):  # full or read-only, so connecting will succeed
            time.sleep(_REFUSED_SECONDS)

    def on_close(self) -> None:
        super().on_close()
        if self.app.step_worker:
            self.app.step_worker.handover.give_back(self._has_begun)

    def _has_begun(self, request: Request) -> bool:
        is_with_a_child = isinstance(self.pool, PreforkPool) and self.pool.has_sent(request.id)
        return is_with_a_child or request.time_start is not None

    def stop(self) -> None:
        if self.app.step_worker:
            self.app.step_worker.stop_taking()
        super().stop()

    terminate = stop
