"""Microsoft Agent Framework: one process, and nothing stored."""

from collections.abc import Awaitable, Callable

import uvloop
from agent_framework import FunctionExecutor, Workflow, WorkflowBuilder, WorkflowContext

from bench.contenders.protocol import serve_concurrently


async def increment(x: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(x + 1)


async def same(x: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(x)


async def last(x: int, ctx: WorkflowContext[int, int]) -> None:
    await ctx.yield_output(x + 1)


async def total(xs: list[int], ctx: WorkflowContext[int, int]) -> None:
    await ctx.yield_output(sum(xs))


def fan(first: Callable[[int, WorkflowContext[int]], Awaitable[None]], width: int) -> Workflow:
    start, end = FunctionExecutor(first, id="start"), FunctionExecutor(total, id="end")
    branches = [FunctionExecutor(increment, id=f"branch{i}") for i in range(width)]
    builder = WorkflowBuilder(start_executor=start, output_from=[end])
    return builder.add_fan_out_edges(start, branches).add_fan_in_edges(branches, end).build()


def chain() -> Workflow:
    steps = [FunctionExecutor(f, id=f"step{i}") for i, f in enumerate([increment] * 19 + [last])]
    return WorkflowBuilder(start_executor=steps[0], output_from=steps[-1:]).add_chain(steps).build()


# A workflow object takes one run at a time, so there is one for each, built ahead of the clock.
idle = {
    "diamond": [fan(increment, 2) for _ in range(500)],
    "chain": [chain()],
    "fan": [fan(same, 500)],
}


async def run(shape: str, x: int) -> object:
    workflow = idle[shape].pop()
    [output] = (await workflow.run(x)).get_outputs()
    idle[shape].append(workflow)
    return output


if __name__ == "__main__":
    uvloop.run(serve_concurrently(run))
