"""What a definition promises, seen from real workers."""

import asyncio
import sys

import pytest

from flowq import Limit, Retry, RetryAfter, RunFailed, WorkflowContext
from tests.graph.builders import starting
from tests.support.shapes import alone, echo, outputs

pytestmark = pytest.mark.usefixtures("workers")


@alone(retry=Retry(3, backoff=0, on=ConnectionError))
async def in_a_task_group(plan: list[str], ctx: WorkflowContext) -> int:
    async def call():
        if ctx.attempt <= len(plan):
            errors = {"net": ConnectionError("the bank is down"), "busy": RetryAfter(0)}
            raise errors[plan[ctx.attempt - 1]]

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(call())
    return ctx.attempt


def test_an_error_inside_a_task_group_is_retried_and_named():
    assert outputs(in_a_task_group.submit(["net", "busy"])) == [3]
    with pytest.raises(RunFailed) as failure:
        in_a_task_group.submit(["net"] * 3).result(30)
    assert (failure.value.error_type, failure.value.message) == (
        "ConnectionError",
        "the bank is down",
    )


CENTURY = 100 * 365 * 86400
items = echo("items", limit=Limit("fastest", rate="1/0.001s"))
each = echo(
    "each",
    timeout=CENTURY,
    retry=Retry(sys.maxsize, backoff=CENTURY),
    limit=Limit("widest", concurrency=sys.maxsize, rate=f"{sys.maxsize}/36500day"),
)
utmost = (
    starting(items, version=sys.maxsize, max_iterations=sys.maxsize, retention=CENTURY)
    .add_map_edges(items, each, echo("all"), sys.maxsize)
    .build()
)


def test_the_largest_numbers_that_are_accepted_also_run():
    assert outputs(utmost.submit([1, 2, 3])) == [[1, 2, 3]]
