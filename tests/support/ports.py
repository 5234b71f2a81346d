"""Ports that nothing else takes between choosing one and listening on it, or during a restart."""

import itertools
import os
import secrets
import socket
from contextlib import suppress

# Each test process has a thousand of its own, below those that outgoing connections get.
_PROCESS = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 20
_SPACING = 4  # workers that share a Prometheus port move on to the next ones
_OURS = range(10_000 + 1000 * _PROCESS, 11_000 + 1000 * _PROCESS, _SPACING)
_candidates = itertools.islice(itertools.cycle(_OURS), secrets.randbelow(len(_OURS)), None)


def free_port() -> int:
    for port in itertools.islice(_candidates, len(_OURS)):
        with socket.socket() as candidate, suppress(OSError):
            candidate.bind(("127.0.0.1", port))
            return port
    raise AssertionError(f"No port in {_OURS} is free.")
