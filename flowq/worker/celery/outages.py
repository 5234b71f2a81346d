"""Makes a worker wait while Redis is away or refuses writes for now, as a step's commit does.

Giving up would lose a task's result, its successor in a chain, or its part of a chord. A client
still gets the error.
"""

import logging
import math
import re
import time
from collections.abc import Callable
from contextvars import ContextVar

import redis
from celery._state import get_current_worker_task
from redis.backoff import ConstantBackoff
from redis.retry import Retry

logger = logging.getLogger("flowq.worker")

RETRY_SECONDS = 0.25
_REMIND_SECONDS = 30
_logged_at: dict[str, float] = {}

# A transaction that is refused at its EXEC gives the cause after a code of its own.
_NOT_NOW = re.compile(
    r"(EXECABORT .*: -?)?(BUSY|LOADING|MASTERDOWN|MISCONF|NOREPLICAS|OOM|READONLY)\b"
)

on_consumer_thread = ContextVar("on_consumer_thread", default=False)
"""That thread stores the results of tasks that were revoked, timed out or lost."""


def _is_in_a_task() -> bool:
    return get_current_worker_task() is not None


def is_worker_thread() -> bool:
    return on_consumer_thread.get() or _is_in_a_task()


def _will_pass(error: Exception) -> bool:
    if isinstance(error, redis.ResponseError):
        return bool(_NOT_NOW.match(f"{error.status_code} {error}"))
    return True


def log_wait(why: str) -> None:
    if time.monotonic() >= _logged_at.get(why, -math.inf) + _REMIND_SECONDS:
        _logged_at[why] = time.monotonic()
        logger.warning("Waiting for Redis (%s) on behalf of a task.", why)


def _retry(where: Callable[[], bool]) -> Retry:
    def should_wait(error: Exception) -> bool:
        if not (where() and _will_pass(error)):
            return False
        # The error's text may quote the command, and so a task's result.
        log_wait(getattr(error, "status_code", None) or type(error).__name__)
        return True

    return Retry(
        ConstantBackoff(RETRY_SECONDS),
        retries=-1,
        supported_errors=(redis.ConnectionError, redis.TimeoutError, redis.ResponseError),
        is_retryable=should_wait,
    )


# The consumer has to see its broker's errors, as it reconnects by itself.
RETRY_IN_TASKS = _retry(_is_in_a_task)
RETRY_IN_WORKERS = _retry(is_worker_thread)
