"""A reply is acted on only if it is whole, and then exactly as the model gave it."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowq.agents import (
    Agent,
    ChatResponse,
    InvalidReply,
    Message,
    ModelRateLimited,
    ModelRefused,
    ModelUnavailable,
    ScriptedChatClient,
)
from flowq.agents.reply_reader import ReplyReader, ReportedError
from tests.agents.calls import API_KEY, WEATHER_CALL, ask, get_weather, run
from tests.agents.model_server import Raw, Reply, chunk, events, refusal


def whole(stream, finish_reason="stop", **message):
    """A reply with exactly this message, in one piece."""
    if stream:
        return events(chunk(finish_reason, **message))
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish_reason}]})


def piece(name=None, arguments=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


@pytest.fixture
def purged():
    return []


@pytest.fixture
def janitor(client, purged):
    def purge(older_than: int = 0) -> str:
        purged.append(older_than)
        return "done"

    return Agent(client, tools=[purge])


@pytest.mark.parametrize(
    ("text", "reason", "error_class", "advice"),
    [
        ("Half an", "abort", ModelUnavailable, "'abort'"),
        ("Half an", "error", ModelUnavailable, "'error'"),
        ("Half an", "insufficient_system_resource", ModelUnavailable, "not whole"),
        ("", "MALFORMED_FUNCTION_CALL", ModelUnavailable, "not whole"),
        ("", "tool_calls", ModelUnavailable, "neither text nor a tool call"),
        ("", "length", InvalidReply, "raise max_tokens"),
        ("\n", "MAX_TOKENS", InvalidReply, "raise max_tokens"),
        ("", "content_filter", ModelRefused, "content_filter"),
        ("Half an", "content_filter", ModelRefused, "content_filter"),
    ],
)
def test_an_unfinished_reply_is_an_error(server, client, stream, text, reason, error_class, advice):
    server.script(whole(stream, reason, content=text))
    with pytest.raises(error_class, match=advice):
        run(Agent(client), stream)


@pytest.mark.parametrize(
    "message", [{"refusal": "I won't."}, {"content": [{"type": "refusal", "refusal": "I won't."}]}]
)
def test_a_refusal_is_an_error_that_quotes_it(server, client, stream, message):
    server.script(whole(stream, **message))
    with pytest.raises(ModelRefused, match="I won't"):
        run(Agent(client), stream)


def test_an_unfinished_reply_of_any_client_is_an_error(stream):
    cut = ChatResponse(Message("assistant", "Half an"), finish_reason="abort")
    with pytest.raises(ModelUnavailable):
        run(Agent(ScriptedChatClient([cut])), stream)


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos", "end_turn", "length"])
def test_text_that_the_model_or_max_tokens_ended_is_an_answer(server, client, stream, reason):
    server.script(Reply("An answer", finish_reason=reason))
    response = run(Agent(client), stream)
    assert (response.text, response.finish_reason) == ("An answer", reason)


@pytest.mark.parametrize("reason", ["length", "abort", "content_filter"])
@pytest.mark.parametrize("arguments", ["", '{"older_than": 3', '{"older_than": 3}'])
def test_no_tool_runs_from_an_unfinished_reply(server, janitor, purged, stream, reason, arguments):
    server.script(Reply("On it.", [("purge", arguments)], finish_reason=reason))
    with pytest.raises((InvalidReply, ModelUnavailable, ModelRefused)):
        run(janitor, stream)
    assert (purged, len(server.requests)) == ([], 1)


def test_a_call_with_no_arguments_runs_only_if_the_reply_says_it_is_whole(server, janitor, purged):
    call = {"tool_calls": [piece("purge", "", id="a")]}
    server.script(whole(False, None, **call), whole(False, "tool_calls", **call), Reply("Done."))
    response = run(janitor)
    assert response.messages[1].text.startswith("Error: InvalidToolArguments")
    assert purged == [0]


SPLIT_CALL = [piece("purge", "", index=0, id="a")]
SPLIT_CALL += [piece(None, part, index=0) for part in ['{"older_than": 3', "0}"]]


def test_a_finish_reason_on_every_chunk_does_not_end_a_call(server, janitor, purged):
    chunks = [chunk("tool_calls", tool_calls=[each]) for each in SPLIT_CALL]
    server.script(events(*chunks), Reply("Done."))
    run(janitor, stream=True)
    assert purged == [30]


@pytest.mark.parametrize("pieces", [1, 2])
def test_such_a_stream_is_no_reply_if_it_breaks_off(server, janitor, purged, pieces):
    chunks = [chunk("tool_calls", tool_calls=[each]) for each in SPLIT_CALL[:pieces]]
    server.script(events(*chunks, done=False))
    with pytest.raises(ModelUnavailable):
        run(janitor, stream=True)
    assert purged == []


def test_a_later_finish_reason_does_not_hide_a_cut(server, janitor, purged):
    server.script(events(chunk("length", tool_calls=SPLIT_CALL[:1]), chunk("stop")))
    with pytest.raises(InvalidReply):
        run(janitor, stream=True)
    assert purged == []


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([piece("a", "{}", id=""), piece("b", '{"x":1}', id="")], [("a", "{}"), ("b", '{"x":1}')]),
        ([piece("a", '{"x":1}'), piece("a", '{"x":2}')], [("a", '{"x":1}'), ("a", '{"x":2}')]),
        ([piece("a"), piece("b")], [("a", "{}"), ("b", "{}")]),
        ([piece("a", "{}", id="1"), piece("b", "{}", id="1")], [("a", "{}"), ("b", "{}")]),
        ([piece("a", '{"x"'), piece("a", ":1}"), piece("a", "")], [("a", '{"x":1}')]),
        ([piece("a", '{"x"', id="1"), piece(None, ":1}", id="2")], [("a", '{"x":1}')]),
        ([piece("purge", index=0), piece("_old", "{}", index=0)], [("purge_old", "{}")]),
        ([piece("a", {"x": 1})], [("a", '{"x": 1}')]),
    ],
    ids=[
        "empty ids",
        "one tool twice",
        "no arguments",
        "one id twice",
        "the name on every piece",
        "a new id on every piece",
        "the name in pieces",
        "arguments as an object",
    ],
)
def test_pieces_make_the_calls_that_the_model_gave(server, client, pieces, calls):
    server.script(events(*(chunk(tool_calls=[each]) for each in pieces), chunk("tool_calls")))
    made = ask(client, stream=True).message.tool_calls
    assert [(call.name, call.arguments) for call in made] == calls
    assert len({call.id for call in made} - {""}) == len(calls)


@pytest.mark.parametrize("seed", range(4))
def test_calls_survive_any_cutting_in_any_dialect(seed):
    rng = random.Random(seed)
    for _ in range(200):
        calls = [
            (rng.choice(["a", "ab"]), json.dumps({"x": {"y": rng.choice(["}", "{}", 1])}}))
            for _ in range(rng.randint(1, 3))
        ]
        index_of = rng.choice([lambda n: n, lambda n: 0, lambda n: None])
        has_ids, repeats, reason = (rng.random() < 0.5 for _ in range(3))
        reader = ReplyReader()
        for n, (name, text) in enumerate(calls):
            cuts = [0, *sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, 4))), None]
            for i in range(len(cuts) - 1):
                head = repeats or i == 0
                id = f"id{n}" if head and has_ids else ""
                given = piece(name if head else "", text[cuts[i] : cuts[i + 1]], id=id)
                given["index"] = index_of(n)
                reader.read_chunk(chunk("stop" if reason else None, tool_calls=[given]))
        reader.read_chunk(chunk("tool_calls"))
        made = reader.end_stream(is_done=True).tool_calls
        assert [(call.name, call.arguments) for call in made] == calls


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "a", "{}", "stop"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["index", "id", "type", "text", "name"]), inner)
    ),
    max_leaves=6,
)
ANY_PIECE = st.fixed_dictionaries({}, optional={"function": ANY_JSON, "other": ANY_JSON})
ANY_DELTA = st.fixed_dictionaries(
    {}, optional={"content": ANY_JSON, "tool_calls": st.lists(ANY_PIECE), "other": ANY_JSON}
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(ANY_JSON | ANY_DELTA.map(lambda delta: chunk("stop", **delta)), max_size=4))
def test_any_chunks_give_a_reply_or_a_typed_error(chunks):
    reader = ReplyReader()
    try:
        updates = [*map(reader.read_chunk, chunks), reader.end_stream(is_done=True)]
    except (InvalidReply, ModelUnavailable, ReportedError):
        return
    assert isinstance(ChatResponse.from_updates(updates).text, str)


def test_a_replys_unknown_fields_go_back_to_the_server(server, client, stream):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    calls = [piece(*WEATHER_CALL, id="a", **signature)]
    first = whole(stream, "tool_calls", tool_calls=calls, reasoning_content="Hm.", annotations=[1])
    server.script(first, Reply("A coat."))
    run(Agent(client, tools=[get_weather]), stream)
    assert server.requests[1]["messages"][1] == {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Hm.",
        "tool_calls": [{**calls[0], "type": "function"}],
    }


def test_unknown_fields_are_put_together_from_their_chunks(server, client):
    def thinking(text, **more):
        detail = {"index": 0, "type": "reasoning.text", "format": "v1", "text": text, **more}
        return chunk(reasoning=text, reasoning_details=[detail])

    server.script(events(thinking("so "), thinking("so ", signature="s"), chunk("stop")))
    detail = {"index": 0, "type": "reasoning.text", "format": "v1", "text": "so so "}
    assert ask(client, stream=True).message.extra == {
        "reasoning": "so so ",
        "reasoning_details": [{**detail, "signature": "s"}],
    }


def test_content_may_be_a_list_of_parts(server, client, stream):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script(whole(stream, content=[thought, {"type": "text", "text": "A "}, "coat."]))
    assert run(Agent(client), stream).text == "A coat."


@pytest.mark.parametrize("call", [("get_weather", '{"city": '), ("a.b c", "[1]"), ("", "null")])
def test_a_malformed_call_goes_back_in_a_form_that_servers_take(server, client, stream, call):
    server.script(Reply(calls=[call]), Reply("Sorry."))
    response = run(Agent(client, tools=[get_weather]), stream)
    [sent] = server.requests[1]["messages"][1]["tool_calls"]
    assert sent["function"]["arguments"] == "{}"
    assert sent["function"]["name"].isidentifier()
    assert response.messages[0].tool_calls[0].arguments == call[1]


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_ms_comes_before_retry_after(server, client, status):
    server.script(refusal(status, retry_after_ms="250", retry_after="1"))
    with pytest.raises((ModelRateLimited, ModelUnavailable)) as failed:
        ask(client)
    assert failed.value.retry_after == 0.25


@pytest.mark.parametrize(
    ("body", "error_class"),
    [
        ({"error": {"message": f"Busy. {API_KEY}", "code": 429}}, ModelRateLimited),
        ({"error": {"message": "Busy.", "code": "502"}}, ModelUnavailable),
        ({"error": {"message": "Busy.", "type": "invalid_request_error"}}, ModelRefused),
        ({"error": "Busy."}, ModelUnavailable),
        ([{"error": {"message": "Busy.", "code": 400}}], ModelRefused),
        ({"object": "error", "message": "Busy.", "code": 400}, ModelRefused),
        ({"choices": [{"error": {"message": "Busy."}}]}, ModelUnavailable),
    ],
)
def test_an_error_with_the_status_200_is_read_as_that_error(
    server, client, stream, body, error_class
):
    for reply in [Raw(200, body), *([events(body)] if stream else [])]:
        server.script(reply)
        with pytest.raises(error_class, match="Busy") as failed:
            ask(client, stream)
        assert API_KEY not in str(failed.value)


@pytest.mark.parametrize(
    "reply",
    [
        whole(False, content="A\u2028coat."),
        events(chunk(content="A\u2028coat."), chunk("stop"), done=False),
        Raw(200, whole(True, content="A\u2028coat.").body, {"content-type": "text/plain"}),
    ],
    ids=["no stream at all", "no mark at the end", "called plain text"],
)
def test_a_stream_may_come_in_another_form(server, client, reply):
    server.script(reply)
    assert run(Agent(client), stream=True).text == "A\u2028coat."
