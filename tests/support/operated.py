"""Workflows to operate from the command line, and a way to call it in this process."""

import json
from dataclasses import dataclass
from datetime import date
from unittest.mock import patch

from click.testing import CliRunner

from flowq import (
    Executor,
    Retry,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from flowq.cli import main
from flowq.graph import catalog
from tests.support import probe
from tests.support.shapes import echo

HOSTILE = '[bold]"x"[/] <b>&amp; \x1b[31m\x07\r\nend'


def cli(*arguments, code=0, stdin=None):
    """As in a process of its own, the command sees none of the other tests' workflows."""
    ours = {name: each for name, each in globals().items() if isinstance(each, Workflow)}
    with patch.object(catalog, "_built", ours):
        result = CliRunner().invoke(main, [*map(str, arguments)], stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


@dataclass
class Order:
    item: str
    count: int
    due: date


@dataclass
class Verdict:
    approved: bool


@executor
async def price(order: Order) -> Order:
    return Order(order.item.upper(), order.count * 2, order.due)


orders = WorkflowBuilder(name="orders", start_executor=price).build()


@executor(retry=Retry(2, backoff=0))
async def charge(card: str) -> str:
    if not probe.is_open(card):
        raise ValueError(f"{card} was declined")
    return "paid"


prepare = echo("prepare")
payment = WorkflowBuilder(name="payment", start_executor=prepare).add_edge(prepare, charge).build()
checkout = WorkflowBuilder(name="checkout", start_executor=WorkflowExecutor(payment, "pay")).build()


class Approver(Executor):
    @handler
    async def ask(self, item: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(Order(item, 1, date(2030, 1, 31)), Verdict, request_id="boss")

    @response_handler
    async def decide(self, order: Order, verdict: Verdict) -> str:
        return f"{order.item}: {verdict.approved}"


approver, stock, ship = Approver("approver"), echo("stock"), echo("ship")
approval = (
    WorkflowBuilder(name="approval", start_executor=prepare)
    .add_fan_out_edges(prepare, [approver, stock])
    .add_fan_in_edges([approver, stock], ship)
    .build()
)


@executor
async def split(count: int) -> list[int]:
    return list(range(count))


@executor
async def square(n: int) -> int:
    if n == 45:
        await probe.gate("square")
    return n * n


@executor
async def total(squares: list[int]) -> int:
    return sum(squares)


squares = (
    WorkflowBuilder(name="squares", start_executor=split)
    .add_map_edges(split, square, total)
    .build()
)

unserved = WorkflowBuilder(name="unserved", start_executor=echo("render", queue="gpu")).build()


async def explode(text: str) -> None:
    raise RuntimeError(text)


hostile = WorkflowBuilder(name=HOSTILE, start_executor=executor(id=HOSTILE)(explode)).build()
