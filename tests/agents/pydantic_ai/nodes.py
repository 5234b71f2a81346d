"""Workflows of pydantic-ai agents, each written as it would be with no flowq around it."""

import datetime
import os
import sys
from typing import Annotated

import pydantic
from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, CallDeferred, FunctionToolset, RunContext, Tool, UsageLimits
from pydantic_ai.capabilities import ModelFallback, ProcessHistory
from pydantic_ai.mcp import MCPToolset

import flowq
from flowq import Retry, WorkflowBuilder, executor
from flowq.agents import AgentExecutor, ToolError, tool_context
from tests.agents import nodes as own
from tests.agents.calls import get_weather
from tests.agents.nodes import Outfit, alone
from tests.agents.pydantic_ai.models import agent, model, tiny
from tests.support import probe


def mark(tool):
    context = tool_context()
    return probe.mark(f"{tool}-{context.run_id}", context.idempotency_key)


def charge(order: str) -> str:
    mark("charge")
    return "charged"


def is_even(cents):
    if cents % 2:
        raise ValueError("must be even")
    return cents


def refund(
    cents: Annotated[int, pydantic.AfterValidator(is_even)], on: datetime.date | None = None
) -> str:
    mark("refund")
    return f"refunded {cents}"


def query() -> str:
    if mark("query") == 1:
        raise ConnectionError("postgres://user:hunter2@db")
    return "rows"


def decline() -> str:
    raise ToolError("No such order.")


def parse() -> Outfit:
    return Outfit(layers="hunter2")


def defer() -> str:
    raise CallDeferred


def whoami(ctx: RunContext[dict]) -> str:
    return ctx.deps["user"]


clerk = Agent(instructions="clerk", tools=[charge])


async def delegate(ctx: RunContext) -> str:
    return (await clerk.run("pay", model=tiny, usage=ctx.usage)).output


async def delegate_to_own() -> str:
    return (await own.clerk.run("pay")).text


async def delegate_to_theirs() -> str:
    return (await clerk.run("pay", model=tiny)).output


def mcp(*arguments):
    return MCPToolset(StdioTransport(sys.executable, [*arguments], env=dict(os.environ)))


tools = [get_weather, charge, query, decline, parse, defer, delegate, delegate_to_own]
shop = agent("a", tools=[*tools, Tool(refund, requires_approval=True)])
plain = alone("theirs", shop)
retried = alone("their retried", AgentExecutor(shop, retry=Retry(2, backoff=0, on=OSError)))
hasty = alone("hasty", AgentExecutor(shop, retry=Retry(2, backoff=0)))
limited = alone("limited", AgentExecutor(shop, usage_limits=UsageLimits(request_limit=4)))
mixed = alone("mixed", own.agent("a", tools=[delegate_to_theirs]))
with_deps = alone(
    "with deps",
    AgentExecutor(agent("a", tools=[whoami]), deps=flowq.resource(lambda: {"user": "u7"})),
)
cashier = Agent(tiny, system_prompt="a", name="a", tools=[Tool(refund, requires_approval=True)])
prompted = alone("prompted", cashier)
outfitting = alone(
    "outfitting", agent("a", output_type=Outfit, tools=[Tool(refund, requires_approval=True)])
)
trimming = alone("trimming", agent("a", capabilities=[ProcessHistory(lambda said: said[-3:])]))
falling_back = alone(
    "falling back", agent("a", tools=[charge], capabilities=[ModelFallback(model("spare"))])
)
no_mcp = alone("no mcp", agent("a", toolsets=[mcp("-c", "pass")]))
toolsets = agent(
    "a", toolsets=[mcp("-m", "tests.agents.pydantic_ai.mcp_server"), FunctionToolset([get_weather])]
)
toolsets.toolset(lambda ctx: FunctionToolset([charge]))
with_toolsets = alone("with toolsets", toolsets)


@executor
def count_layers(outfit: Outfit) -> int:
    return outfit.layers


@executor
def gather(answers: list[str]) -> list[str]:
    return answers


@executor
async def say_each(text: str, ctx: flowq.WorkflowContext[str]) -> None:
    for word in text.split():
        await ctx.send_message(word)


talkative = (
    WorkflowBuilder(name="talkative", start_executor=say_each).add_edge(say_each, cashier).build()
)
triage = own.agent("triage")
handing_over = (
    WorkflowBuilder(name="handing over", start_executor=triage).add_edge(triage, cashier).build()
)
stylist, b, c, d = agent("stylist", output_type=Outfit), agent("b"), own.agent("c"), agent("d")
structured = (
    WorkflowBuilder(name="their structured", start_executor=stylist)
    .add_fan_out_edges(stylist, [count_layers, b])
    .build()
)
diamond = (
    WorkflowBuilder(name="their diamond", start_executor=own.a)
    .add_fan_out_edges(own.a, [b, c])
    .add_fan_in_edges([b, c], d)
    .add_edge(d, own.agent("e"))
    .build()
)
mapped = (
    WorkflowBuilder(name="their mapped", start_executor=own.split)
    .add_map_edges(own.split, b, gather)
    .build()
)
