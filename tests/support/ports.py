"""Ports that nothing else takes between choosing one and listening on it, or during a restart."""

import fcntl
import itertools
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_SPACING = 4  # workers that share a Prometheus port move on to the next ones
_BLOCK = 500
# These lie below the ports that outgoing connections get.
_FIRST_PORTS = range(10_000, 22_000, _BLOCK)


@cache
def _candidates() -> Iterator[int]:
    """Each process locks a block of its own, so that several test runs can share a machine."""
    for first in _FIRST_PORTS:
        path = os.path.join(tempfile.gettempdir(), f"flowq-test-ports-{os.getuid()}-{first}")
        lock = os.open(path, os.O_CREAT | os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            continue
        ours = range(first, first + _BLOCK, _SPACING)
        return itertools.islice(itertools.cycle(ours), secrets.randbelow(len(ours)), None)
    raise AssertionError("Other test processes hold every block of ports.")


def free_port() -> int:
    for port in itertools.islice(_candidates(), _BLOCK):
        with socket.socket() as candidate, suppress(OSError):
            candidate.bind(("127.0.0.1", port))
            return port
    raise AssertionError("No port in this process's block is free.")
