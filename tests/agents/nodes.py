"""Workflows of agents. Each agent's instructions are its name, for the model server to go by."""

import asyncio

import pydantic

from flowq import Retry, RetryAfter, WorkflowBuilder, WorkflowContext, executor
from flowq.agents import (
    Agent,
    AgentExecutor,
    AgentExecutorResponse,
    OpenAIChatClient,
    OpenTelemetryChatClient,
    ToolContext,
)
from tests.agents.calls import get_weather
from tests.support import probe

client = OpenAIChatClient()


class Outfit(pydantic.BaseModel):
    layers: int


def agent(name, **options):
    return Agent(client, name, name=name, **options)


def alone(name, node):
    return WorkflowBuilder(name=name, start_executor=node).build()


def charge(order: str, ctx: ToolContext) -> str:
    probe.mark(f"charge-{ctx.run_id}", ctx.idempotency_key)
    return "charged"


async def ship(ctx: ToolContext) -> str:
    probe.mark(f"ship-{ctx.run_id}", ctx.idempotency_key)
    probe.mark(f"pid-{ctx.run_id}")
    await probe.gate(ctx.run_id)
    return "shipped"


def busy(ctx: ToolContext) -> str:
    if probe.mark(f"busy-{ctx.run_id}") == 1:
        raise RetryAfter(0)
    return "free"


def query(table: str) -> str:
    raise ConnectionError("postgres://user:hunter2@db")


async def delegate(ctx: ToolContext) -> str:
    """Asks one agent two things at once, in the other order on a second attempt."""
    prompts = ["pay", "send"][:: 1 if probe.mark(f"delegate-{ctx.run_id}") == 1 else -1]
    replies = await asyncio.gather(*map(clerk.run, prompts))
    return str(sorted(zip(prompts, (reply.text for reply in replies), strict=True)))


def delegate_in_thread() -> str:
    return asyncio.run(clerk.run("pay", stream=True).get_final_response()).text


def whoami(ctx: ToolContext) -> str:
    return f"{ctx.get_state('user')} in {ctx.run_id}"


@executor
async def log_in(user: str, ctx: WorkflowContext[str]) -> None:
    ctx.set_state("user", user)
    await ctx.send_message("Who am I?")


@executor
def split(text: str) -> list[str]:
    return text.split()


@executor
def gather(answers: list[AgentExecutorResponse]) -> list[str]:
    return [answer.text for answer in answers]


clerk = agent("clerk", tools=[charge, ship])
nesting = alone("nesting", agent("a", tools=[delegate, delegate_in_thread]))
plain = alone("plain", agent("a", tools=[get_weather, charge, ship, busy, query]))
retried = alone(
    "retried",
    AgentExecutor(agent("a", tools=[charge]), id="shop", retry=Retry(3, backoff=0)),
)
structured = alone(
    "structured",
    AgentExecutor(agent("a", response_format=Outfit), retry=Retry(2, backoff=0)),
)
capturing = alone(
    "capturing", Agent(OpenTelemetryChatClient(client, enable_sensitive_data=True), name="a")
)

a, b, c, d = agent("a", tools=[get_weather, whoami]), agent("b"), agent("c"), agent("d")
chain = WorkflowBuilder(name="chain", start_executor=a).add_edge(a, b).build()
stateful = WorkflowBuilder(name="stateful", start_executor=log_in).add_edge(log_in, a).build()
mapped = (
    WorkflowBuilder(name="mapped", start_executor=split).add_map_edges(split, b, gather).build()
)
diamond = (
    WorkflowBuilder(name="diamond", start_executor=a)
    .add_fan_out_edges(a, [b, c])
    .add_fan_in_edges([b, c], d)
    .build()
)
