"""A worker's child processes report through its main process.

So a worker is one set of time series however often its children are replaced, a child never uses
a gRPC channel that a fork has broken, and a child's exit never waits for a collector.

Children inherit one socket, the door. Through it each hands in a connection of its own, whose end
tells the main process that the child is gone.
"""

import contextlib
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgpack

from flowq.telemetry import installed

Receivers = Mapping[str, Callable[..., None]]

relayed_signals: Collection[str] = ()
"""The signals that this process sends to its worker instead of exporting them."""

_door: socket.socket | None = None
_signals_taken: Collection[str] = ()
_connection: socket.socket | None = None
_lock = threading.Lock()


def listen(receivers: Receivers) -> None:
    """Take from children the signals that `receivers` names, and any measurements."""
    global _door, _signals_taken
    _signals_taken = [*receivers]
    if installed.is_sdk(installed.provider("metrics")):
        _signals_taken.append("metrics")
    if _signals_taken and _door is None:
        inside, _door = socket.socketpair(type=socket.SOCK_DGRAM)
        threading.Thread(target=_admit, args=[inside, receivers], daemon=True).start()
        os.register_at_fork(after_in_child=_become_child)


def invitation() -> tuple[list[int], Collection[str]]:
    """For a child that is not forked: the descriptors to pass it, and what it may send."""
    return [_door.fileno()] if _door else [], _signals_taken


def accept(descriptors: list[int], signals: Collection[str]) -> None:
    """Take up an `invitation()`, once this process has its providers."""
    global _door, _signals_taken
    for descriptor in descriptors:
        _door, _signals_taken = socket.socket(fileno=descriptor), signals
        _become_child()


def send(signal: str, fields: list[Any]) -> None:
    global _connection
    assert _door
    message = msgpack.packb([signal, fields], default=str, unicode_errors="replace")
    with _lock, contextlib.suppress(OSError):  # The worker is gone, and this child soon will be.
        if _connection is None:
            _connection, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(_door, [b"."], [theirs.fileno()])
        _connection.sendall(message)


def _become_child() -> None:
    global relayed_signals, _connection, _lock
    if _connection:
        _connection.close()
    relayed_signals, _connection, _lock = _signals_taken, None, threading.Lock()
    if "metrics" in relayed_signals and installed.is_sdk(meters := installed.provider("metrics")):
        from flowq.telemetry import relayed

        relayed.divert(meters, lambda fields: send("metrics", fields))


def _admit(door: socket.socket, receivers: Receivers) -> None:
    while True:
        for descriptor in socket.recv_fds(door, 1, 1)[1]:
            threading.Thread(target=_serve, args=[descriptor, receivers], daemon=True).start()


def _serve(descriptor: int, receivers: Receivers) -> None:
    from flowq.telemetry import relayed

    held: Counter[Any] = Counter()
    receivers = {**receivers, "metrics": lambda *fields: relayed.measure(held, *fields)}
    messages = msgpack.Unpacker(use_list=False, strict_map_key=False)
    try:
        with socket.socket(fileno=descriptor) as child:
            while data := child.recv(1 << 16):
                messages.feed(data)
                for signal, fields in messages:
                    receivers[signal](*fields)
    finally:
        relayed.release(held)
