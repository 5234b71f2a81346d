import asyncio
import subprocess
import sys
import threading

import pytest

from flowq.agents import Message, ModelNotConfigured, OpenAIChatClient, ToolCall, Usage
from flowq.errors import InvalidInput
from tests.agents.calls import API_KEY, ask
from tests.agents.model_server import Raw, Reply, events


def test_importing_flowq_loads_neither_the_sdk_nor_the_genai_library():
    code = "import flowq, sys; print({'openai', 'opentelemetry.util.genai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_reply_has_its_text_calls_and_usage(server, client, stream):
    server.script(Reply("Let me 看看.", calls=[("a", '{"x": 1}'), ("b", '{"y": 2}')]))
    response = ask(client, stream)
    calls = (ToolCall("a", '{"x": 1}', "call_0"), ToolCall("b", '{"y": 2}', "call_1"))
    assert response.message == Message("assistant", "Let me 看看.", calls)
    assert (response.usage, response.finish_reason) == (Usage(11, 7), "tool_calls")
    assert (response.model, response.response_id) == ("tiny-0613", "chatcmpl-1")


def test_a_request_carries_the_messages_the_options_and_the_key(server, client):
    server.script(Reply("Hello"))
    ask(client, prompt=[Message("system", "Be brief."), "Hi"], model="big", seed=0, top_k=3)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert server.requests == [{"model": "big", "seed": 0, "top_k": 3, "messages": messages}]
    assert server.headers[0]["authorization"] == f"Bearer {API_KEY}"


def test_settings_default_to_the_environment(server, monkeypatch):
    server.script(Reply("Hello"))
    monkeypatch.setenv("OPENAI_MODEL", "from-env")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", f"{API_KEY}\n")
    assert ask(OpenAIChatClient()).model == "from-env-0613"
    assert server.headers[0]["authorization"] == f"Bearer {API_KEY}"


def test_a_server_of_ones_own_needs_no_key(server):
    server.script(Reply("Hello"))
    assert ask(OpenAIChatClient("tiny", base_url=server.url)).text == "Hello"


def test_with_no_model_the_first_call_says_what_to_set(server, stream):
    unset = OpenAIChatClient(base_url=server.url)
    with pytest.raises(ModelNotConfigured, match=r"OPENAI_MODEL.*OPENAI_API_KEY.*OPENAI_BASE_URL"):
        ask(unset, stream)
    assert server.requests == []


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "127.0.0.1:8080/hunter2"},
        {"base_url": "http://me:hunter2@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1:hunter2/v1"},
        {"api_key": "hunter2\nx"},
        {"api_key": "hunter2…"},
        {"timeout": 0},
    ],
)
def test_a_bad_setting_is_refused_without_quoting_a_secret(server, settings):
    with pytest.raises(InvalidInput, match=next(iter(settings))) as refused:
        OpenAIChatClient("tiny", **{"base_url": server.url, **settings})
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("prompt", [[], 5, [{"role": "user"}], None])
def test_a_prompt_that_is_not_messages_is_refused(server, client, prompt):
    with pytest.raises(InvalidInput):
        ask(client, prompt=prompt)
    assert server.requests == []


def test_text_arrives_before_the_reply_ends(server, client):
    rest = threading.Event()
    server.script(Reply("one two", hold=rest))

    async def read():
        async for update in client.get_streaming_response("Hi"):
            if update.text:
                yield update.text, rest.is_set()
                rest.set()

    async def main():
        return [seen async for seen in read()]

    assert asyncio.run(main()) == [("one ", False), ("two", True)]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_that_share_an_index_stay_apart(server, client, index):
    pieces = [
        {**index, "id": "a", "function": {"name": "first", "arguments": '{"x"'}},
        {**index, "function": {"arguments": ": 1}"}},
        {**index, "id": "b", "function": {"name": "second"}},
    ]
    chunks = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]
    server.script(events(*chunks, {"choices": [{"finish_reason": "stop"}]}))
    calls = ask(client, stream=True).message.tool_calls
    assert calls == (ToolCall("first", '{"x": 1}', "a"), ToolCall("second", "{}", "b"))


def test_a_refusal_to_answer_is_the_replys_text(server, client):
    server.script(Raw(200, {"choices": [{"message": {"content": None, "refusal": "I won't."}}]}))
    assert ask(client).text == "I won't."


def test_clients_share_a_loops_connections_but_no_cookies(server):
    reply = {"choices": [{"message": {"content": "Hello"}}]}
    server.script(Raw(200, reply, {"set-cookie": "tenant=a"}), Reply("Hello"))

    async def main():
        for key in "ab":
            client = OpenAIChatClient("tiny", base_url=server.url, api_key=key)
            await client.get_response("Hi")
            assert [update async for update in client.get_streaming_response("Hi")]

    asyncio.run(main())
    assert server.connections == 1
    assert [headers.get("cookie") for headers in server.headers] == [None] * 4


def test_one_client_serves_one_event_loop_after_another(server, client):
    server.script(Reply("Hello"))
    assert [ask(client).text, ask(client).text] == ["Hello", "Hello"]


def test_hundreds_of_streams_are_open_at_once(server, client):
    everyone, readers = threading.Event(), set()
    server.script(Reply("one two", hold=everyone))

    async def read(number):
        text = ""
        async for update in client.get_streaming_response("Hi"):
            text += update.text
            readers.add(number)
            if len(readers) == 300:
                everyone.set()
        return text

    async def main():
        return await asyncio.gather(*map(read, range(300)))

    assert asyncio.run(main()) == ["one two"] * 300
