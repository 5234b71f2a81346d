"""DBOS in its fastest form: steps run in the caller's process, each recorded in PostgreSQL."""

import asyncio
import os

import uvloop
from dbos import DBOS

from bench.contenders.protocol import serve_concurrently


@DBOS.step()
async def increment(x: int) -> int:
    return x + 1


@DBOS.step()
async def total(xs: list[int]) -> int:
    return sum(xs)


@DBOS.workflow()
async def diamond(x: int) -> int:
    x = await increment(x)
    return await total(await asyncio.gather(increment(x), increment(x)))


@DBOS.workflow()
async def chain(x: int) -> int:
    for _ in range(20):
        x = await increment(x)
    return x


@DBOS.workflow()
async def fan(x: int) -> int:
    return await total(await asyncio.gather(*(increment(x) for _ in range(500))))


async def main() -> None:
    quiet = {"log_level": "ERROR", "enable_otlp": False}
    DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_URL"], **quiet})
    DBOS.launch()
    shapes = {"diamond": diamond, "chain": chain, "fan": fan}
    await serve_concurrently(lambda shape, x: shapes[shape](x))


if __name__ == "__main__":
    uvloop.run(main())
