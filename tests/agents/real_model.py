"""`make test-model`: both kinds of agent against llama.cpp. It asserts shapes, not answers."""

import importlib
import json

import pytest
from pydantic_ai import Agent

from tests.agents.calls import get_weather, tree
from tests.agents.nodes import alone
from tests.agents.pydantic_ai import models
from tests.support.fleet import ROOT
from tests.support.ports import free_port
from tests.support.programs import serving

advisor = Agent(
    models.model("smollm2"),
    name="advisor",
    instructions="You advise on clothing. Look up the weather, then answer in one sentence.",
    tools=[get_weather],
    # Exactly one look-up, which even a very small model gets right.
    model_settings=lambda ctx: {"tool_choice": "required" if ctx.run_step == 1 else "none"},
)
advice = alone("advice", advisor)


@pytest.fixture(scope="module")
def model():
    port = free_port()
    command = ["nice", ROOT / ".tools/llama/bin/llama-server", "--jinja", "--log-disable"]
    command += ["--model", ROOT / ".tools/smollm2-135m.gguf", "--threads", "1", "--temp", "0"]
    command += [
        "--ctx-size",
        "2048",
        "--predict",
        "200",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with serving(command, f"http://127.0.0.1:{port}/health"):
        yield {"OPENAI_MODEL": "smollm2", "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}


def test_a_real_model_calls_the_tool_and_streams_its_advice(model, fleet, collector, monkeypatch):
    for name, value in model.items():
        monkeypatch.setenv(name, value)
    workflow = importlib.import_module("workers.weather").workflow
    fleet.start_worker(env=model | collector.env() | {"FLOWQ_IMPORTS": "workers"})

    run = workflow.submit("What should I wear in Suzhou?", stream=True)
    chunks = [event.data.text for event in run.events() if event.type == "data"]
    [response] = run.result().get_outputs()

    asked, result, _ = response.agent_response.messages
    assert [(c.name, [*json.loads(c.arguments)]) for c in asked.tool_calls] == [
        ("get_weather", ["city"])
    ]
    assert "raining" in result.text
    assert len(chunks) > 1
    assert "".join(chunks) == asked.text + response.text
    usage = response.agent_response.usage
    assert min(usage.input_tokens, usage.output_tokens) > 0

    spans = collector.trace(run.trace_id, lambda spans: len(spans) >= 7)
    assert tree(spans) == [
        ("invoke_agent MyAgent", "executor.process MyAgent"),
        ("chat smollm2", "invoke_agent MyAgent"),
        ("execute_tool get_weather", "invoke_agent MyAgent"),
        ("chat smollm2", "invoke_agent MyAgent"),
    ]

    def counted():
        return sum(point.sum for point in collector.points("gen_ai.client.token.usage"))

    collector.wait(lambda: counted() == usage.input_tokens + usage.output_tokens)


def test_a_pydantic_ai_agent_does_the_same(model, fleet, collector):
    fleet.start_worker(env=model | collector.env())

    run = advice.submit("What should I wear in Suzhou?", stream=True)
    events = list(run.events())
    [answer] = run.result().get_outputs()

    [call] = [event.data for event in events if event.type == "tool_completed"]
    assert (call.name, [*json.loads(call.arguments)]) == ("get_weather", ["city"])
    chunks = [event.data.text for event in events if event.type == "data"]
    assert len(chunks) > 1
    assert answer and "".join(chunks).endswith(answer)

    spans = collector.trace(run.trace_id, lambda spans: len(spans) >= 7)
    assert tree(spans) == [
        ("invoke_agent advisor", "executor.process advisor"),
        ("chat smollm2", "invoke_agent advisor"),
        ("execute_tool get_weather", "invoke_agent advisor"),
        ("chat smollm2", "invoke_agent advisor"),
    ]
    assert all(s.attributes["gen_ai.usage.output_tokens"] for s in spans if "chat" in s.name)
