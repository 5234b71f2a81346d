"""`flowq.app`, the Celery app that steps and ordinary tasks run on."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

from celery import Celery, _state

from flowq import settings
from flowq.graph.options import DEFAULT_QUEUE
from flowq.threads import blocking
from flowq.worker.celery import transport

if TYPE_CHECKING:
    from flowq.worker.celery.step_worker import StepWorker


class App(Celery):
    """A Celery app whose broker is flowq's Redis, whatever `CELERY_BROKER_URL` says."""

    amqp_cls = "flowq.worker.celery.consumer:AMQP"
    log_cls = "flowq.worker.celery.stdouts:Logging"
    step_worker: "StepWorker | None" = None
    """Set while this process runs a worker."""
    _has_reached_redis = False

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self("flowq.worker.celery.command:Worker")

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return transport.connect(self, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return transport.connect(self, **options)

    def send_task(self, *args: Any, **options: Any) -> Any:
        if not (self._has_reached_redis or _state.get_current_worker_task()):
            # This reports a wrong URL at once. Celery would keep trying it for 20 s.
            blocking(transport.server_info())
            self._has_reached_redis = True
        return super().send_task(*args, **options)

    def _get_backend(self) -> Any:
        # `conf.result_backend` would read `CELERY_RESULT_BACKEND`, which is the user's own app's.
        return super()._get_backend() if self.conf["result_backend"] else transport.Results(self)

    def forget_connections(self) -> None:
        transport.forget_pools()
        self._pool, self._backend_cache, self._local = None, None, threading.local()
        self.amqp._producer_pool, self._has_reached_redis = None, False
        self.__dict__.pop("control", None)


def _create() -> App:
    # With Django, a new app makes itself the default. The program's own app must keep that place.
    default = _state.default_app
    created = App("flowq", loader="flowq.worker.celery.loader:Loader", set_as_current=False)
    _state.set_default_app(default)
    created.add_defaults(
        {
            "task_default_queue": DEFAULT_QUEUE,
            "accept_content": ["json", "msgpack"],
            # An ordinary task keeps its lease until it has run, like a step.
            "task_acks_late": True,
            "task_reject_on_worker_lost": True,
            # A step that waits inside a busy worker is one that an idle worker cannot take.
            "worker_prefetch_multiplier": 1,
            "broker_connection_max_retries": None,
            "broker_connection_retry_on_startup": True,
            "broker_channel_error_retry": True,
            "worker_enable_prefetch_count_reduction": False,
            "worker_detect_quorum_queues": False,
            "worker_consumer": "flowq.worker.celery.consumer:Consumer",
        }
    )
    settings.on_change.append(created.forget_connections)
    return created


app = _create()
