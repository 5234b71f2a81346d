import asyncio
import json
import threading
from contextlib import aclosing

import pytest
from opentelemetry.trace import SpanKind, StatusCode

from flowq.agents import Agent, ScriptedChatClient, ToolCall
from tests.agents.calls import WEATHER_CALL, ask, get_weather, run
from tests.agents.model_server import Reply

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def test_a_call_is_one_client_span_with_the_genai_attributes(server, client, recorder, stream):
    server.script(Reply("Hello"))
    ask(recorder.trace(client, source_name="AIApp"), stream, temperature=0.5, max_tokens=9)
    [span] = recorder.spans
    assert (span.name, span.kind) == ("chat tiny", SpanKind.CLIENT)
    assert span.instrumentation_scope.name == "AIApp"
    attributes = dict(span.attributes)
    if stream:
        assert attributes.pop("gen_ai.request.stream") is True
        assert attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "tiny",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.model": "tiny-0613",
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 7,
        "server.address": "127.0.0.1",
        "server.port": server.port,
    }


def test_a_client_with_no_model_gives_a_plain_chat_span(recorder):
    ask(recorder.trace(ScriptedChatClient(["Hello"])))
    assert recorder.tree() == [("chat", None)]


def test_a_plain_call_records_duration_and_tokens(server, client, recorder):
    server.script(Reply("Hello"))
    ask(recorder.trace(client))
    assert {name: metric.unit for name, metric in recorder.metrics().items()} == {
        "gen_ai.client.operation.duration": "s",
        "gen_ai.client.token.usage": "{token}",
    }
    tokens = recorder.points("gen_ai.client.token.usage")
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in tokens} == {"input": 11, "output": 7}
    [duration] = recorder.points("gen_ai.client.operation.duration")
    assert duration.attributes["gen_ai.request.model"] == "tiny"
    assert "error.type" not in duration.attributes


def test_a_stream_times_its_first_chunk_and_each_later_one(server, client, recorder):
    server.script(Reply("one two three"))
    ask(recorder.trace(client), stream=True)
    names = ["time_to_first_chunk", "time_per_output_chunk", "duration"]
    metrics = [recorder.metrics()[f"gen_ai.client.operation.{name}"] for name in names]
    assert [metric.unit for metric in metrics] == ["s"] * 3
    [first], [later], [whole] = (metric.data.data_points for metric in metrics)
    assert (first.count, later.count) == (1, 5)  # The role; three words, the end and the usage.
    assert 0 < first.sum + later.sum <= whole.sum
    assert [p.sum for p in recorder.points("gen_ai.client.token.usage")] == [11, 7]


def test_model_and_tool_calls_nest_under_the_agent_under_the_caller(
    server, client, recorder, stream
):
    tracer = recorder.tracers.get_tracer("test")

    def get_weather(city: str) -> str:
        """Today's weather."""
        with tracer.start_as_current_span("look-up"):
            return "Snow"

    server.script(Reply(calls=[WEATHER_CALL]), Reply("A coat."))
    with tracer.start_as_current_span("caller"):
        run(Agent(recorder.trace(client), name="MyAgent", tools=[get_weather]), stream)
    assert recorder.tree() == [
        ("caller", None),
        ("invoke_agent MyAgent", "caller"),
        ("chat tiny", "invoke_agent MyAgent"),
        ("execute_tool get_weather", "invoke_agent MyAgent"),
        ("look-up", "execute_tool get_weather"),
        ("chat tiny", "invoke_agent MyAgent"),
    ]
    assert dict(recorder.span("execute_tool get_weather").attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.agent.name": "MyAgent",
        "gen_ai.tool.name": "get_weather",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_0",
        "gen_ai.tool.description": "Today's weather.",
    }
    agent = recorder.span("invoke_agent MyAgent").attributes
    assert (agent["gen_ai.agent.name"], agent["gen_ai.usage.input_tokens"]) == ("MyAgent", 22)
    assert [p.sum for p in recorder.points("gen_ai.client.token.usage")] == [22, 14]


def test_a_readers_spans_stay_outside_the_stream_that_it_leaves(server, client, recorder):
    server.script(Reply("one two", hold=threading.Event()))
    tracer = recorder.tracers.get_tracer("test")

    async def main():
        async with aclosing(recorder.trace(client).get_streaming_response("Hi")) as updates:
            await anext(updates)
            tracer.start_span("reader").end()

    asyncio.run(main())
    assert recorder.tree() == [("chat tiny", None), ("reader", None)]
    assert recorder.span("chat tiny").status.status_code is StatusCode.UNSET


def test_middleware_around_a_traced_client_is_not_traced_again(recorder):
    class Shouting:
        inner = recorder.trace(ScriptedChatClient(["hello"], model="m"))

        async def get_response(self, messages, *, options=None):
            return await self.inner.get_response(messages[-1].text.upper(), options=options)

        def get_streaming_response(self, messages, *, options=None):
            return self.inner.get_streaming_response(messages, options=options)

    run(Agent(Shouting(), name="a"))
    assert recorder.tree() == [("invoke_agent a", None), ("chat m", "invoke_agent a")]
    assert Shouting.inner.inner.requests[0][0].text == "HI"


@pytest.mark.parametrize(
    ("variable", "option", "captured"),
    [
        ("", None, False),
        ("false", None, False),
        ("NO_CONTENT", None, False),
        ("true", False, False),
        ("SPAN_AND_EVENT", False, False),
        ("true", None, True),
        ("span_only", None, True),
        ("", True, True),
    ],
)
def test_content_is_captured_only_when_asked_for(
    recorder, monkeypatch, caplog, stream, variable, option, captured
):
    def broken() -> str:
        raise OSError("secret-error")

    monkeypatch.setenv(CAPTURE, variable)
    calls = [ToolCall("get_weather", '{"city": "secret-city"}'), ToolCall("broken")]
    client = recorder.trace(
        ScriptedChatClient([calls, "secret-reply"]), enable_sensitive_data=option
    )
    run(Agent(client, "secret-rules", tools=[get_weather, broken]), stream, "secret-prompt")
    for secret in ["rules", "prompt", "city", "error", "reply"]:
        assert (f"secret-{secret}" in recorder.everything()) is captured
    assert "secret" not in caplog.text
    assert CAPTURE not in caplog.text


def test_captured_content_has_the_conventions_shape(recorder):
    script = ScriptedChatClient([ToolCall(*WEATHER_CALL, id="c"), "A coat."])
    run(Agent(recorder.trace(script, enable_sensitive_data=True), tools=[get_weather]))
    _, _, tool, chat = (span.attributes for span in recorder.spans)
    heard = json.loads(chat["gen_ai.input.messages"])
    assert [(m["role"], m["parts"][0]["type"]) for m in heard] == [
        ("user", "text"),
        ("assistant", "tool_call"),
        ("tool", "tool_call_response"),
    ]
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"] == "A coat."
    assert tool["gen_ai.tool.call.arguments"] == '{"city": "Suzhou"}'
    assert tool["gen_ai.tool.call.result"] == "Snow in Suzhou"
