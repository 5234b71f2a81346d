import asyncio
import datetime
import functools
import json
import threading
from typing import Annotated, Literal

import numpy
import pandas
import pydantic
import pytest

from flowq.agents import Agent, ScriptedChatClient, ToolCall, ToolContext, ToolError, tool_context
from flowq.errors import InvalidInput
from tests.agents.calls import get_weather, run
from tests.agents.model_server import Reply


class Trip(pydantic.BaseModel):
    day: datetime.date


def results(tools, *calls):
    response = run(Agent(ScriptedChatClient([list(calls), "Done."]), tools=tools))
    return [message.text for message in response.messages if message.role == "tool"]


def test_the_schema_comes_from_annotations_and_the_docstring(server, client):
    def forecast(
        city: Annotated[str, "In English."],
        ctx: ToolContext,
        days: Annotated[int, pydantic.Field(gt=0)] = 1,
        unit: Literal["C", "F"] = "C",
    ) -> str:
        """The weather to come."""

    server.script(Reply("Hello"))
    run(Agent(client, tools=forecast))
    parameters = {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "In English."},
            "days": {"type": "integer", "exclusiveMinimum": 0, "default": 1},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
        },
        "required": ["city"],
        "additionalProperties": False,
    }
    function = {"name": "forecast", "description": "The weather to come.", "parameters": parameters}
    assert server.requests[0]["tools"] == [{"type": "function", "function": function}]


def test_arguments_arrive_typed_and_results_leave_as_json():
    async def postpone(trip: Trip, schema: int = 1, _id: str = "") -> dict:
        return {_id: Trip(day=trip.day + datetime.timedelta(schema))}

    call = ToolCall("postpone", '{"trip": {"day": "2027-01-31"}, "_id": "苏州"}')
    assert results([postpone], call) == ['{"苏州":{"day":"2027-02-01"}}']


def result_of(value):
    def fetch() -> object:
        return value

    [text] = results([fetch], ToolCall("fetch"))
    return text


def test_a_table_reaches_the_model_whole():
    rows = [[n, "x" * 200, n / 7 if n else None] for n in range(100)]
    table = pandas.DataFrame(rows, columns=["n", "same", "same"])
    whole = {"index": [*range(100)], "columns": ["n", "same", "same"], "data": rows}
    assert json.loads(result_of(table)) == whole
    assert json.loads(result_of({"inside": [table]})) == {"inside": [whole]}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (numpy.arange(5000), [*range(5000)]),
        ([numpy.float32(0.5), numpy.int64(3)], [0.5, 3]),
        (
            pandas.Series([pandas.Timestamp("2027-01-31"), pandas.NaT], ["a", "a"], name="day"),
            {"index": ["a", "a"], "columns": ["day"], "data": [["2027-01-31T00:00:00"], [None]]},
        ),
    ],
    ids=["array", "scalars", "series"],
)
def test_arrays_reach_the_model_whole(value, expected):
    assert json.loads(result_of(value)) == expected


@pytest.mark.parametrize(
    "value", [object(), [threading.Lock()], b"\xff"], ids=lambda each: type(each).__name__
)
def test_a_result_that_json_cannot_hold_is_an_error_and_not_its_repr(value):
    assert result_of(value).startswith("Error: InvalidToolResult: The tool ran, but")


@pytest.mark.parametrize(
    "error",
    [
        ConnectionError("postgres://user:hunter2@db"),
        OSError(13, "Denied", "/keys/hunter2"),
        InvalidInput("hunter2"),
        ExceptionGroup("hunter2", [KeyError("hunter2")]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_model_gets_only_the_type_of_a_tools_exception(server, client, recorder, caplog, error):
    def query() -> str:
        raise error

    server.script(Reply(calls=[("query", "{}")]), Reply("Sorry."))
    response = run(Agent(recorder.trace(client), tools=[query]))
    assert server.requests[1]["messages"][-1]["content"] == f"Error: {type(error).__name__}"
    assert "hunter2" not in f"{response} {recorder.everything()} {caplog.text}"
    assert __file__ in caplog.text


def test_a_method_and_a_decorated_coroutine_are_tools():
    class Shop:
        def price(self, item: str) -> int:
            return len(item)

    async def stock() -> int:
        return 3

    decorated = functools.wraps(stock)(lambda: stock())
    calls = ToolCall("price", '{"item": "coat"}'), ToolCall("stock")
    assert results([Shop().price, decorated], *calls) == ["4", "3"]


def test_the_calls_of_one_reply_run_side_by_side_and_answer_in_order():
    threads, tasks = threading.Barrier(40), asyncio.Barrier(2)

    def blocking(n: int) -> int:
        threads.wait(timeout=30)
        return n

    async def waiting(n: int) -> int:
        await asyncio.wait_for(tasks.wait(), timeout=30)
        return n

    names = ["waiting", *["blocking"] * 40, "waiting"]
    calls = [ToolCall(name, f'{{"n": {n}}}') for n, name in enumerate(names)]
    assert results([blocking, waiting], *calls) == [str(n) for n in range(42)]


def test_outside_a_workflow_a_context_has_no_run_and_a_key_for_each_call():
    def key(ctx: ToolContext) -> str:
        assert (ctx.run_id, ctx.get_state("k", 5)) == (None, 5)
        assert tool_context().idempotency_key == ctx.idempotency_key
        return ctx.idempotency_key

    twice = [ToolCall("key", id="same")] * 2
    assert len({*results([key], *twice), *results([key], *twice)}) == 4


def broken() -> str:
    raise ToolError("The station is down.")


def exhausted() -> str:
    return next(iter([]))


def whoami(ctx: ToolContext) -> str:
    return ctx.run_id


@pytest.mark.parametrize(
    ("call", "span", "error_type", "told"),
    [
        (("get_weather", '{"city": '), "get_weather", "InvalidToolArguments", "Invalid JSON"),
        (("get_weather", "[1]"), "get_weather", "InvalidToolArguments", "should be an object"),
        (("get_weather", "{}"), "get_weather", "InvalidToolArguments", "city: Field required"),
        (("whoami", '{"ctx": {}}'), "whoami", "InvalidToolArguments", "ctx: Extra inputs"),
        (("get_wether", "{}"), "(unknown)", "UnknownTool", "not one of the tools ['get_weather'"),
        (("broken", "{}"), "broken", "ToolError", "The station is down."),
        (("exhausted", "{}"), "exhausted", "RuntimeError", ""),
    ],
)
def test_a_call_that_fails_goes_back_to_the_model(
    server, client, recorder, stream, call, span, error_type, told
):
    server.script(Reply(calls=[call]), Reply("Sorry."))
    agent = Agent(recorder.trace(client), tools=[get_weather, broken, exhausted, whoami])
    assert run(agent, stream).text == "Sorry."
    result = server.requests[1]["messages"][-1]
    assert (result["role"], result["tool_call_id"]) == ("tool", "call_0")
    assert result["content"].startswith(f"Error: {error_type}")
    assert told in result["content"]
    assert recorder.span(f"execute_tool {span}").attributes["error.type"] == error_type
    [point] = recorder.points("gen_ai.execute_tool.duration")
    assert point.attributes["error.type"] == error_type


def untyped(city): ...
def variadic(*cities: str): ...
def opaque(lock: threading.Thread): ...
def unresolved(city: "Nowhere"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ([untyped], "'city' of tool 'untyped' must have a type"),
        ([variadic], "passed by name"),
        ([opaque], "no JSON Schema"),
        ([unresolved], "Nowhere"),
        ([lambda: 1], "Wrap it in a def"),
        (["get_weather"], "cannot be a tool"),
        ([get_weather, get_weather], "Two tools are named 'get_weather'"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(tools, advice):
    with pytest.raises(InvalidInput, match=advice):
        Agent(ScriptedChatClient([]), tools=tools)
