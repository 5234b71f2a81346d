"""Large graphs and long loops."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.figures import Figure, growth
from bench.stage import Stage
from bench.timing import Laps, alternate, medians, size
from bench.workflows import chain_of, executors, fan_of, increment, latency, same
from flowq import Workflow, WorkflowBuilder, WorkflowContext, executor

NODES = size([50, 500, 5000], [10, 50, 200])
ROUNDS = size([100, 1000], [10, 50])

BUILDERS: dict[str, Callable[[int], Workflow]] = {
    "chain": lambda nodes: chain_of(f"chain-{nodes}", executors(increment, nodes)),
    "fan": lambda nodes: fan_of(f"fan-{nodes}", same, executors(increment, nodes)),
}
GRAPHS = {shape: {nodes: build(nodes) for nodes in NODES} for shape, build in BUILDERS.items()}


@executor
async def count_up(progress: tuple[int, int]) -> tuple[int, int]:
    return progress[0] + 1, progress[1]


@executor
async def again(progress: tuple[int, int], ctx: WorkflowContext[tuple[int, int], int]) -> None:
    done, wanted = progress
    await (ctx.send_message(progress) if done < wanted else ctx.yield_output(done))


looping = (
    WorkflowBuilder(name="looping", start_executor=count_up, max_iterations=max(ROUNDS))
    .add_edge(count_up, again)
    .add_edge(again, count_up)
    .build()
)


def _build_time(shape: str, nodes: int) -> float:
    laps = Laps(0.05)
    for _ in laps:
        BUILDERS[shape](nodes)
    return laps.median


def _run_time(shape: str, nodes: int) -> float:
    return latency(GRAPHS[shape][nodes], 0, nodes, seconds=0.1)


def graphs(stage: Stage) -> Iterator[Figure]:
    stage.fleet(__name__)
    for shape in GRAPHS:
        _run_time(shape, NODES[0])
        for what, measure in (("`build()`", _build_time), ("run", _run_time)):
            seconds = medians(alternate(NODES, partial(measure, shape), rounds=3))
            yield growth(f"{what} per node of a {shape}", seconds, "nodes")


def loops(stage: Stage) -> Iterator[Figure]:
    def measure(rounds: int) -> float:
        return latency(looping, (0, rounds), rounds, seconds=0.1)

    stage.fleet(__name__)
    measure(ROUNDS[0])
    yield growth("time per round of a loop", medians(alternate(ROUNDS, measure, 3)), "rounds")
