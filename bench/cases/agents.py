"""Streaming agents, against a loopback model whose every word is the time when it was written."""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterable, Callable, Coroutine, Iterator

from bench.figures import Figure
from bench.stage import Stage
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
SERVED = [_workflow(name, os.environ[name]) for name in ("BRISK", "SLOW") if name in os.environ]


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
