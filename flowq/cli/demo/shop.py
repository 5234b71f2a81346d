"""The workflows of `flowq demo --ui`. Their services are pretended, and fail now and then."""

import asyncio
import random
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from flowq import (
    Case,
    Default,
    Executor,
    Failed,
    Limit,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)

HOUR = 3600
REVIEWED_FROM = 500


@dataclass
class Item:
    product: str
    price: Decimal
    quantity: int = 1


@dataclass
class Order:
    items: list[Item]
    address: str
    card: Literal["valid", "slow", "declined"] = "valid"

    @property
    def total(self) -> Decimal:
        return sum((item.price * item.quantity for item in self.items), Decimal())


@dataclass
class Review:
    decision: Literal["accept", "refuse"]
    note: str = ""

    def __post_init__(self) -> None:
        if self.decision == "refuse" and not self.note.strip():
            raise ValueError("a refusal needs a note for the customer.")


@dataclass
class Receipt:
    signed_by: str


class CardDeclined(Exception):
    pass


async def work(seconds: float) -> None:
    await asyncio.sleep(random.uniform(0.6, 1.4) * seconds)


@executor
async def price(order: Order, ctx: WorkflowContext) -> Order:
    await work(0.2)
    ctx.set_state("total", order.total)
    return order


def is_large(order: Order) -> bool:
    return order.total >= REVIEWED_FROM


class Reviewer(Executor):
    @handler
    async def ask(self, order: Order, ctx: WorkflowContext) -> None:
        await ctx.request_info(order, Review, "review", timeout=4 * HOUR)

    @response_handler
    async def decide(self, order: Order, review: Review, ctx: WorkflowContext[Order]) -> None:
        if review.decision == "accept":
            await ctx.send_message(order)
        else:
            ctx.cancel(review.note)


@executor(retry=Retry(3, on=ConnectionError), limit=Limit("payments", concurrency=2), timeout=30)
async def charge(order: Order) -> Order:
    await work(0.8)
    if order.card == "slow" and random.random() < 0.6:
        raise ConnectionError("The payment provider did not answer.")
    if order.card == "declined":
        raise CardDeclined(f"The bank refused a charge of {order.total}.")
    return order


async def call_off(order: Order) -> None:
    await work(0.3)


class Shipper(Executor):
    @handler
    async def book(self, order: Order, ctx: WorkflowContext) -> None:
        await work(0.5)
        await ctx.wait_for_signal("delivered", Receipt, data=order.address, timeout=24 * HOUR)

    @response_handler
    async def arrive(self, address: str, receipt: Receipt) -> str:
        return f"Delivered to {receipt.signed_by} at {address}."


@executor
async def send_invoice(order: Order) -> str:
    await work(0.4)
    return f"Invoiced {order.total}."


_review = Reviewer("review")
orders = (
    WorkflowBuilder(
        name="orders",
        start_executor=price,
        description="Has a person review a large order, charges it, and waits for the courier.",
    )
    .add_switch_case_edge_group(price, [Case(is_large, _review), Default(charge)])
    .add_edge(_review, charge)
    .add_fan_out_edges(charge, [Shipper("ship", undo=call_off), send_invoice])
    .build()
)


@dataclass
class Document:
    title: str
    pages: int = 24


@executor
async def split(document: Document) -> list[int]:
    await work(0.3)
    return list(range(1, min(document.pages, 500) + 1))


@executor(limit=Limit("scanner", concurrency=4, rate="20/s"))
async def read_page(number: int) -> int:
    await work(0.7)
    if number % 29 == 0:
        raise ValueError(f"Page {number} is too blurred to read.")
    return random.randint(180, 420)


class Publisher(Executor):
    @handler
    async def ask(self, words: list[int | Failed], ctx: WorkflowContext) -> None:
        read = [count for count in words if isinstance(count, int)]
        question = f"{len(read)} of {len(words)} pages are read, with {sum(read):,} words. Publish?"
        await ctx.request_info(question, bool, "publish", timeout=600, default=False)

    @response_handler
    async def decide(self, question: str, is_approved: bool) -> str:
        return "Published." if is_approved else "Withheld."


documents = (
    WorkflowBuilder(
        name="documents",
        start_executor=split,
        description="Reads each page through a limited service, and asks before it publishes.",
    )
    .add_map_edges(split, read_page, Publisher("publish"), on_error="collect")
    .build()
)
