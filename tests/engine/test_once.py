import asyncio

import pytest

import flowq
from flowq import Retry, WorkflowBuilder, WorkflowContext, executor
from tests.support import probe


def counted(name, value):
    async def call():
        probe.mark(name)
        return value

    return call


@executor
async def repeats_a_key(side_by_side: bool, ctx: WorkflowContext) -> list:
    calls = [ctx.once("reply:0", counted("repeated", n)) for n in (1, 2)]
    return await asyncio.gather(*calls) if side_by_side else [await call for call in calls]


@executor(retry=Retry(2, backoff=0))
async def nests(_: None, ctx: WorkflowContext) -> list:
    async def outer(name):
        inner = await ctx.once("reply:0", counted(f"inner-{name}", name))
        if ctx.attempt == 1 and name == "b":
            raise ConnectionError
        return inner

    with ctx.scope("first"):
        scoped = await ctx.once("reply:0", counted("scoped", "scoped"))
    return [scoped, *[await ctx.once(name, lambda name=name: outer(name)) for name in "ab"]]


@executor
async def tries_again(_: None, ctx: WorkflowContext) -> str:
    async def flaky():
        inner = await ctx.once("inner", counted("again", "done"))
        if probe.mark("flaky") == 1:
            raise ConnectionError
        return inner

    try:
        return await ctx.once("call", flaky)
    except ConnectionError:
        return await ctx.once("call", flaky)


repeating = WorkflowBuilder(start_executor=repeats_a_key).build()
nesting = WorkflowBuilder(start_executor=nests).build()
trying_again = WorkflowBuilder(start_executor=tries_again).build()


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_key_used_twice_in_one_attempt_is_refused(workers, side_by_side):
    with pytest.raises(flowq.RunFailed, match=r"'reply:0' twice.*ctx\.scope"):
        repeating.submit(side_by_side).result()


def test_keys_nest_in_scopes_and_in_other_calls(workers):
    assert nesting.submit(None).result().get_outputs() == [["scoped", "a", "b"]]
    assert [len(probe.marks(name)) for name in ("scoped", "inner-a", "inner-b")] == [1, 1, 1]


def test_a_call_that_raised_may_be_tried_again_with_its_key(workers):
    assert trying_again.submit(None).result().get_outputs() == ["done"]
    assert len(probe.marks("again")) == 1
