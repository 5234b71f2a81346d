"""The Celery settings and flags that flowq cannot honour. `docs/celery.md` lists all of them."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from celery.app.defaults import DEFAULTS as CELERY_DEFAULTS

from flowq import settings
from flowq.errors import InvalidInput
from flowq.worker.celery.defaults import DEFAULTS

STEP_TASKS = ("flowq.execute", "flowq.dispatch")

_ONE_URL = "flowq's broker is always FLOWQ_REDIS_URL. Remove it, and set that variable instead."
_RESULTS_URL = "results are kept in FLOWQ_REDIS_URL. Remove it, or set result_backend as well."
NO_FANOUT = "flowq leases each message to one worker. Use a direct or a topic exchange."

_BROKER_URLS = ("broker_url", "broker_read_url", "broker_write_url")
_BROKER_PARTS = ("transport", "host", "port", "user", "password", "vhost", "use_ssl")
_RESULTS_PARTS = ("host", "port", "db", "username", "password", "backend_use_ssl")

REFUSED = {
    **dict.fromkeys(_BROKER_URLS, _ONE_URL),
    **{f"broker_{part}": _ONE_URL for part in _BROKER_PARTS},
    "task_protocol": "flowq sends only protocol 2. Remove it.",
    "worker_consumer": (
        "flowq needs its own consumer. Remove it, and add bootsteps to flowq.app.steps instead."
    ),
    "worker_cancel_long_running_tasks_on_connection_loss": (
        "a task's lease outlives the connection, so nothing is redelivered. Remove it."
    ),
    "worker_enable_prefetch_count_reduction": (
        "the tasks in flight count against the prefetch after a reconnection anyway. Remove it."
    ),
    "worker_deduplicate_successful_tasks": (
        "flowq does not mark a message as redelivered. Remove it, and make the task safe to repeat."
    ),
    "worker_enable_soft_shutdown_on_idle": (
        "an idle worker hands back its scheduled tasks without waiting. Remove it."
    ),
    "worker_eta_task_limit": (
        "Celery would apply that limit to steps as well. Remove it. A run that is submitted with "
        "delay= waits in Redis, and takes none of a worker's memory."
    ),
    "worker_pool_start_method": "flowq's prefork children are always forked. Remove it.",
}
"""These must keep their defaults. Each has the rule and the fix."""

NEED_A_RESULT_BACKEND = tuple(f"redis_{part}" for part in _RESULTS_PARTS)

NEED_PREFORK = (
    "worker_autoscaler",
    "worker_lost_wait",
    "worker_max_memory_per_child",
    "worker_max_tasks_per_child",
    "worker_pool_putlocks",
    "worker_pool_restarts",
    "worker_prefetch_multiplier",
    "worker_proc_alive_timeout",
)

REFUSED_GLOBAL_FLAGS = {
    "broker": _ONE_URL,
    "result_backend": "it is for your own app. Set flowq.app.conf.result_backend instead.",
    "loader": "flowq needs its own loader. Remove it, and name your modules in FLOWQ_IMPORTS.",
}

TRANSPORT_OPTIONS = (
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_keepalive_options"),
    *("health_check_interval", "retry_on_timeout", "max_connections", "client_name"),
    *("max_retries", "interval_start", "interval_step", "interval_max", "connect_retries_timeout"),
    *("fanout_prefix", "fanout_patterns"),
)
"""The keys of `broker_transport_options` that are honoured."""

_TRANSPORT_ADVICE = {
    "global_keyprefix": "Remove it, and set FLOWQ_PREFIX instead.",
    "visibility_timeout": "Remove it. A dead worker's tasks come back after FLOWQ_LEASE_SECONDS.",
    "priority_steps": "Remove it. The priorities are always 0, 3, 6 and 9.",
}

_COUNTS = (
    "worker_concurrency",
    "worker_max_memory_per_child",
    "worker_max_tasks_per_child",
    "worker_prefetch_multiplier",
)
_DURATIONS = ("task_time_limit", "task_soft_time_limit", "worker_soft_shutdown_timeout")


class Configuration:
    """Celery's settings as a worker will use them.

    Args:
        flags: For each setting that the command line overrides, the flag and its value.
    """

    def __init__(self, conf: Any, flags: Mapping[str, tuple[str, Any]] | None = None) -> None:
        self._conf = conf
        self._flags = flags or {}

    def __getitem__(self, name: str) -> Any:
        # As attributes, some would read the environment variables of the user's own app.
        return self._flags[name][1] if name in self._flags else self._conf[name]

    def is_changed(self, name: str) -> bool:
        default = DEFAULTS.get(name, CELERY_DEFAULTS[name])
        return bool((self[name] or default) and self[name] != default)

    def describe(self, name: str) -> str:
        """Only numbers are quoted, since other values may hold a password."""
        value = self[name]
        is_plain = isinstance(value, int | float) or name in (*_COUNTS, *_DURATIONS)
        given_as = f"{self._flags[name][0]} ({name})" if name in self._flags else name
        return f"{given_as} is {repr(value) if is_plain and 'password' not in name else 'set'}"


def refuse(problems: list[str]) -> None:
    if problems:
        raise InvalidInput("\n".join(problems))


def unfit_settings(config: Configuration) -> Iterator[str]:
    """What no pool can honour."""
    own_url = settings.current().redis_url
    for name, why in REFUSED.items():
        if config.is_changed(name) and not (name in _BROKER_URLS and config[name] == own_url):
            yield f"{config.describe(name)}, but {why}"
    if not config["result_backend"]:
        for name in filter(config.is_changed, NEED_A_RESULT_BACKEND):
            yield f"{config.describe(name)}, but {_RESULTS_URL}"
    yield from unfit_transport_options(config["broker_transport_options"])
    yield from _unfit_numbers(config)
    yield from _fanout_exchanges(config)
    yield from _named_step_tasks(config)


def unfit_without_prefork(config: Configuration) -> Iterator[str]:
    for name in filter(config.is_changed, NEED_PREFORK):
        yield (
            f"{config.describe(name)}, but only the prefork pool uses it. Remove it, or add "
            "-P prefork."
        )


def unfit_environment() -> Iterator[str]:
    if os.environ.get("REMAP_SIGTERM"):
        yield (
            "REMAP_SIGTERM is set, but SIGTERM always finishes the steps in flight. Unset it, and "
            "send SIGQUIT to hand them back at once."
        )


def unfit_transport_options(options: Mapping[str, Any] | None) -> Iterator[str]:
    for name in options or ():
        if name not in TRANSPORT_OPTIONS:
            yield (
                f"broker_transport_options has {name!r}, but flowq names its lists and takes their "
                f"messages itself. {_TRANSPORT_ADVICE.get(name, 'Remove it.')}"
            )


def _unfit_numbers(config: Configuration) -> Iterator[str]:
    for name in _COUNTS:
        value = config[name]
        # Celery converts these two from text, as they often come from the environment.
        may_be_text = name in ("worker_concurrency", "worker_prefetch_multiplier")
        is_count = (may_be_text or type(value) is int) and str(value).isdecimal()
        if value is not None and not is_count and (name, value) != ("worker_concurrency", "auto"):
            yield f"{config.describe(name)}, but must be a whole number, 0 or more."
    for name in _DURATIONS:
        value = config[name] or 0
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            yield f"{config.describe(name)}, but must be a number of seconds, 0 or more."


def _fanout_exchanges(config: Configuration) -> Iterator[str]:
    for name in ("task_default_exchange_type", "task_create_missing_queue_exchange_type"):
        if config[name] == "fanout":
            yield f"{name} is 'fanout', but {NO_FANOUT}"
    queues = config["task_queues"] or ()
    for queue in queues.values() if isinstance(queues, Mapping) else queues:
        if isinstance(queue, Mapping):
            kind = queue.get("exchange_type")
        else:
            kind = queue.exchange and queue.exchange.type
        if kind == "fanout":
            yield f"task_queues has a broadcast queue, but {NO_FANOUT}"


def _named_step_tasks(config: Configuration) -> Iterator[str]:
    instead = {"task_annotations": "timeout=, retry= and limit=", "task_routes": "queue="}
    for name, options in instead.items():
        tables = config[name] if isinstance(config[name], list | tuple) else [config[name]]
        for task in STEP_TASKS:
            if any(isinstance(table, Mapping) and task in table for table in tables):
                yield (
                    f"{name} names {task!r}, but applies only to ordinary tasks. Remove that "
                    f"entry, and give the executor {options} instead."
                )
