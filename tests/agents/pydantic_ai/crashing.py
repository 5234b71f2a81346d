"""One turn with parallel tools, a nested agent and an approval, that can be held at any call.

A run's id, which is also its prompt, names the call at which it is held.
"""

from pydantic_ai import RunContext

from flowq.agents import tool_context
from tests.agents.nodes import alone
from tests.agents.pydantic_ai.models import agent
from tests.support import probe

boss, clerk = agent("boss"), agent("clerk")


async def work(tool):
    context = tool_context()
    probe.mark(f"{tool}-{context.run_id}", context.idempotency_key)
    if context.run_id == tool:
        await probe.gate("killed")
    return f"{tool} done"


@boss.tool_plain
async def reserve() -> str:
    return await work("reserve")


@boss.tool
async def delegate(ctx: RunContext) -> str:
    await clerk.run(tool_context().run_id, usage=ctx.usage)
    return await work("delegate")


@clerk.tool_plain
async def charge() -> str:
    return await work("charge")


@boss.tool_plain(requires_approval=True)
async def refund() -> str:
    return await work("refund")


workflow = alone("crashing", boss)
