"""Maps that stop early and try their failed items again, and what a parent sees of a child's."""

from collections import Counter
from collections.abc import Iterator
from uuid import uuid4

import pytest

import flowq
from flowq import (
    Failed,
    FunctionExecutor,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    WorkflowExecutor,
    executor,
)
from tests.support import probe
from tests.support.shapes import echo, outputs


@executor
def numbers(count: int) -> Iterator[int]:
    return (n for n in range(count))


@executor
async def fail_every_third(n: int, ctx: WorkflowContext) -> int:
    probe.mark(ctx.run_id, n)
    if n % 3 == 0 and not probe.is_open(ctx.run_id):
        raise ValueError(n)
    return n


@executor
async def insist(results: list[int | Failed], ctx: WorkflowContext) -> list[int]:
    async def count_failures():
        return sum(isinstance(each, Failed) for each in results)

    probe.mark(f"{ctx.run_id}-keys", ctx.idempotency_key)
    if failures := await ctx.once("count", count_failures):
        raise ValueError(f"{failures} failed")
    return results


def map_with(most):
    builder = WorkflowBuilder(name=f"at most {most}", start_executor=numbers)
    options = {"concurrency": 1, "on_error": "collect", "max_failures": most}
    return builder.add_map_edges(numbers, fail_every_third, insist, **options).build()


MAPS = {most: map_with(most) for most in (None, 0, 3, 0.1)}


@pytest.mark.parametrize(("most", "last"), [(0, 0), (3, 9), (0.1, 9)])
def test_a_map_stops_as_soon_as_too_many_have_failed_and_resume_tries_them_again(
    workers, most, last
):
    run = MAPS[most].submit(30)
    with pytest.raises(flowq.TooManyFailures, match="of the 30 items have failed"):
        run.result(30)
    assert probe.marks(run.id) == list(range(last + 1))
    assert "TooManyFailures" in run.explain().summary
    probe.open_gate(run.id)
    run.resume()
    assert outputs(run) == [list(range(30))]
    assert Counter(probe.marks(run.id)) == Counter([*range(30), *range(0, last + 1, 3)])


def test_after_its_collector_fails_resume_runs_the_failed_items_and_gives_it_a_new_key(workers):
    run = MAPS[None].submit(9)
    for _ in range(2):
        with pytest.raises(flowq.RunFailed, match="3 failed"):
            run.result(30)
        if len(probe.marks(f"{run.id}-keys")) == 2:
            probe.open_gate(run.id)
        run.resume()
    assert outputs(run) == [list(range(9))]
    assert probe.marks(run.id) == [*range(9), 0, 3, 6, 0, 3, 6]
    first, unchanged, changed = probe.marks(f"{run.id}-keys")
    assert first == unchanged != changed


@executor
async def scatter(kind: str, ctx: WorkflowContext) -> None:
    kinds = {"range": range(3), "tuple": (0, 1, 2), "keys": dict.fromkeys(range(3)).keys()}
    await ctx.send_message(kinds.get(kind, iter([0, 1, 2])))


@executor
async def double(n: int, ctx: WorkflowContext) -> int:
    await ctx.add_event(WorkflowEvent("token", n))
    return 2 * n


doubling = WorkflowBuilder(start_executor=scatter).add_map_edges(scatter, double, echo("all"))
doubling = doubling.build()
middle = WorkflowBuilder(start_executor=WorkflowExecutor(doubling, "middle")).build()
top = WorkflowBuilder(start_executor=WorkflowExecutor(middle, "top")).build()


@pytest.mark.parametrize("kind", ["range", "tuple", "keys", "iterator"])
def test_a_maps_source_may_send_any_iterable(workers, kind):
    assert outputs(doubling.submit(kind)) == [[0, 2, 4]]


def test_a_parents_events_include_its_descendants_own_events_and_map_progress(workers):
    run = top.submit("range")
    passed_up = [event for event in run.events() if event.child_run_id]
    assert sorted(event.data for event in passed_up if event.type == "token") == [0, 1, 2]
    progress = [event.data for event in passed_up if event.type == "map_progress"]
    assert progress == [{"done": done, "count": 3} for done in range(4)]
    assert {event.child_run_id.count("/~") for event in passed_up} == {2}


@executor
async def orders(message: tuple[str, list[int]], ctx: WorkflowContext) -> None:
    for amount in message[1]:
        await ctx.send_message((message[0], amount))


@executor
async def stock(order: tuple[str, int]) -> str:
    await probe.gate(f"{order[0]}-stock")
    return f"stock {order[1]}"


@executor
async def credit(order: tuple[str, int]) -> str:
    await probe.gate(f"{order[0]}-credit")
    return f"credit {order[1]}"


def checks(wait):
    order = FunctionExecutor(lambda order: order, "order")
    return (
        WorkflowBuilder(name=f"checks {wait}", start_executor=orders)
        .add_edge(orders, order)
        .add_edge(order, stock)
        .add_edge(order, credit, condition=lambda order: order[1] > 1000)
        .add_fan_in_edges([stock, credit], echo("ship"), wait=wait)
        .build()
    )


reachable, zipped = checks("reachable"), checks("all")


@pytest.mark.parametrize(("first", "second"), [("stock", "credit"), ("credit", "stock")])
def test_a_reachable_join_keeps_together_what_descends_from_one_message(workers, first, second):
    gate = uuid4().hex
    run = reachable.submit((gate, [20, 5000, 30]))
    probe.open_gate(f"{gate}-{first}")
    next(e for e in run.events() if (e.type, e.executor_id) == ("executor_completed", first))
    probe.open_gate(f"{gate}-{second}")
    assert sorted(outputs(run)) == [["stock 20"], ["stock 30"], ["stock 5000", "credit 5000"]]


def test_a_join_that_waits_for_all_is_a_zip(workers):
    probe.open_gate("zip-stock")
    probe.open_gate("zip-credit")
    run = zipped.submit(("zip", [20, 5000]))
    with pytest.raises(flowq.JoinStalled):
        run.result(30)
    assert [e.data for e in run.events() if e.type == "output"] == [["stock 20", "credit 5000"]]
