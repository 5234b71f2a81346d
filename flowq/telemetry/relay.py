"""A worker's forked children report through its main process.

So a worker is one set of time series however often its children are replaced, a child never uses
a gRPC channel that a fork has broken, and a child's exit never waits for a collector.
"""

import atexit
import contextlib
import os
import shutil
import socket
import socketserver
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgpack

from flowq.telemetry import installed

in_child = False

_path = ""
_lock = threading.Lock()
_connection: socket.socket | None = None
_receivers: Mapping[str, Callable[..., None]] = {}


def listen(receivers: Mapping[str, Callable[..., None]]) -> None:
    """Take the measurements of every child forked from now on, and what `receivers` take."""
    global _path, _receivers
    _receivers = receivers
    if _path:
        return
    folder, owner = tempfile.mkdtemp(prefix="flowq-"), os.getpid()
    _path = os.path.join(folder, "telemetry")
    server = socketserver.ThreadingUnixStreamServer(_path, _Child)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()
    atexit.register(_remove, folder, owner)
    os.register_at_fork(after_in_child=lambda: _become_child(server))


def send(signal: str, fields: list[Any]) -> None:
    global _connection
    message = msgpack.packb([signal, fields], default=str, unicode_errors="replace")
    with _lock, contextlib.suppress(OSError):  # The worker is gone, and this child soon will be.
        if _connection is None:
            _connection = socket.socket(socket.AF_UNIX)
            _connection.connect(_path)
        _connection.sendall(message)


class _Child(socketserver.BaseRequestHandler):
    """The main process's end of one child's connection."""

    def handle(self) -> None:
        from flowq.telemetry import relayed

        held: Counter[Any] = Counter()
        receivers = {**_receivers, "metrics": lambda *fields: relayed.measure(held, *fields)}
        messages = msgpack.Unpacker(use_list=False, strict_map_key=False)
        try:
            while data := self.request.recv(1 << 16):
                messages.feed(data)
                for signal, fields in messages:
                    receivers[signal](*fields)
        finally:
            relayed.release(held)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _become_child(server: socketserver.BaseServer) -> None:
    global in_child, _lock, _connection
    if in_child:
        if _connection:
            _connection.close()
    else:
        server.socket.close()  # type: ignore[attr-defined]
        if installed.is_sdk(meters := installed.provider("metrics")):
            from flowq.telemetry import relayed

            relayed.divert(meters, lambda fields: send("metrics", fields))
    in_child, _lock, _connection = True, threading.Lock(), None
