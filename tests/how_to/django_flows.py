"""Workflows that watch a Django worker's connections from the inside."""

import sqlite3
from contextlib import suppress

from django.db.backends.signals import connection_created
from django.dispatch import receiver
from shop.models import Order

from tests.support import probe
from tests.support.shapes import alone

opened = []


@receiver(connection_created)
def remember(connection, **_):
    opened.append(connection.connection)


def is_open(connection):
    with suppress(sqlite3.ProgrammingError):
        return connection.total_changes >= 0
    return False


@alone
async def connections(_: None) -> list[bool]:
    return [is_open(connection) for connection in opened]


@alone
async def read_slowly(_: None) -> int:
    count = 0
    async for _ in Order.objects.aiterator(chunk_size=1):
        count = probe.mark("row")
        await probe.gate("next row")
    return count


@alone
async def fail_async(_: None) -> None:
    await Order.objects.aget(pk=-1)


@alone
def fail_in_thread(_: None) -> None:
    Order.objects.get(pk=-1)
