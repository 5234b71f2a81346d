"""What a node makes of an agent before it runs, and what it does to a program around it."""

import asyncio
import random
import subprocess
import sys
from typing import Any, Literal

import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    NativeOutput,
    StructuredDict,
    TextOutput,
    ToolOutput,
    UsageLimits,
)
from pydantic_ai.models.test import TestModel

from flowq import InvalidInput, InvalidWorkflow, WorkflowBuilder, executor
from flowq.agents import AgentExecutor, ToolApproval
from flowq.agents.pydantic_ai import history
from flowq.agents.pydantic_ai.outputs import answer_type
from flowq.values.hints import alternatives
from tests.agents import nodes as own
from tests.agents.nodes import Outfit


def words(text: str) -> list[str]:
    return text.split()


@pytest.mark.parametrize(
    ("spec", "sent"),
    [
        (str, str),
        (Outfit | None, Outfit | None),
        (list[Outfit], list[Outfit]),
        (Literal["a"], Literal["a"]),
        ([str, Outfit, DeferredToolRequests], str | Outfit),
        (str | DeferredToolRequests, str),
        ([ToolOutput(Outfit), TextOutput(words)], Outfit | list[str]),
        (NativeOutput([Outfit, int]), Outfit | int),
        (lambda city: city, Any),
        (StructuredDict({"type": "object"}), Any),
    ],
)
def test_a_node_is_declared_to_send_its_agents_output(spec, sent):
    assert set(alternatives(answer_type(spec))) == set(alternatives(sent))


def test_an_edge_that_cannot_take_the_output_is_refused():
    @executor
    def shout(text: str) -> str:
        return text.upper()

    stylist = Agent(TestModel(), name="stylist", output_type=Outfit)
    with pytest.raises(InvalidWorkflow, match="Outfit"):
        WorkflowBuilder(start_executor=stylist).add_edge(stylist, shout).build()


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: WorkflowBuilder(start_executor=Agent(TestModel())), r"Agent\(name=\)"),
        (lambda: AgentExecutor(Agent(TestModel()), "a", usage_limits=5), "UsageLimits"),
        (lambda: AgentExecutor(own.b, usage_limits=UsageLimits()), "pydantic_ai.Agent alone"),
        (lambda: AgentExecutor(own.b, usage_limit=1), "usage_limits"),
        (lambda: ToolApproval("no"), "True or False"),
        (lambda: ToolApproval(True, '{"cents": 2}'), "a dict or None"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(make, advice):
    with pytest.raises(InvalidInput, match=advice):
        make()


def test_outside_a_workflow_the_agent_runs_as_before():
    greeter = Agent(TestModel(custom_output_text="Hello"))
    AgentExecutor(greeter, "node")

    async def main():
        agent_in_main = greeter
        async with agent_in_main.iter("Hi") as run:
            async for _ in run:
                pass
        return run.result.output

    assert asyncio.run(main()) == "Hello"
    assert greeter.name in ("agent_in_main", "greeter")


def test_flowq_does_not_import_pydantic_ai_for_a_program_that_has_not():
    code = "import sys, tests.agents.nodes; print('pydantic_ai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("seed", range(3))
def test_a_history_comes_back_however_it_was_edited_and_holds_each_message_once(seed):
    rng, revisions, now = random.Random(seed), [], []
    for turn in range(200):
        kept = [message for message in now if rng.random() > 0.05]
        after = [*kept, b"said %d" % turn]
        after.insert(rng.randrange(len(after)), b"summary %d" % turn)
        revisions.append(history.revise(now, after, []))
        now = history.current(revisions)
        assert now == after
    assert sum(isinstance(part, bytes) for each in revisions for part in each.parts) == 400
