"""LangGraph: one process, with each superstep checkpointed to PostgreSQL before the next."""

import operator
import os
import uuid
from collections.abc import Awaitable, Callable
from typing import Annotated, TypedDict

import uvloop
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph

from bench.contenders.protocol import serve_concurrently


class State(TypedDict):
    x: int
    parts: Annotated[list[int], operator.add]


Update = dict[str, int | list[int]]


async def increment(state: State) -> Update:
    return {"x": state["x"] + 1}


async def same(state: State) -> Update:
    return {}


async def branch(state: State) -> Update:
    return {"parts": [state["x"] + 1]}


async def total(state: State) -> Update:
    return {"x": sum(state["parts"])}


def fan(first: Callable[[State], Awaitable[Update]], width: int) -> StateGraph:
    graph = StateGraph(State).add_node("first", first).add_node("total", total)
    names = [f"branch{i}" for i in range(width)]
    for name in names:
        graph.add_node(name, branch).add_edge("first", name)
    return graph.add_edge(START, "first").add_edge(names, "total")


def chain() -> StateGraph:
    steps = [(f"step{i}", increment) for i in range(20)]
    return StateGraph(State).add_sequence(steps).add_edge(START, "step0")


async def main() -> None:
    async with AsyncPostgresSaver.from_conn_string(os.environ["BENCH_URL"]) as saver:
        await saver.setup()
        graphs = {"diamond": fan(increment, 2), "chain": chain(), "fan": fan(same, 500)}
        compiled = {shape: graph.compile(checkpointer=saver) for shape, graph in graphs.items()}

        async def run(shape: str, x: int) -> object:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            return (await compiled[shape].ainvoke({"x": x}, config, durability="sync"))["x"]

        await serve_concurrently(run)


if __name__ == "__main__":
    uvloop.run(main())
