"""Keeps forks and gRPC exports apart.

gRPC survives a fork only if no thread is inside a call. Otherwise the child aborts when it next
uses gRPC, whether for telemetry or for a handler's own client.
"""

import gc
import os
import sys
import threading
import time
from types import SimpleNamespace
from typing import Any

# A call older than this is stuck on a stalled collector, which must not hold up the program.
_PATIENCE_SECONDS = 1.0

is_usable = True

_turn = threading.Lock()
_idle = threading.Condition()
_calls_began: dict[int, float] = {}


def guard(exporter: Any) -> None:
    """Make forks wait for an exporter's calls, though not for its pauses between retries."""
    if isinstance(exporter._client, SimpleNamespace):
        return
    stub = exporter._stub

    def guarded_stub(channel: Any) -> Any:
        export = stub(channel).Export
        return SimpleNamespace(Export=lambda **arguments: _call(export, arguments))

    exporter._stub, exporter._client = guarded_stub, guarded_stub(exporter._channel)


def guard_all() -> None:
    """Guard the exporters of a program's own providers, which have no public way to list them."""
    if module := sys.modules.get("opentelemetry.exporter.otlp.proto.grpc.exporter"):
        for candidate in gc.get_objects():
            if module.OTLPExporterMixin in type(candidate).__mro__:
                guard(candidate)


def _call(export: Any, arguments: dict[str, Any]) -> Any:
    with _turn, _idle:
        _calls_began[threading.get_ident()] = time.monotonic()
    try:
        return export(**arguments)
    finally:
        with _idle:
            del _calls_began[threading.get_ident()]
            _idle.notify_all()


def _before_fork() -> None:
    _turn.acquire()
    with _idle:
        if _calls_began:
            patience = min(_calls_began.values()) + _PATIENCE_SECONDS - time.monotonic()
            _idle.wait_for(lambda: not _calls_began, patience)


def _in_parent() -> None:
    _turn.release()


def _in_child() -> None:
    global is_usable, _turn, _idle
    is_usable = is_usable and not _calls_began
    _turn, _idle = threading.Lock(), threading.Condition()
    _calls_began.clear()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
