"""kombu's Redis transport and Celery's Redis backend, pointed at flowq's one URL.

They carry `inspect`, events, results and the sending of ordinary tasks. Messages are taken by
`intake.py`: kombu pops a message and records it in two commands, and a crash between them loses it.
"""

import time
import weakref
from contextlib import suppress
from typing import Any

import kombu
import redis
from celery import states
from celery._state import get_current_worker_task
from celery.backends.redis import RedisBackend, ResultConsumer
from kombu import pools
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as stock
from kombu.utils.json import dumps
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from flowq import settings
from flowq.errors import Unavailable
from flowq.store import Store
from flowq.store.keys import Keys
from flowq.threads import blocking

TRANSPORT_ALIASES["flowq"] = f"{__name__}:Transport"

_SOCKET_SECONDS = 5
_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 1
_TCP_ONLY = (
    "host",
    "port",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_connect_timeout",
)
# A task waits for Redis, like a step. Giving up would lose its result or its successor.
_RETRY_IN_TASKS = Retry(
    ConstantBackoff(_RETRY_SECONDS),
    retries=-1,
    supported_errors=(
        redis.ConnectionError,
        redis.TimeoutError,
        redis.OutOfMemoryError,
        redis.ReadOnlyError,
    ),
    is_retryable=lambda _: get_current_worker_task() is not None,
)


def _target() -> dict[str, Any]:
    return {"db": 0, **redis.connection.parse_url(settings.current().redis_url)}  # type: ignore[no-untyped-call]


def _with_target(parameters: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    unfit = _TCP_ONLY if "path" in target else ()
    fit = {name: value for name, value in parameters.items() if name not in unfit}
    return fit | target | {"retry": _RETRY_IN_TASKS, "redis_connect_func": _on_connect}


def _on_connect(connection: Any) -> None:
    # Celery drops connections without closing them, and their sockets would warn when collected.
    weakref.finalize(connection, connection._sock.close).atexit = False
    connection.on_connect_check_health(check_health=False)


class Channel(stock.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        target = _target()
        self.connection_class = target.pop("connection_class", redis.Connection)
        return _with_target(super()._connparams(asynchronous), target)

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        if "task" not in message["headers"]:
            super()._put(queue, message, **options)
            return None
        priority = self._get_message_priority(message, reverse=False)
        list_name = self.global_keyprefix + self._q_for_pri(queue, priority)
        while True:
            try:
                return blocking(_post(list_name, dumps(message)))
            except Unavailable:
                if not get_current_worker_task():
                    raise
                time.sleep(_RETRY_SECONDS)


async def _post(list_name: str, message: str) -> None:
    await Store.shared().fleet.post(list_name, message)


async def server_info() -> dict[str, str]:
    return await Store.shared().fleet.server_info()


def task_lists(queue: str) -> list[str]:
    """The lists that kombu keeps a queue's ordinary tasks in, one per priority."""
    suffixes = [f"{Channel.sep}{step}" if step else "" for step in Channel.priority_steps]
    return [f"{Keys(settings.current().prefix).celery}{queue}{suffix}" for suffix in suffixes]


class Transport(stock.Transport):
    Channel = Channel
    connection_errors = (*stock.Transport.connection_errors, redis.ReadOnlyError)


class Connection(kombu.Connection):
    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        quickly = {"interval_start": 0.25, "interval_step": 0.25, "interval_max": 3}
        return super().ensure_connection(*args, **quickly | options)


def connect(
    app: Any, transport_options: dict[str, Any] | None = None, **options: Any
) -> Connection:
    fleet, target = settings.current(), _target()
    return Connection(
        # This URL is only for logs, so it has no password. `Channel` reads the real one.
        f"flowq://{'socket' if 'path' in target else fleet.address.split('/')[2]}/{target['db']}",
        heartbeat=options.get("heartbeat"),
        transport_options={
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_keepalive": True,
            "health_check_interval": _SOCKET_SECONDS,
            **app.conf.broker_transport_options,
            **(transport_options or {}),
            "global_keyprefix": Keys(fleet.prefix).celery,
            "ack_emulation": False,
        },
    )


def forget_pools() -> None:
    """kombu keeps a pool per URL for good, and ours are for one Redis only."""
    for registry in (pools.connections, pools.producers):
        for key in [key for key in registry if key[0] == "flowq"]:
            registry.pop(key)


class _ResultConsumer(ResultConsumer):
    """Celery waits for good on a result that is announced while its subscription is being renewed,
    or has gone silent. So in each quiet second, this reads the results that it waits for."""

    _quiet_since = 0.0

    def on_state_change(self, meta: dict[str, Any], message: Any) -> None:
        self._quiet_since = time.monotonic()
        super().on_state_change(meta, message)

    def drain_events(self, timeout: float | None = None) -> None:
        super().drain_events(timeout)
        if time.monotonic() - self._quiet_since >= _QUIET_SECONDS:
            self._quiet_since = time.monotonic()
            with suppress(*self.backend.connection_errors):
                self._catch_up()

    def _catch_up(self) -> None:
        awaited = list(self.subscribed_to)
        stored = self.backend.mget(awaited) if awaited else ()
        for meta in map(self.backend.decode_result, filter(None, stored)):
            if meta["status"] in states.READY_STATES:
                self.on_state_change(meta, None)

    def cancel_for(self, task_id: str) -> None:
        # A result may be collected after `flowq.local()`, and would wait 20 s for that Redis.
        if self.backend.fleet is settings.current():
            super().cancel_for(task_id)


class Results(RedisBackend):
    """Where ordinary tasks keep their results."""

    ResultConsumer = _ResultConsumer
    connparams: dict[str, Any]

    def __init__(self, app: Any) -> None:
        super().__init__(app=app)
        self.fleet = settings.current()
        limits = {"socket_timeout": _SOCKET_SECONDS, "socket_connect_timeout": _SOCKET_SECONDS}
        self.connparams = _with_target(self.connparams | limits, _target())
        self.url = self.fleet.address
        prefix = Keys(self.fleet.prefix).celery.encode()
        for name in ("task_keyprefix", "group_keyprefix", "chord_keyprefix"):
            setattr(self, name, prefix + getattr(self, name))

    def on_task_call(self, producer: Any, task_id: str) -> None:
        # Celery subscribes to each result in advance, and a task would never read what comes.
        if not get_current_worker_task():
            super().on_task_call(producer, task_id)
