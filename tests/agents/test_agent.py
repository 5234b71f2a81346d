import asyncio
import threading
from contextlib import aclosing

import pydantic
import pytest

from flowq.agents import (
    Agent,
    AgentResponseUpdate,
    InvalidReply,
    Message,
    ModelError,
    ScriptedChatClient,
    TooManyToolRounds,
    Usage,
)
from flowq.errors import Conflict, InvalidInput
from tests.agents.calls import WEATHER_CALL, get_weather, run
from tests.agents.model_server import Reply


class Outfit(pydantic.BaseModel):
    layers: int


def test_an_agent_calls_its_tool_and_answers(server, client, stream):
    server.script(Reply(calls=[WEATHER_CALL]), Reply("A warm coat."))
    response = run(Agent(client, "Advise.", name="MyAgent", tools=[get_weather]), stream, "Suzhou?")
    assert (response.text, response.usage, response.value) == ("A warm coat.", Usage(22, 14), None)
    assert [message.role for message in response.messages] == ["assistant", "tool", "assistant"]
    function = {"name": "get_weather", "arguments": '{"city": "Suzhou"}'}
    call = {"id": "call_0", "type": "function", "function": function}
    assert server.requests[1]["messages"] == [
        {"role": "system", "content": "Advise."},
        {"role": "user", "content": "Suzhou?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Snow in Suzhou", "tool_call_id": "call_0"},
    ]


def test_an_agent_remembers_nothing_between_calls():
    script = ScriptedChatClient(["One.", "Two."])
    agent = Agent(script)
    assert [run(agent, prompt=prompt).text for prompt in "ab"] == ["One.", "Two."]
    assert script.requests[1] == [Message("user", "b")]


def test_usage_is_unknown_if_any_reply_went_uncounted(server, client):
    server.script(Reply(calls=[WEATHER_CALL], usage=None), Reply("A coat."))
    assert run(Agent(client, tools=[get_weather])).usage is None


def test_a_forced_tool_choice_holds_for_the_first_request_only(server, client):
    server.script(Reply(calls=[WEATHER_CALL]), Reply("A coat."))
    agent = Agent(client, tools=[get_weather], default_options={"tool_choice": "required"})
    run(agent, options={"seed": 1})
    assert [(r.get("tool_choice"), r["seed"]) for r in server.requests] == [
        ("required", 1),
        (None, 1),
    ]


def test_a_model_that_calls_tools_for_ever_is_told_to_stop_and_then_fails(
    server, client, recorder, stream
):
    server.script(Reply(calls=[WEATHER_CALL]))
    agent = Agent(recorder.trace(client), name="a", tools=[get_weather], max_tool_rounds=2)
    with pytest.raises(TooManyToolRounds, match=r"after 2 rounds.*max_tool_rounds"):
        run(agent, stream)
    assert [request.get("tool_choice") for request in server.requests] == [None, None, "none"]
    assert [span.name for span in recorder.spans].count("execute_tool get_weather") == 2
    assert recorder.span("invoke_agent a").attributes["error.type"] == "TooManyToolRounds"
    [point] = recorder.points("gen_ai.invoke_agent.duration")
    assert point.attributes["error.type"] == "TooManyToolRounds"


def test_response_format_sends_a_schema_and_gives_a_validated_value(server, client, stream):
    server.script(Reply(calls=[WEATHER_CALL]), Reply('{"layers": 3}'))
    response = run(Agent(client, tools=[get_weather], response_format=Outfit), stream)
    assert response.value == Outfit(layers=3)
    asked = server.requests[1]["response_format"]
    assert (asked["type"], asked["json_schema"]["name"]) == ("json_schema", "Outfit")
    assert asked["json_schema"]["schema"]["required"] == ["layers"]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Reply("Three."), "not a valid Outfit: Invalid JSON"),
        (Reply('{"layers": "many"}'), "layers: Input should be a valid integer"),
        (Reply('{"lay', finish_reason="length"), "raise max_tokens"),
    ],
)
def test_an_answer_that_does_not_fit_the_format_is_refused(server, client, reply, advice):
    server.script(reply)
    with pytest.raises(InvalidReply, match=advice):
        run(Agent(client), response_format=Outfit)


def test_a_stream_gives_the_text_as_it_comes_and_then_the_response(server, client):
    rest = threading.Event()
    server.script(Reply("Checking. ", calls=[WEATHER_CALL]), Reply("A coat.", hold=rest))

    async def main():
        stream, seen = Agent(client, name="a", tools=[get_weather]).run("Hi", stream=True), []
        async for update in stream:
            seen.append(update)
            if update.text == "A ":
                rest.set()
        return seen, await stream.get_final_response()

    seen, response = asyncio.run(main())
    assert seen == [AgentResponseUpdate(text, "a") for text in ["Checking. ", "A ", "coat."]]
    assert response.text == "A coat."


def test_leaving_a_stream_cancels_the_turn(server, client, recorder):
    server.script(Reply("one two", hold=threading.Event()))

    async def main():
        stream = Agent(recorder.trace(client), name="a").run("Hi", stream=True)
        async with aclosing(aiter(stream)) as updates:
            await anext(updates)
        assert recorder.tree() == [("invoke_agent a", None), ("chat tiny", "invoke_agent a")]
        await stream.get_final_response()

    with pytest.raises(Conflict, match="not read to its end"):
        asyncio.run(main())


def test_a_script_gives_models_and_exceptions_and_says_when_it_runs_out(stream):
    agent = Agent(ScriptedChatClient([Outfit(layers=2), OSError("down")]), response_format=Outfit)
    assert run(agent, stream).value == Outfit(layers=2)
    with pytest.raises(OSError, match="down"):
        run(agent, stream)
    with pytest.raises(ModelError, match="request 3, but its script ends after 2"):
        run(agent, stream)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Agent("Advise."), "not a chat client"),
        (lambda: Agent(ScriptedChatClient), "not a chat client"),
        (lambda: Agent(ScriptedChatClient([]), response_format=dict), "pydantic.BaseModel"),
        (lambda: Agent(ScriptedChatClient([]), max_tool_rounds=0), "max_tool_rounds is 0"),
        (lambda: Agent(ScriptedChatClient([]), default_options={"tools": []}), r"Agent\(tools=\)"),
        (lambda: ScriptedChatClient(["Hi", 5]), "Reply 2 of the script"),
        (lambda: Message("human", "Hi"), "role is 'human'"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(make, advice):
    with pytest.raises(InvalidInput, match=advice):
        make()
