"""Runs a task that was lost twice in a child process, so that a third crash is charged to it."""

import asyncio
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any

from celery import platforms
from celery.app.trace import trace_task_ret
from celery.exceptions import WorkerLostError

from flowq import settings
from flowq.graph import catalog
from flowq.telemetry import celery_spans, relay
from flowq.telemetry.setup import ensure_telemetry
from flowq.threads import in_thread
from flowq.worker.celery.app import app, defer_to_own_app
from flowq.worker.processes import child as child_process

_MOST_CHILDREN = 8


class _Child:
    def __init__(self, log_level: int) -> None:
        self._pipe, theirs = Pipe()
        invitation = relay.invitation()
        with theirs:
            program = f"import {__name__} as it; it.serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-c", program],
                pass_fds=[theirs.fileno(), *invitation[0]],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        modules = dict.fromkeys([*app.conf.include, *catalog.builders])
        self._pipe.send((settings.current(), sys.path, [*modules], log_level, invitation))

    def run(self, arguments: tuple[Any, ...]) -> Any:
        try:
            self._pipe.send(arguments)
            return self._pipe.recv()
        except (EOFError, OSError):
            self._pipe.close()
            raise WorkerLostError(f"Its process exited with {self._process.wait()}.") from None

    def dismiss(self) -> None:
        self._pipe.close()
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()


class Isolation:
    """A child has one task at a time. One that survives takes the next, while there are any."""

    def __init__(self, log_level: int) -> None:
        self._log_level = log_level
        self._slots = asyncio.Semaphore(_MOST_CHILDREN)
        self._idle: list[_Child] = []
        self._waiting = 0

    async def run(self, arguments: tuple[Any, ...]) -> Any:
        self._waiting += 1
        async with self._slots:
            self._waiting -= 1
            child = self._idle.pop() if self._idle else _Child(self._log_level)
            try:
                result = await in_thread(lambda: child.run(arguments))
            except asyncio.CancelledError:
                child.kill()
                raise
            if self._waiting > len(self._idle):
                self._idle.append(child)
            else:
                await in_thread(child.dismiss)
        return result


def serve(descriptor: int) -> None:
    """The child's side."""
    platforms.set_pdeathsig("SIGKILL")
    with Connection(descriptor) as pipe:
        fleet, sys.path[:], modules, log_level, invitation = pipe.recv()
        settings.use(fleet)
        app.set_default()
        app.loader.init_worker()
        app.loader.include([name for name in modules if name != "__main__"])
        app.log.setup(log_level)
        defer_to_own_app()
        ensure_telemetry()
        relay.accept(*invitation)
        celery_spans.spare_steps()
        try:
            while True:
                pipe.send(trace_task_ret(*pipe.recv(), app=app))
        except EOFError:
            child_process.finish()
