"""Executors' attributes, shared state, and values on their way between processes."""

import asyncio
import enum
import logging
import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field, make_dataclass
from typing import Any, ClassVar

import pydantic
import pytest

import flowq
from flowq import (
    Executor,
    FunctionExecutor,
    Retry,
    RunFailed,
    StateConflict,
    SyncWorkflowContext,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
)
from flowq.store.keys import Keys
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import alone, echo, outputs

pytestmark = pytest.mark.usefixtures("workers")


@executor
async def spread(items: list[Any], ctx: WorkflowContext[Any]) -> None:
    for item in items:
        await ctx.send_message(item)


def behind_spread(name, target):
    return WorkflowBuilder(name=name, start_executor=spread).add_edge(spread, target).build()


class Tally(Executor):
    count = 0
    seen: list[Any] = []  # noqa: RUF012 (each run gets its own)

    @handler
    async def add(self, item: Any) -> tuple[int, list[Any]]:
        await asyncio.sleep(0.001)
        self.count += 1
        self.seen.append(item)
        return self.count, self.seen


tally = Tally("tally")
counting = behind_spread("counting", tally)


def test_runs_of_one_workflow_object_never_see_each_others_state():
    runs = [counting.submit([n, -n, n]) for n in range(50)]
    for n, run in enumerate(runs):
        assert outputs(run) == [(1, [n]), (2, [n, -n]), (3, [n, -n, n])]
    assert (tally.count, tally.seen) == (0, [])


def test_large_attributes_survive_between_steps():
    items = ["a" * 5000, "b" * 5000, "c"]
    assert outputs(counting.submit(items))[-1] == (3, items)


class Moody(Executor):
    mood = "calm"
    tools: list[Any] = [len]  # noqa: RUF012
    pattern = re.compile("a+")
    logger = logging.getLogger("moody")
    lock: ClassVar = threading.Lock()

    def __init__(self):
        super().__init__("moody", retry=Retry(2, backoff=0, on=ConnectionError))
        self.client = flowq.resource(threading.Lock)

    @handler
    async def obey(self, order: str, ctx: WorkflowContext[Any]) -> Any:
        before = self.mood
        if order == "fail once" and ctx.attempt == 1:
            self.mood = "angry"
            raise ConnectionError
        if order == "lock":
            self.mood = threading.Lock()
        elif order == "add tool":
            self.tools.append(sum)
        elif order == "use":
            with self.client, self.lock:
                return self.pattern.findall("baa"), self.tools[0]("abc")
        elif order != "fail once":
            self.mood = order
        return before


moody = behind_spread("moody", Moody())


def test_a_failed_attempt_leaves_no_change():
    assert outputs(moody.submit(["happy", "fail once", "sad"])) == ["calm", "happy", "happy"]


def test_an_attribute_can_go_back_to_its_first_value():
    assert outputs(moody.submit(["happy", "calm", "sad"])) == ["calm", "happy", "calm"]


def test_resources_functions_patterns_and_class_variables_are_shared():
    assert outputs(moody.submit(["use"])) == [(["aa"], 3)]


@pytest.mark.parametrize(("order", "named"), [("lock", "self.mood"), ("add tool", "self.tools")])
def test_a_change_that_cannot_be_kept_fails_the_step_naming_the_attribute(order, named):
    with pytest.raises(RunFailed, match=named):
        moody.submit([order]).result(30)


def five_at_once(name, increment):
    start = echo("start")
    branches = [FunctionExecutor(increment, f"b{n}") for n in range(5)]

    def total(_: list[Any], ctx: SyncWorkflowContext[int]) -> int:
        return ctx.get_state("n")

    builder = WorkflowBuilder(name=name, start_executor=start).add_fan_out_edges(start, branches)
    return builder.add_fan_in_edges(branches, FunctionExecutor(total)).build()


async def by_update(name: str, ctx: WorkflowContext[Any]) -> int:
    ctx.update_state("n", lambda n: n + 1, default=0)
    probe.mark(name)
    await probe.gate(name)
    return 0


async def by_read_and_write(name: str, ctx: WorkflowContext[Any]) -> int:
    ctx.set_state("n", ctx.get_state("n", 0) + 1)
    probe.mark(name)
    await probe.gate(name)
    return 0


updating, racing = five_at_once("updating", by_update), five_at_once("racing", by_read_and_write)


def release_together(workflow):
    run = workflow.submit(workflow.name)
    eventually(lambda: len(probe.marks(workflow.name)) == 5)
    probe.open_gate(workflow.name)
    return run


def test_parallel_updates_all_count_and_no_handler_runs_again():
    assert outputs(release_together(updating)) == [5]
    assert len(probe.marks("updating")) == 5


def test_parallel_reads_and_writes_conflict_rather_than_lose_an_update():
    with pytest.raises(StateConflict, match=r"'n'.*update_state"):
        release_together(racing).result(30)


@executor
async def own_writes(_: Any, ctx: WorkflowContext[Any]) -> list[Any]:
    ctx.set_state("list", [1])
    ctx.get_state("list").append("only in the copy")
    ctx.update_state("list", lambda items: [*items, 2])
    ctx.update_state("new", lambda n: n + 1, default=10)
    ctx.set_state("nothing", None)
    return [ctx.get_state(key, "unset") for key in ("list", "new", "nothing", "other")]


@executor
async def later_reads(earlier: Any, ctx: WorkflowContext[Any]) -> Any:
    async def read(key):
        return ctx.get_state(key, "unset")

    return earlier, await asyncio.gather(*map(read, ("list", "new", "nothing", "other")))


reading = WorkflowBuilder(start_executor=own_writes).add_edge(own_writes, later_reads).build()


def test_a_step_sees_its_own_writes_and_its_ancestors():
    expected = [[1, 2], 11, None, "unset"]
    assert outputs(reading.submit(0)) == [(expected, expected)]


@alone
async def store_a_lock(_: Any, ctx: WorkflowContext[Any]) -> None:
    ctx.set_state("guard", {"inner": threading.Lock()})


def test_a_lock_in_shared_state_fails_that_step_naming_key_and_type():
    with pytest.raises(RunFailed, match=r"'store_a_lock'.*state\['guard'\]\['inner'\].*Lock"):
        store_a_lock.submit(0).result(30)


class Colour(enum.Enum):
    RED = 1


class Paint(pydantic.BaseModel):
    colours: dict[str, Colour]


@dataclass
class Derived:
    base: int
    double: int = field(init=False)

    def __post_init__(self):
        self.double = 2 * self.base


there, back = echo("there"), echo("back")
round_trip = WorkflowBuilder(name="round trip", start_executor=there).add_edge(there, back).build()


@pytest.mark.parametrize(
    "value",
    [
        Derived(4),
        Paint(colours={"door": Colour.RED}),
        Counter("abca"),
        defaultdict(list, {1: [2]}),
        {1: (2, {3}), (4, 5): frozenset({b"6"})},
        {"__type__": "os.system", "$ext": [1, b"\xc7\x00\x01"], "refused": "no_run"},
        2**200,
        b"\x00\xff" * 100_000,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_arrives_equal_and_of_the_same_type(value):
    [arrived] = outputs(round_trip.submit(value))
    assert (arrived, repr(arrived)) == (value, repr(value))


def test_a_class_that_the_worker_lacks_is_named_in_the_error():
    only_here = make_dataclass("OnlyInTheClient", ["n"], namespace={"__module__": __name__})
    with pytest.raises(RunFailed, match=r"UnreadableValue.*OnlyInTheClient"):
        round_trip.submit(only_here(1)).result(30)


@executor
async def measure(payload: bytes, ctx: WorkflowContext[int]) -> int:
    await probe.gate(ctx.run_id)
    return len(payload)


def broadcasting():
    source = FunctionExecutor(lambda size: b"x" * size, "source")
    targets = [FunctionExecutor(measure.func, f"t{n}") for n in range(10)]
    builder = WorkflowBuilder(name="broadcast", start_executor=source)
    return builder.add_fan_out_edges(source, targets[1:]).add_edge(source, targets[0]).build()


broadcast = broadcasting()


def test_a_large_payload_is_stored_once_and_deleted_after_its_last_use(workers):
    size, client = 2_000_000, workers.redis.client
    of_other_runs = set(client.keys(Keys("")("value", "*")))
    run = broadcast.submit(size, run_id="large")
    eventually(lambda: [wait.kind for wait in run.explain().waits] == ["running"] * 10)

    def stored():
        names = {*client.keys("flowq:*:large"), *client.keys(Keys("")("value", "*"))}
        names -= of_other_runs
        return sum(
            size for name in names if (size := client.memory_usage(name, samples=0)) > 50_000
        )

    assert size < stored() < 1.5 * size
    probe.open_gate("large")
    assert outputs(run) == [size] * 10
    assert stored() == 0


limited = behind_spread("limited", echo("sink"))


def test_a_step_with_too_many_deliveries_is_told_to_use_a_map():
    with pytest.raises(RunFailed, match=r"more than 10,000 deliveries.*add_map_edges"):
        limited.submit([0] * 10_001).result(30)


def test_a_step_may_make_as_many_deliveries_as_the_limit_and_they_keep_their_order():
    assert outputs(limited.submit(list(range(10_000))), timeout=100) == list(range(10_000))
