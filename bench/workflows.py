"""The reference workloads in flowq, and ways to run a workflow with its answers checked."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Unpack

from bench.contenders.protocol import ANSWERS
from bench.timing import Laps, check
from flowq import Executor, FunctionExecutor, Workflow, WorkflowBuilder
from flowq.client.options import RunOptions
from flowq.graph.executors import ExecutorOptions

Handler = Callable[..., object]
RunOne = Callable[[int], Awaitable[None]]

STEPS_PER_DIAMOND = 7
"""Four handlers, the fan-out, and each branch's way into the join."""


async def increment(x: int) -> int:
    return x + 1


async def total(xs: list[int]) -> int:
    return sum(xs)


async def same(x: int) -> int:
    return x


def blocking_increment(x: int) -> int:
    return x + 1


def blocking_total(xs: list[int]) -> int:
    return sum(xs)


def executors(
    function: Handler, count: int, **options: Unpack[ExecutorOptions]
) -> list[FunctionExecutor]:
    return [FunctionExecutor(function, f"{function.__name__}{i}", **options) for i in range(count)]


def fan_of(
    name: str, first: Handler, branches: Sequence[Executor], last: Handler = total
) -> Workflow:
    start, end = FunctionExecutor(first, "start"), FunctionExecutor(last, "end")
    builder = WorkflowBuilder(name=name, start_executor=start)
    return builder.add_fan_out_edges(start, branches).add_fan_in_edges(branches, end).build()


def chain_of(name: str, steps: Sequence[Executor]) -> Workflow:
    return WorkflowBuilder(name=name, start_executor=steps[0]).add_chain(steps).build()


def single(function: Handler) -> Workflow:
    start = FunctionExecutor(function, function.__name__)
    return WorkflowBuilder(start_executor=start).build()


diamond = fan_of("diamond", increment, executors(increment, 2))
def_diamond = fan_of(
    "def-diamond", blocking_increment, executors(blocking_increment, 2), blocking_total
)
chain = chain_of("chain", executors(increment, 20))
fan = fan_of("fan", same, executors(increment, 500))


async def answer(workflow: Workflow, message: object, **options: Unpack[RunOptions]) -> Any:
    [output] = (await workflow.run(message, **options)).get_outputs()
    return output


def blocking_answer(workflow: Workflow, message: object) -> Any:
    [output] = workflow.submit(message).result().get_outputs()
    return output


async def run_diamond(x: int, **options: Unpack[RunOptions]) -> None:
    check(await answer(diamond, x, **options), ANSWERS["diamond"](x))


async def run_many(run: RunOne, inputs: Iterable[int], at_once: int = 500) -> None:
    """Await `run(x)` for every input, with a steady number in flight."""
    waiting = iter(inputs)

    async def caller() -> None:
        for x in waiting:
            await run(x)

    await asyncio.gather(*(caller() for _ in range(at_once)))


def latency(workflow: Workflow, message: object, expected: object, seconds: float = 0.2) -> float:
    """The median seconds of one run after another."""
    laps = Laps(seconds)
    for _ in laps:
        check(blocking_answer(workflow, message), expected)
    return laps.median
