"""The demo's workflow. Bar and Baz have a queue each, so that they run in different processes."""

import asyncio
import random

from flowq.graph.executors import FunctionExecutor
from flowq.workflow import WorkflowBuilder


def _napper(id: str, queue: str | None = None) -> FunctionExecutor:
    async def nap(_: str | list[str]) -> str:
        await asyncio.sleep(random.uniform(0.1, 0.5))
        return id

    return FunctionExecutor(nap, id, queue=queue)


QUEUES = ("left", "right")

_foo, _qux = _napper("Foo"), _napper("Qux")
_branches = list(map(_napper, ("Bar", "Baz"), QUEUES))

workflow = (
    WorkflowBuilder(name="diamond", start_executor=_foo)
    .add_fan_out_edges(_foo, _branches)
    .add_fan_in_edges(_branches, _qux)
    .build()
)
