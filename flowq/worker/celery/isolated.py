"""The program of an isolated process, which runs tasks that are suspected of crashing."""

import os
from functools import partial

from celery import platforms
from celery.app.trace import trace_task_ret

from flowq.worker.celery.app import app
from flowq.worker.celery.user_app import defer_to_user_app
from flowq.worker.processes import isolation


def main(descriptor: int, parent: int) -> None:
    platforms.set_pdeathsig("SIGKILL")
    if os.getppid() != parent:  # It has died while this process was starting.
        return
    isolation.serve(descriptor, _load, partial(trace_task_ret, app=app))


def _load(modules: list[str], log_level: int) -> None:
    app.set_default()
    app.loader.init_worker()
    app.loader.include(modules)
    app.log.setup(log_level)
    defer_to_user_app()
