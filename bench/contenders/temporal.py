"""Temporal: one worker in the caller's process, with each step an activity."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from bench.contenders.protocol import serve_concurrently


@activity.defn
async def increment(x: int) -> int:
    return x + 1


@activity.defn
async def total(xs: list[int]) -> int:
    return sum(xs)


def call(step: Callable[..., Awaitable[int]], argument: int | list[int]) -> Awaitable[int]:
    return workflow.execute_activity(step, argument, start_to_close_timeout=timedelta(minutes=2))


@workflow.defn(sandboxed=False)
class Shape:
    @workflow.run
    async def run(self, shape: str, x: int) -> int:
        if shape == "chain":
            for _ in range(20):
                x = await call(increment, x)
            return x
        x, width = (await call(increment, x), 2) if shape == "diamond" else (x, 500)
        return await call(total, await asyncio.gather(*(call(increment, x) for _ in range(width))))


async def main() -> None:
    client = await Client.connect(os.environ["BENCH_URL"])

    def run(shape: str, x: int) -> Awaitable[int]:
        return client.execute_workflow(
            Shape.run, args=[shape, x], id=uuid.uuid4().hex, task_queue="bench"
        )

    async with Worker(client, task_queue="bench", workflows=[Shape], activities=[increment, total]):
        await serve_concurrently(run)


if __name__ == "__main__":
    uvloop.run(main())
