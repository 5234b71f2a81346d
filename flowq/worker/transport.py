"""kombu's Redis transport and Celery's Redis backend, pointed at flowq's one URL.

They carry `inspect`, events, results and the sending of ordinary tasks. Messages are taken by
`intake.py`, since kombu's pop and its record of it are two moves, and a crash between loses one.
"""

from typing import Any

import kombu
import redis
from celery.backends.redis import RedisBackend
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as stock
from kombu.utils.json import dumps

from flowq import settings
from flowq.store import Store
from flowq.store.keys import Keys
from flowq.threads import blocking

TRANSPORT_ALIASES["flowq"] = f"{__name__}:Transport"

_SOCKET_SECONDS = 10
_TCP_ONLY = (
    "host",
    "port",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_connect_timeout",
)


def _target() -> dict[str, Any]:
    return {"db": 0, **redis.connection.parse_url(settings.current().redis_url)}  # type: ignore[no-untyped-call]


def _aimed(parameters: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    unfit = _TCP_ONLY if "path" in target else ()
    return {name: value for name, value in parameters.items() if name not in unfit} | target


class Channel(stock.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        target = _target()
        self.connection_class = target.pop("connection_class", redis.Connection)
        return _aimed(super()._connparams(asynchronous), target)

    def _put(self, queue: str, message: dict[str, Any], **options: Any) -> None:
        if "task" not in message["headers"]:
            super()._put(queue, message, **options)
            return
        priority = self._get_message_priority(message, reverse=False)
        blocking(_post(self.global_keyprefix + self._q_for_pri(queue, priority), dumps(message)))


async def _post(list_name: str, message: str) -> None:
    await Store.shared().fleet.post(list_name, message)


def task_lists(keys: Keys, queue: str) -> list[str]:
    """The lists that kombu keeps a queue's ordinary tasks in, one per priority."""
    suffixes = [f"{Channel.sep}{step}" if step else "" for step in Channel.priority_steps]
    return [f"{keys.celery}{queue}{suffix}" for suffix in suffixes]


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
        # Only for show: it holds no password, and `Channel` goes by the settings.
        f"flowq://{'socket' if 'path' in target else fleet.address.split('/')[2]}/{target['db']}",
        heartbeat=options.get("heartbeat"),
        transport_options={
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "socket_keepalive": True,
            **app.conf.broker_transport_options,
            **(transport_options or {}),
            "global_keyprefix": Keys(fleet.prefix).celery,
            "ack_emulation": False,
            "fleet": hash(fleet),  # kombu pools connections by their options
        },
    )


def backend(app: Any) -> RedisBackend:
    """Where ordinary tasks keep their results."""
    results = RedisBackend(app=app)
    results.connparams = _aimed(results.connparams, _target())
    results.url = settings.current().address
    prefix = Keys(settings.current().prefix).celery.encode()
    for name in ("task_keyprefix", "group_keyprefix", "chord_keyprefix"):
        setattr(results, name, prefix + getattr(results, name))
    return results
