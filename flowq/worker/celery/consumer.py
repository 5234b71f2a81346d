"""Celery's consumer. It chooses the queues and the prefetch, and flowq's intake does the taking."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import kombu
import redis
from celery.app import amqp
from celery.worker import consumer

from flowq.worker.celery import control as _registers_the_commands  # noqa: F401
from flowq.worker.celery import outages
from flowq.worker.celery.prefork_pool import PreforkPool
from flowq.worker.celery.request import Request, leasing
from flowq.worker.celery.step_worker import StepWorker

_MOST_PREFETCH = 0xFFFF
_REFUSED_SECONDS = 1


class TaskConsumer(kombu.Consumer):
    app: Any = None

    def consume(self, no_ack: bool | None = None) -> None:
        for queue in self.queues:
            # Only other names for a list need declaring, and a full Redis would refuse it.
            if queue.bindings or {queue.exchange.name, queue.routing_key} != {queue.name}:
                queue.declare()
        self.app.step_worker.steps.serve([queue.name for queue in self.queues])

    def cancel_by_queue(self, queue: Any) -> None:
        super().cancel_by_queue(queue)
        self.consume()

    def qos(
        self, prefetch_size: int = 0, prefetch_count: int = 0, apply_global: bool = False
    ) -> None:
        self.app.step_worker.steps.resize(prefetch_count or _MOST_PREFETCH)


class AMQP(amqp.AMQP):
    def TaskConsumer(
        self, channel: Any, queues: Any = None, accept: Any = None, **options: Any
    ) -> Any:
        if self.app.step_worker is None:
            return super().TaskConsumer(channel, queues, accept, **options)
        queues = queues or list(self.queues.consume_from.values())
        accept = accept or self.app.conf.accept_content
        created = TaskConsumer(channel, accept=accept, queues=queues, auto_declare=False, **options)
        created.app = self.app
        return created


class Consumer(consumer.Consumer):
    def start(self) -> None:
        outages.on_consumer_thread.set(True)
        self.app.step_worker = StepWorker(self)
        super().start()

    def update_strategies(self) -> None:
        for task in self.app.tasks.values():
            task.Request = leasing(task.Request)
        super().update_strategies()

    def call_soon_ack(self, settle: Callable[..., None], *args: Any, **options: Any) -> None:
        """Acknowledge at once. Celery would wait for its loop, which has stopped during a drain."""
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
            self.app.step_worker.deliveries.give_back(self._has_begun)

    def _has_begun(self, request: Request) -> bool:
        is_with_a_child = isinstance(self.pool, PreforkPool) and self.pool.has_sent(request.id)
        return is_with_a_child or request.time_start is not None

    def stop(self) -> None:
        if self.app.step_worker:
            self.app.step_worker.stop_taking()
        super().stop()

    terminate = stop
