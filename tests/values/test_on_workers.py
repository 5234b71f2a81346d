"""Values between real processes: a client, the command line and workers."""

import json
import subprocess
import sys
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pytest

from flowq import (
    Executor,
    InvalidInput,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)
from tests.support.shapes import outputs
from tests.values.samples import EVERY, assert_same

pytestmark = pytest.mark.usefixtures("workers")


class Payment(pydantic.BaseModel):
    card: str
    pin: pydantic.SecretStr
    amount: Decimal
    count: int

    @pydantic.field_serializer("card")
    def mask(self, card: str) -> str:
        return card[-4:]


class Verdict(pydantic.BaseModel):
    approved: bool


@executor
async def same(message: Any) -> Any:
    return message


@executor
async def pay(payment: Payment) -> Payment:
    assert payment.pin.get_secret_value() == "9876"
    return payment


class Desk(Executor):
    @handler
    async def ask(self, verdict: Verdict, ctx: WorkflowContext[Any]) -> None:
        await ctx.request_info(verdict, Verdict, f"after-{verdict.approved}")

    @response_handler
    async def answered(self, question: Verdict, verdict: Verdict) -> Verdict:
        return verdict


class Scale(Executor):
    """A mapper is refused if its attributes seem to have changed."""

    def __init__(self) -> None:
        super().__init__("scale")
        self.weights = np.asfortranarray(np.eye(2, 3))
        self.names = pd.DataFrame({"name": ["x", "a", "b"], "n": 1})[1:]

    @handler
    async def scale(self, row: int) -> tuple[str, np.float64]:
        return self.names["name"].iloc[row], self.weights[row].sum()


class Total(Executor):
    def __init__(self) -> None:
        super().__init__("total")
        self.sums = np.zeros(1)

    @handler
    async def add(self, rows: list[tuple[str, np.float64]]) -> np.ndarray:
        self.sums += sum(weight for _, weight in rows)
        return self.sums


@executor
async def rows(count: int) -> list[int]:
    return list(range(count))


echoing = WorkflowBuilder(start_executor=same).build()
paying = WorkflowBuilder(name="paying", start_executor=pay).build()
asking = WorkflowBuilder(start_executor=Desk("desk")).build()
summing = WorkflowBuilder(start_executor=rows).add_map_edges(rows, Scale(), Total()).build()


def test_every_value_comes_back_from_a_worker_the_same():
    [got] = outputs(echoing.submit(EVERY))
    for pair in zip(got, EVERY, strict=True):
        assert_same(*pair)


def test_an_array_in_an_attribute_is_kept_when_changed_in_place_and_only_then():
    run = summing.submit(2, keep_open=True)
    assert run.result(30).get_outputs()[-1] == [2]
    assert run.send(2).result(30).get_outputs()[-1] == [4]


def test_an_answer_and_a_turn_are_read_as_their_declared_types():
    run = asking.submit(Verdict(approved=False), keep_open=True)
    run.result(30)
    with pytest.raises(InvalidInput, match=r"takes Verdict\. answer\.approved: Field required"):
        run.respond("after-False", {"aproved": True})
    run.respond("after-False", {"approved": True})
    run.respond("after-False", Verdict(approved=True))
    assert run.result(30).get_outputs() == [Verdict(approved=True)]

    run.send({"approved": True}).result(30)
    assert [request.data for request in run.pending_requests()] == [Verdict(approved=True)]


def test_the_command_line_keeps_every_digit_and_shows_no_secret(workers):
    def flowq(*arguments, imports=""):
        command = [sys.executable, "-m", "flowq", *arguments, "--json"]
        env = workers.env | {"FLOWQ_IMPORTS": imports}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    given = (
        '{"card": "4242424242421234", "pin": "9876", "amount": 1.123456789012345678, "count": 2.0}'
    )
    shown = {"card": "1234", "pin": "**********", "amount": "1.123456789012345678", "count": 2}
    submitted = flowq("submit", "paying", given, "--wait", imports=__name__)
    assert submitted["outputs"] == [shown]
    assert flowq("show", submitted["id"])["outputs"] == [shown]
