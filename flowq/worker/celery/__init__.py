"""The Celery side: the app, its transport, its tasks, the pool and the consumer.

Every private name of Celery, kombu and billiard that flowq uses is in this package.
"""

from flowq.worker.celery import tasks as _registers_the_tasks  # noqa: F401
from flowq.worker.celery.app import app

__all__ = ["app"]
