"""Small executors to build test graphs from, and ways to read a run."""

import asyncio
import random
from typing import Any

from flowq import FunctionExecutor, WorkflowBuilder, WorkflowContext
from tests.support.fleet import eventually


def echo(id, **options):
    """Passes its message on, even None."""

    async def pass_on(message: Any, ctx: WorkflowContext[Any, Any]) -> Any:
        if message is None:
            await ctx.send_message(None)
        return message

    return FunctionExecutor(pass_on, id, **options)


def named(id, **options):
    """Answers every message with its own id."""

    async def say_name(_: Any) -> str:
        return id

    return FunctionExecutor(say_name, id, **options)


def after(id, most_seconds, function, **options):
    """Applies the function after a random wait."""

    async def wait_and_apply(message: Any) -> Any:
        await asyncio.sleep(random.uniform(0, most_seconds))
        return function(message)

    return FunctionExecutor(wait_and_apply, id, **options)


def outputs(run, timeout=30):
    return run.result(timeout).get_outputs()


def ran(run):
    """The executors whose steps committed, in order. The run must end."""
    return [event.executor_id for event in run.events() if event.type == "executor_completed"]


def waits_for(run, kind):
    """Wait until the run explains itself with a wait of that kind, and return that."""

    def found():
        return next((wait for wait in run.explain().waits if wait.kind == kind), None)

    return eventually(found, what=lambda: str(run.explain()))


def alone(function=None, **options):
    """Decorates a handler into a workflow of that one executor, named after it."""
    if function is None:
        return lambda function: alone(function, **options)
    return WorkflowBuilder(start_executor=FunctionExecutor(function, **options)).build()
