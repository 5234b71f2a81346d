"""One name and version stand for one workflow."""

import cmath
import enum
import functools
import gc
import math
import operator
import re
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from typing import ClassVar

import httpx2
import pydantic
import pytest
import redis

import flowq
from flowq import (
    Executor,
    FunctionExecutor,
    InvalidWorkflow,
    Limit,
    Retry,
    WorkflowExecutor,
    handler,
    resource,
)
from flowq.agents import Agent, OpenAIChatClient, ScriptedChatClient
from flowq.graph.catalog import Catalog, check_unrivalled
from tests.graph.builders import starting
from tests.support.shapes import echo, outputs


def scaler(factor, name="scale"):
    return starting(FunctionExecutor(lambda n: n * factor, "scale"), name=name).build()


def search(query: str) -> str: ...
def purge(query: str) -> str: ...


def with_agent(**options):
    client = OpenAIChatClient("model", base_url="http://127.0.0.1:1", api_key="key")
    return starting(Agent(options.pop("client", client), name="agent", **options)).build()


def with_tool(tenant):
    def look_up(query: str) -> str:
        return tenant

    return with_agent(tools=[look_up])


def with_classes(constant=0, helper=0, state=0, default=0, url=""):
    class Size(enum.Enum):
        LARGE = 1

    class Reply(pydantic.BaseModel):
        size: Size = Size.LARGE
        count: int = default

    @dataclass
    class Tally:
        count: int
        seen: list[int] = field(default_factory=list)

    class Local(Executor):
        CONSTANT: ClassVar = constant

        def __init__(self):
            super().__init__("local")
            self.tally = Tally(state)
            self.actions = {"help": self.help}
            self.http = resource(lambda: httpx2.Client(base_url=url))

        def help(self):
            return helper

        @handler
        def handle(self, tally: Tally) -> Reply:
            return Reply()

    return starting(Local()).build()


def with_module(source):
    module = {}
    exec(f"{source}\ndef scale(n): return [each * FACTOR for each in n]", module)
    return starting(FunctionExecutor(module["scale"])).build()


def with_condition(least):
    a = echo("a")
    return starting(a).add_edge(a, echo("b"), functools.partial(operator.le, least)).build()


class Settings:
    def __init__(self, url):
        self.url, self.lock = url, threading.Lock()


def nested(value):
    return functools.reduce(lambda inner, _: [inner], range(2000), value)


# Each makes a workflow from 0 or 1.
FACTORIES = {
    "a closure": scaler,
    "a number's type": lambda n: scaler([1, 1.0][n]),
    "a decimal": lambda n: scaler(Decimal(n)),
    "a pattern": lambda n: scaler(re.compile("ab"[n])),
    "a set": lambda n: scaler({n, "a", float("nan")}),
    "a function in C": lambda n: scaler([math.sqrt, cmath.sqrt][n]),
    "a cached function": lambda n: scaler(functools.cache(lambda: n)),
    "a plain object": lambda n: scaler(Settings(n)),
    "an HTTP client": lambda n: scaler(
        httpx2.Client(base_url=f"http://127.0.0.1:{n + 1}", verify=False)
    ),
    "a Redis client": lambda n: scaler(redis.Redis(db=n)),
    "deep data": lambda n: scaler(nested(n)),
    "a keyword default": lambda n: starting(FunctionExecutor(lambda m, *, k=n: k, "a")).build(),
    "a module's constant": lambda n: with_module(f"FACTOR = {n}"),
    "a condition": with_condition,
    "a retry": lambda n: starting(echo("a", retry=Retry(n + 1))).build(),
    "a limit's key": lambda n: starting(
        echo("a", limit=Limit("l", rate="1/s", key=lambda _: n))
    ).build(),
    "a child": lambda n: starting(WorkflowExecutor(scaler(n), "child")).build(),
    "tools": lambda n: with_agent(tools=[[search], [purge]][n]),
    "a tool's closure": with_tool,
    "instructions": lambda n: with_agent(instructions=str(n)),
    "an agent's options": lambda n: with_agent(default_options={"seed": n}),
    "a script": lambda n: with_agent(client=ScriptedChatClient([str(n)])),
    "a ClassVar": lambda n: with_classes(constant=n),
    "a helper method": lambda n: with_classes(helper=n),
    "an attribute": lambda n: with_classes(state=n),
    "a model's default": lambda n: with_classes(default=n),
    "a resource": lambda n: with_classes(url=n),
}


@pytest.mark.parametrize("what", FACTORIES)
def test_a_worker_serves_equal_workflows_once_and_refuses_different_ones(what):
    make = FACTORIES[what]
    assert len(Catalog([make(0), make(0)]).workflows) == 1
    with pytest.raises(InvalidWorkflow, match=r"Two different workflows .*test_catalog.py:\d+"):
        Catalog([make(0), make(1)])


served = scaler(2, "served")


def test_a_client_that_holds_two_workflows_under_one_name_submits_neither(fleet):
    fleet.start_worker()
    rival = scaler(3, "served")
    parent = starting(WorkflowExecutor(rival, "child")).build()
    for submit in (rival.submit, served.submit, parent.submit, rival.s):
        with pytest.raises(InvalidWorkflow, match="differ in the executor 'scale'"):
            submit(1)
    assert flowq.runs() == []
    del rival, parent, submit
    assert [outputs(scaler(2, "served").submit(n)) for n in range(3)] == [[0], [2], [4]]
    assert outputs(served.submit(5)) == [10]


def test_local_runs_each_workflow_as_it_is():
    double, triple = scaler(2), scaler(3)
    with flowq.local():
        assert (outputs(double.submit(1)), outputs(triple.submit(1))) == ([2], [3])


def test_a_workflow_that_only_waits_to_be_collected_is_no_rival():
    gc.disable()
    try:
        old = scaler(2, "edited")
        old.cycle = old
        new = scaler(3, "edited")
        with pytest.raises(InvalidWorkflow, match="If one is out of date, drop it") as refusal:
            check_unrivalled(new)
        del old
        check_unrivalled(new)
        assert refusal.traceback
    finally:
        gc.enable()


@pytest.mark.parametrize(("module", "is_refused"), [("test_other", False), ("flows", True)])
def test_only_another_test_module_may_use_the_same_name(module, is_refused):
    theirs = {"__name__": module, "scaler": scaler}
    source = compile("workflow = (lambda: scaler(2, 'shared'))()", module, "exec")
    loading = threading.Thread(target=exec, args=(source, theirs))
    loading.start(), loading.join()
    with pytest.raises(InvalidWorkflow) if is_refused else nullcontext():
        check_unrivalled(scaler(3, "shared"))
