"""The remote control commands that have to know of steps. The others are Celery's, unchanged.

Celery keeps one table of commands per process, so each of these also serves the user's own app.
"""

from collections.abc import Callable
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker.control import Panel, nok, ok

from flowq.worker.celery.refusals import NO_FANOUT, STEP_TASKS
from flowq.worker.celery.revoking import spend_revocation

_Command = Callable[..., Any]


def _wrapping(wrapper: _Command) -> None:
    """Put a function round Celery's command of the same name, which it gets as `command`."""
    command = Panel.data[wrapper.__name__]

    def run(panel: Any, **arguments: Any) -> Any:
        if getattr(panel.app, "step_worker", None):
            return wrapper(command, panel, **arguments)
        return command(panel, **arguments)

    Panel.data.update({name: run for name, each in Panel.data.items() if each is command})


@_wrapping
def active(command: _Command, panel: Any, **arguments: Any) -> Any:
    return [*command(panel, **arguments), *panel.app.step_worker.runner.active()]


@_wrapping
def query_task(command: _Command, panel: Any, ids: Any, **arguments: Any) -> Any:
    steps = [
        step for step in panel.app.step_worker.runner.active() if step["id"] in maybe_list(ids)
    ]
    return command(panel, ids, **arguments) | {step["id"]: ("active", step) for step in steps}


@_wrapping
def conf(command: _Command, panel: Any, **arguments: Any) -> Any:
    table = command(panel, **arguments)
    for entry in (table.get("beat_schedule") or {}).values():
        if entry.get("task") == "flowq.submit":
            entry["kwargs"].pop("payload", None)
    return table


@_wrapping
def revoke(command: _Command, panel: Any, task_id: Any, **arguments: Any) -> Any:
    reply = command(panel, task_id, **arguments)
    return _terminate_steps(panel.app, task_id) or reply if arguments.get("terminate") else reply


@_wrapping
def terminate(command: _Command, panel: Any, task_id: Any, **arguments: Any) -> Any:
    reply = command(panel, task_id=task_id, **arguments)
    return _terminate_steps(panel.app, task_id) or reply


def _terminate_steps(app: Any, task_ids: Any) -> Any:
    """Celery has dealt with the steps that passed through its consumer. These are the others."""
    terminated = []
    for task_id in maybe_list(task_ids) or ():
        if ticket := app.step_worker.runner.ticket_of(task_id):
            app.step_worker.fail_step(ticket, spend_revocation(app, task_id))
            terminated.append(task_id)
    return terminated and ok(f"terminate: {', '.join(terminated)}")


@_wrapping
def rate_limit(command: _Command, panel: Any, task_name: str, **arguments: Any) -> Any:
    if task_name in STEP_TASKS:
        return nok("rate_limit is for ordinary tasks. Give the executor limit=Limit(rate=...).")
    return command(panel, task_name, **arguments)


@_wrapping
def time_limit(command: _Command, panel: Any, task_name: Any = None, **arguments: Any) -> Any:
    if task_name in STEP_TASKS:
        return nok("time_limit is for ordinary tasks. Give the executor timeout=.")
    reply = command(panel, task_name, **arguments)
    panel.consumer.update_strategies()  # They hold the limits that the task had before.
    return reply


@_wrapping
def pool_restart(command: _Command, panel: Any, **arguments: Any) -> Any:
    if arguments.get("reload") or arguments.get("modules"):
        return nok("pool_restart cannot load new workflows. Restart the worker instead.")
    return command(panel, **arguments)


@_wrapping
def add_consumer(command: _Command, panel: Any, **arguments: Any) -> Any:
    if arguments.get("exchange_type") == "fanout":
        return nok(f"add_consumer names a fanout exchange, but {NO_FANOUT}")
    return command(panel, **arguments)
