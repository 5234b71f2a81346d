"""Workflows for the UI's tests. Only the workers and the tests import them, never a server."""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import AliasChoices, BaseModel, Field, SecretStr, field_serializer, field_validator

from flowq import (
    Executor,
    FunctionExecutor,
    Limit,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from flowq.agents import Agent, ScriptedChatClient, ToolApproval, ToolApprovalRequest
from flowq.agents.messages import ChatResponse, Message, ToolCall, Usage
from tests.support import probe

MARKUP = "<img src=x onerror=alert(1)>\"'</textarea></svg><b id=injected>{{7*7}}&amp;"


def alone(name, start):
    return WorkflowBuilder(name=name, start_executor=start).build()


@dataclass
class Line:
    product: str
    price: Decimal


@dataclass
class Basket:
    lines: list[Line]
    due: date | None = None
    speed: Literal["slow", "fast"] = "slow"
    notes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self):
        if not self.lines:
            raise ValueError("a basket needs a line")


@executor
async def add_up(basket: Basket) -> str:
    return f"{' + '.join(str(line.price) for line in basket.lines)}, {basket.speed}, {basket.due}"


baskets = alone("baskets", add_up)


class Verdict(BaseModel):
    amount: Decimal = Field(gt=0)
    note: str

    @field_validator("note")
    @classmethod
    def is_polite(cls, note):
        if "stupid" in note:
            raise ValueError("be polite")
        return note


class Asker(Executor):
    @handler
    async def ask(self, question: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(question, Verdict, "the/verdict", timeout=3600)

    @response_handler
    async def hear(self, question: str, verdict: Verdict) -> str:
        return f"{verdict.amount} {verdict.note}"


asking = alone("asking", Asker("asker"))
nested = alone("nested", WorkflowExecutor(asking, "inner"))


class Payee(BaseModel):
    name: str = Field(alias="fullName")
    iban: SecretStr | None = Field(None, validation_alias=AliasChoices("account", "bankAccount"))


class Claim(BaseModel):
    amount: int
    currency: str = Field("USD", alias="currencyCode")
    payees: list[Payee] = Field([], alias="paidTo")


@executor
async def refund(claim: Claim) -> str:
    paid = [(it.name, it.iban and it.iban.get_secret_value()[::-1]) for it in claim.payees]
    return f"{claim.amount} {claim.currency} {paid}"


claims = alone("claims", refund)


class Courier(Executor):
    @handler
    async def wait(self, gate: str, ctx: WorkflowContext) -> None:
        await probe.gate(gate)
        await ctx.wait_for_signal("paid", Line, data=gate)

    @response_handler
    async def hear(self, gate: str, line: Line) -> str:
        return f"{line.product} for {line.price}"


signalled = alone("signalled", Courier("courier"))


class Login(BaseModel):
    user: str
    password: SecretStr
    card: str

    @field_serializer("card")
    def last_digits(self, card):
        return f"****{card[-4:]}"


@executor
async def sign_in(login: Login) -> str:
    probe.mark("logins", [login.user, login.password.get_secret_value(), login.card])
    return login.user


logins = alone("logins", sign_in)


@executor
async def prepare(text: str, ctx: WorkflowContext) -> str:
    ctx.set_state("seen", text)
    return text


@executor
async def fragile(gate: str) -> str:
    if not probe.is_open(gate):
        raise ValueError(f"the gate {gate} is shut")
    return "through"


failing = WorkflowBuilder(name="failing", start_executor=prepare).add_edge(prepare, fragile).build()


@executor
async def split(count: int) -> list[int]:
    return list(range(count))


@executor(limit=Limit("slots", concurrency=2))
async def held(number: int) -> int:
    if number >= 3:
        await probe.gate("items")
    return number


@executor
async def total(numbers: list[int]) -> int:
    return sum(numbers)


mapping = (
    WorkflowBuilder(name="mapping", start_executor=split).add_map_edges(split, held, total).build()
)


@executor
async def inflate(size: int) -> str:
    return "x" * size


large = alone("large", inflate)


@executor
async def measure(text: str) -> int:
    return len(text)


measuring = WorkflowBuilder(name="measuring", start_executor=inflate).add_edge(inflate, measure)
measuring = measuring.build()


class Caller(Executor):
    @handler
    async def ask(self, amount: int, ctx: WorkflowContext) -> None:
        schema = {"properties": {"amount": {"type": "integer", "maximum": 100}}, "type": "object"}
        call = ToolApprovalRequest("refund", {"amount": amount}, schema, "call", "turn")
        await ctx.request_info(call, ToolApproval)

    @response_handler
    async def hear(self, call: ToolApprovalRequest, approval: ToolApproval) -> str:
        return f"{approval.approved} {approval.arguments} {approval.reason}"


approving = alone("approving", Caller("agent"))


def look_up(city: str) -> str:
    return "rain"


def reply(text, *calls):
    return ChatResponse(Message("assistant", text, calls), Usage(11, 7), model="scripted")


_script = [
    reply("", ToolCall("look_up", '{"city": "Oslo"}', "1")),
    reply(MARKUP),
    reply("Bye now."),
]
_agent = Agent(ScriptedChatClient(_script), name="helper", tools=look_up)
chat = WorkflowBuilder(name="chat", start_executor=prepare).add_edge(prepare, _agent).build()


async def slow_look_up() -> str:
    await probe.gate("tool")
    return "rain"


_slow_script = ScriptedChatClient([reply("", ToolCall("slow_look_up", "{}", "1")), reply(MARKUP)])
_slow_agent = Agent(_slow_script, name="writer", tools=slow_look_up)
streaming = WorkflowBuilder(name="streaming", start_executor=prepare).add_edge(prepare, _slow_agent)
streaming = streaming.build()


async def raise_it(text: str) -> None:
    raise ValueError(text)


class Yes(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext[str, dict[str, str]]) -> None:
        await ctx.yield_output({text: text})
        await ctx.request_info({text: [text]}, Literal[MARKUP, "no"], text)

    @response_handler
    async def hear(self, asked: dict[str, list[str]], answer: str) -> str:
        return answer


_yes = Yes(f"a{MARKUP}")
marked_up = (
    WorkflowBuilder(name=MARKUP, start_executor=_yes, description=MARKUP)
    .add_edge(_yes, FunctionExecutor(raise_it, f"b{MARKUP}", limit=Limit(MARKUP, concurrency=1)))
    .build()
)
