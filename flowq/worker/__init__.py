"""The Celery side: the app, its tasks, and the worker that leases and runs them.

Whatever leans on a private name of Celery or kombu is in this package.
"""

from flowq.worker import tasks as _registers_the_tasks  # noqa: F401
from flowq.worker.application import app

__all__ = ["app"]
