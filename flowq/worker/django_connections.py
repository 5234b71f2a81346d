"""Gives each step its own Django database connections, and closes them, as a request would."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


def is_in_use() -> bool:
    return "DJANGO_SETTINGS_MODULE" in os.environ and "django.db" in sys.modules


def close_all() -> None:
    from django.db import connections

    connections.close_all()


@asynccontextmanager
async def own_connections() -> AsyncIterator[None]:
    """Django's async ORM works in a thread. Each step gets its own, as each request does."""
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
    from django.db import connections

    async with ThreadSensitiveContext() as context:
        try:
            yield
        finally:
            # Connections made on the loop never connect, and Celery would raise on closing them.
            for unconnected in connections.all(initialized_only=True):
                del connections[unconnected.alias]
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(close_all)()
