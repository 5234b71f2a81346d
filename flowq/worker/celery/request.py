"""Celery's record of a task in flight, made to end the task's lease however the task ends."""

from contextlib import suppress
from typing import Any

from celery.exceptions import WorkerLostError
from celery.worker import request

from flowq.worker.intake import TICKET


class Request(request.Request):
    """Celery rejects both a crashed task and one that asks to be requeued. This says which."""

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
        """Celery leaves some failed tasks unacknowledged, and a live worker would hold them."""
        channel = self.message.channel
        channel.settle("crashed" if channel.has_crashed else "done")
