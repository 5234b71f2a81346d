"""A model that fails: one request, an error that says what to do, and its type in telemetry."""

import asyncio
import logging
import socket
import threading
import time
import traceback
from email.utils import formatdate

import pytest
from opentelemetry.trace import StatusCode

from flowq.agents import (
    Agent,
    InvalidReply,
    ModelError,
    ModelRateLimited,
    ModelRefused,
    ModelTimeout,
    ModelUnavailable,
    OpenAIChatClient,
)
from tests.agents.calls import API_KEY, ask, run
from tests.agents.model_server import HANG_UP, Raw, Reply, events, refusal


def assert_recorded(recorder, error_class):
    span = recorder.span("chat tiny")
    assert span.status.status_code is StatusCode.ERROR
    assert span.attributes["error.type"] == error_class.__name__
    [point] = recorder.points("gen_ai.client.operation.duration")
    assert (point.attributes["error.type"], point.count) == (error_class.__name__, 1)


@pytest.mark.parametrize(
    ("status", "error_class", "advice"),
    [
        (400, ModelRefused, "answered 400: 'No.'"),
        (401, ModelRefused, "Check OPENAI_API_KEY"),
        (408, ModelUnavailable, "answered 408"),
        (429, ModelRateLimited, "answered 429"),
        (500, ModelUnavailable, "answered 500"),
        (503, ModelUnavailable, "answered 503"),
    ],
)
def test_an_error_status_costs_one_request(
    server, client, recorder, stream, status, error_class, advice
):
    server.script(refusal(status))
    with pytest.raises(error_class, match=advice) as failed:
        ask(recorder.trace(client), stream)
    assert (failed.value.status, len(server.requests)) == (status, 1)
    assert_recorded(recorder, error_class)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("0.5", 0.5),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        (formatdate(time.time() + 10**6, usegmt=True), 86400),
        ("Thu, 01 Jan 99999 00:00:00 GMT", None),
        ("soon", None),
        ("-1", None),
        ("nan", None),
    ],
    ids=["whole", "fraction", "past", "far off", "no such year", "words", "negative", "nan"],
)
def test_retry_after_is_read_as_seconds_or_a_date(server, client, header, seconds):
    server.script(refusal(429, retry_after=header))
    with pytest.raises(ModelRateLimited) as failed:
        ask(client)
    assert failed.value.retry_after == seconds


def test_a_silent_server_times_out(server, recorder, stream):
    server.script(Reply("one two", hold=threading.Event()))
    client = OpenAIChatClient("tiny", base_url=server.url, timeout=0.1)
    with pytest.raises(ModelTimeout, match=r"OpenAIChatClient\(timeout=\)"):
        ask(recorder.trace(client), stream)
    assert_recorded(recorder, ModelTimeout)


def test_a_server_that_is_down_is_named(recorder, stream):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelUnavailable, match=address):
            ask(recorder.trace(OpenAIChatClient("tiny", base_url=f"http://{address}")), stream)
    assert_recorded(recorder, ModelUnavailable)


def test_a_kept_connection_that_the_server_closed_is_replaced(server, client):
    server.script(Reply("one"), HANG_UP, Reply("two"))

    async def main():
        return [(await client.get_response("Hi")).text for _ in range(2)]

    assert asyncio.run(main()) == ["one", "two"]


def test_a_new_connection_that_the_server_closes_costs_one_request(server, client, stream):
    server.script(HANG_UP)
    with pytest.raises(ModelUnavailable, match="disconnected"):
        ask(client, stream)
    assert len(server.requests) == 1


@pytest.mark.parametrize("how", ["abruptly", "cleanly", "error"])
def test_a_stream_cut_half_way_is_no_answer(server, client, recorder, how):
    server.script(Reply("one two", cut=how))
    with pytest.raises(ModelUnavailable):
        run(Agent(recorder.trace(client), name="a"), stream=True)
    assert_recorded(recorder, ModelUnavailable)
    assert recorder.span("invoke_agent a").attributes["error.type"] == "ModelUnavailable"


@pytest.mark.parametrize(
    ("reply", "streamed", "advice"),
    [
        (Raw(200, {"choices": []}), False, "no choices"),
        (Raw(200, {}), False, "no choices"),
        (events({"choices": []}), True, "no choices"),
        (Raw(200, b"<html>", {"content-type": "text/html"}), True, "no choices"),
        (Raw(200, b"<html>", {"content-type": "text/html"}), False, "Check base_url"),
        (Raw(200, b'{"choices'), False, "not JSON"),
        (Raw(200, b"data: {oops\n\n"), True, "not JSON"),
        (Raw(200, {"choices": [{"message": {"content": 5}}]}), False, "choices.0.message.content"),
        (events([1]), True, "not a chat completion"),
    ],
)
def test_a_reply_that_is_no_completion_is_refused(
    server, client, recorder, reply, streamed, advice
):
    server.script(reply)
    with pytest.raises(InvalidReply, match=advice):
        ask(recorder.trace(client), streamed)
    assert_recorded(recorder, InvalidReply)


def test_a_reply_with_no_usage_counts_no_tokens(server, client, recorder, stream):
    server.script(Reply("Hello", usage=None))
    response = run(Agent(recorder.trace(client)), stream)
    assert (response.text, response.usage) == ("Hello", None)
    assert "gen_ai.client.token.usage" not in recorder.metrics()
    assert "gen_ai.usage.input_tokens" not in recorder.span("chat tiny").attributes


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_a_key_that_the_server_quotes_goes_no_further(
    server, client, recorder, caplog, stream, status
):
    caplog.set_level(logging.DEBUG)
    server.script(refusal(status, f"Incorrect API key provided: {API_KEY}"))
    with pytest.raises(ModelError) as failed:
        run(Agent(recorder.trace(client, enable_sensitive_data=True)), stream)
    assert failed.value.__context__ is None
    told = "".join(traceback.format_exception(failed.value))
    assert API_KEY not in told + recorder.everything() + caplog.text + repr(client)
