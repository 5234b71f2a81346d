"""Streams and long chats, with a loopback model whose every word is the time of its writing."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterable, Callable, Coroutine, Iterator

from bench.figures import LINEAR, TIMES, Figure
from bench.stage import Fleet, Stage
from bench.timing import alternate, check, size
from flowq import Workflow, WorkflowBuilder
from flowq.agents import Agent, AgentResponseUpdate, OpenAIChatClient

WORDS = 20

Stream = list[tuple[float, float]]


def _agent(url: str) -> Agent:
    return Agent(OpenAIChatClient("clock", base_url=url, api_key="none"), name="teller")


def _workflow(name: str, url: str) -> Workflow:
    return WorkflowBuilder(name=name, start_executor=_agent(url)).build()


# A worker learns where the models are from its environment.
SERVED = [
    _workflow(name, os.environ[name]) for name in ("BRISK", "SLOW", "INSTANT") if name in os.environ
]


def _start_model(stage: Stage, pause: float) -> str:
    command = [sys.executable, "-m", "tests.agents.model_server"]
    command += ["--words", str(WORDS), "--pause", str(pause)]
    model = stage.start("model", command, stdout=subprocess.PIPE, text=True)
    assert model.stdout
    url: str = model.stdout.readline()
    return url.strip()


async def _receive(updates: AsyncIterable[AgentResponseUpdate]) -> Stream:
    """When each word was written, and when it arrived."""
    words = [(float(w), time.time()) async for update in updates for w in update.text.split()]
    check(len(words), WORDS)
    check(words, sorted(words))
    return words


def _through(workflow: Workflow) -> Coroutine[None, None, Stream]:
    events = workflow.run("What time is it?", stream=True)
    return _receive(event.data async for event in events if event.type == "data")


def _most_at_once(streams: list[Stream]) -> int:
    """A stream counts from the arrival of its first word until its last is written."""
    spans = [(words[0][1], words[-1][0]) for words in streams if words[0][1] < words[-1][0]]
    changes = sorted(change for begin, end in spans for change in ((begin, 1), (end, -1)))
    return max(itertools.accumulate(step for _, step in changes), default=0)


def streaming(stage: Stage) -> Iterator[Figure]:
    urls = {"BRISK": _start_model(stage, 0.015), "SLOW": _start_model(stage, size(0.25, 0.05))}
    stage.fleet(__name__, workers=1, env=urls)
    brisk, slow = (_workflow(name, url) for name, url in urls.items())
    agent = _agent(urls["BRISK"])
    ways: dict[str, Callable[[], Coroutine[None, None, Stream]]] = {
        "through flowq": lambda: _through(brisk),
        "direct": lambda: _receive(agent.run("What time is it?", stream=True)),
    }

    async def crowd(count: int) -> list[Stream]:
        return await asyncio.gather(*(_through(slow) for _ in range(count)))

    with asyncio.Runner() as runner:
        for way in ways.values():
            runner.run(way())
        streams = alternate(ways, lambda way: runner.run(ways[way]()))
        for name, percentile in (("median", 50), ("95th percentile", 95)):
            delays = {way: _delay_ms(streams[way], percentile) for way in ways}
            added = delays["through flowq"] - delays["direct"]
            yield Figure(f"added to a token's way, {name}", added, "ms", delays, "ms", floor=10)

        count = size(500, 20)
        held = _most_at_once(runner.run(crowd(count)))
    what = f"of {count} streaming agents, held at once by one worker"
    yield Figure(what, held, "", floor=count, higher_is_better=True)


def _delay_ms(streams: list[Stream], percentile: int) -> float:
    delays = [(arrived - written) * 1e3 for words in streams for written, arrived in words]
    return statistics.quantiles(delays, n=100, method="inclusive")[percentile - 1]


def chats(stage: Stage) -> Iterator[Figure]:
    url = _start_model(stage, 0)
    workflow, short, long = _workflow("INSTANT", url), size(100, 5), size(1000, 50)
    for kind, stream in (("not streamed", False), ("streamed", True)):
        fleet = stage.fleet(__name__, workers=1, env={"INSTANT": url})
        stored, written = _chat(stage, fleet, workflow, stream, (short, long))
        for what, figures, floor in (
            ("Redis memory of a chat", stored, 12),
            ("written by a chat's last turns", written, LINEAR),
        ):
            basis = {f"{turns:,} turns": each / 1024 for turns, each in figures.items()}
            title = f"{what}, {kind}, {long:,} turns against {short:,}"
            yield Figure(title, figures[long] / figures[short], TIMES, basis, "KiB", floor=floor)


def _chat(
    stage: Stage, fleet: Fleet, workflow: Workflow, stream: bool, lengths: tuple[int, int]
) -> tuple[dict[int, float], dict[int, float]]:
    """By the chat's length: the bytes in Redis, and those that a turn then sends to it."""
    empty, question = fleet.stored_bytes(), "Tell me the time. " * 35
    session = workflow.submit(question, keep_open=True, stream=stream)
    stored, written, sent = dict[int, float](), dict[int, float](), list[int]()
    for turns in range(2, max(lengths) + 1):
        before = stage.redis.info("stats")["total_net_input_bytes"]
        [response] = session.send(question).result().get_outputs()
        sent.append(stage.redis.info("stats")["total_net_input_bytes"] - before)
        check(len(response.full_conversation), 2 * turns)
        if turns in lengths:
            stored[turns] = fleet.stored_bytes() - empty
            written[turns] = statistics.median(sent[-20:])
    return stored, written
