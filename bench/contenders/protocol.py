"""The one loop that times every contender and checks its answers."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable, Sequence

from bench.timing import Laps, check

ANSWERS: dict[str, Callable[[int], int]] = {
    "diamond": lambda x: 2 * (x + 2),
    "chain": lambda x: x + 20,
    "fan": lambda x: 500 * (x + 1),
}


async def serve(run_batch: Callable[[str, range], Awaitable[Sequence[object]]]) -> None:
    """For each line `[shape, runs, seconds]`, time batches of that many runs for that long."""
    while line := await asyncio.to_thread(sys.stdin.readline):
        shape, runs, seconds = json.loads(line)
        laps = Laps(seconds)
        for lap in laps:
            inputs = range(lap, lap + runs)
            check(await run_batch(shape, inputs), [ANSWERS[shape](x) for x in inputs])
        print(json.dumps(laps.times), flush=True)


async def serve_concurrently(run: Callable[[str, int], Awaitable[object]]) -> None:
    """For an engine whose client is `await run(shape, x)`."""

    async def run_batch(shape: str, inputs: range) -> list[object]:
        if len(inputs) == 1:
            return [await run(shape, inputs[0])]
        return await asyncio.gather(*(run(shape, x) for x in inputs))

    await serve(run_batch)
