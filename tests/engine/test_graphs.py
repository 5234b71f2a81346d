"""Edges, joins and cycles, on real workers."""

import asyncio
from typing import Any

import pytest

from flowq import (
    Case,
    Default,
    Executor,
    FunctionExecutor,
    JoinStalled,
    RunFailed,
    SyncWorkflowContext,
    TooManyIterations,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowRunState,
    executor,
    handler,
)
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import after, echo, named, outputs, ran

pytestmark = pytest.mark.usefixtures("workers")


def builder(name, start, **options):
    return WorkflowBuilder(name=name, start_executor=start, **options)


start, gather = echo("start"), echo("gather")


def in_turn(n):
    async def wait_for_the_next(run: str, ctx: WorkflowContext[int]) -> None:
        await probe.gate(f"{run}-{n}")
        await ctx.send_message(n)

    return FunctionExecutor(wait_for_the_next, f"b{n}")


ten = [in_turn(n) for n in range(10)]
wide = builder("wide", start).add_fan_out_edges(start, ten).add_fan_in_edges(ten, gather).build()


def test_a_join_lists_its_sources_in_declared_order_whoever_finishes_first():
    run = wide.submit("reversed")
    events = run.events()
    for n in reversed(range(10)):
        probe.open_gate(f"reversed-{n}")
        next(e for e in events if e.type == "executor_completed" and e.executor_id == f"b{n}")
    assert outputs(run) == [list(range(10))]


lone = builder("lone", start).add_fan_in_edges([start], gather).build()


@pytest.mark.parametrize("message", [7, [1, 2], [], None])
def test_a_join_of_one_source_gives_a_list_of_one(message):
    assert outputs(lone.submit(message)) == [[message]]


def nested_diamonds():
    first = echo("in")
    graph = builder("nested", first)

    def diamond(top, depth):
        short, left, join = named(f"short{depth}"), named(f"left{depth}"), named(f"join{depth}")
        graph.add_fan_out_edges(top, [short, left])
        long = diamond(left, depth - 1) if depth > 1 else left
        graph.add_fan_in_edges([short, long], join)
        return join

    diamond(first, 3)
    return graph.build()


nested = nested_diamonds()


def test_nested_diamonds_run_every_node_once():
    run = nested.submit(0)
    assert outputs(run) == ["join3"]
    assert sorted(ran(run)) == sorted(nested.nodes)


@executor
async def gate(message: int | list[str], ctx: WorkflowContext[int, list[str]]) -> None:
    if isinstance(message, list):
        await ctx.yield_output(message)
        message = int(message[0][1:])
    if message < 3:
        await ctx.send_message(message + 1)


a, b = after("A", 0.02, lambda n: f"a{n}"), after("B", 0.02, lambda n: f"b{n}")
rounds = (
    builder("rounds", gate).add_fan_out_edges(gate, [a, b]).add_fan_in_edges([a, b], gate).build()
)


def test_a_join_in_a_loop_fires_once_per_round_with_that_rounds_messages():
    runs = [rounds.submit(0) for _ in range(10)]
    assert [outputs(run) for run in runs] == [[["a1", "b1"], ["a2", "b2"], ["a3", "b3"]]] * 10


def twice(letter):
    def send_two(_: Any, ctx: SyncWorkflowContext[str]) -> None:
        ctx.send_message(f"{letter}0")
        ctx.send_message(f"{letter}1")

    return FunctionExecutor(send_two, letter)


pair = [twice("a"), twice("b")]
batches = (
    builder("batches", start).add_fan_out_edges(start, pair).add_fan_in_edges(pair, gather).build()
)


def test_all_that_one_step_sends_into_a_join_is_one_batch():
    assert outputs(batches.submit(0)) == [["a0", "a1", "b0", "b1"]]


@executor
async def count_to(limit: int, ctx: WorkflowContext[int]) -> None:
    for n in range(limit):
        await ctx.send_message(n)


slow, quick = after("slow", 0.005, lambda n: n), after("quick", 0, lambda n: -n)
zipped = (
    builder("zipped", count_to)
    .add_fan_out_edges(count_to, [slow, quick])
    .add_fan_in_edges([slow, quick], gather)
    .build()
)


def test_the_nth_firing_has_each_sources_nth_batch():
    assert outputs(zipped.submit(30)) == [[n, -n] for n in range(30)]


def skipping(name, wait):
    bar, baz = named("bar"), named("baz")
    graph = builder(name, start).add_edge(start, bar).add_edge(start, baz, lambda both: both)
    return graph.add_fan_in_edges([bar, baz], echo("qux"), wait=wait).build()


strict, lenient = skipping("strict", "all"), skipping("lenient", "reachable")


def test_a_half_filled_join_fails_the_run_and_names_the_missing_source():
    with pytest.raises(JoinStalled, match=r"'qux' stalled: 'baz' never sent.*wait=\"reachable\""):
        strict.submit(False).result(30)


def test_a_reachable_join_fires_once_without_a_skipped_source():
    assert outputs(lenient.submit(False)) == [["bar"]]
    assert outputs(lenient.submit(True)) == [["bar", "baz"]]


def join_behind_a_stalled_join():
    early, left, right, inner = echo("early"), echo("left"), echo("right"), echo("inner")
    graph = builder("behind a stall", start).add_edge(start, early).add_edge(early, left)
    graph.add_edge(start, right, lambda _: False).add_fan_in_edges([left, right], inner)
    return graph.add_fan_in_edges([early, inner], echo("outer"), wait="reachable").build()


behind_a_stall = join_behind_a_stalled_join()


def test_a_reachable_join_waits_for_a_stalled_join_which_takes_the_blame():
    run = behind_a_stall.submit(1)
    with pytest.raises(JoinStalled, match="'inner' stalled: 'right' never sent"):
        run.result(30)
    assert "outer" not in ran(run)


@executor
async def held(name: str) -> str:
    await probe.gate(name)
    return "held"


def two_reachable_joins():
    first, second = echo("first"), echo("second")
    p, q, r = named("p"), named("q"), named("r")
    graph = builder("two joins", start).add_fan_out_edges(start, [p, held])
    graph.add_edge(start, q, lambda _: False).add_edge(p, r, lambda _: False)
    graph.add_fan_in_edges([p, q], first, wait="reachable")
    return graph.add_fan_in_edges([first, r], second, wait="reachable").build()


two_joins = two_reachable_joins()


def first_output(run):
    return next(event.data for event in run.events() if event.type == "output")


def test_reachable_joins_do_not_wait_for_an_unrelated_branch():
    run = two_joins.submit("unrelated")
    assert first_output(run) == [["p"]]
    probe.open_gate("unrelated")
    assert outputs(run) == [[["p"]], "held"]


early = named("early")
patient = (
    builder("patient", start)
    .add_fan_out_edges(start, [early, held])
    .add_fan_in_edges([early, held], gather, wait="reachable")
    .build()
)


def test_a_reachable_join_waits_for_a_source_that_may_still_send():
    run = patient.submit("patient")
    eventually(lambda: any(wait.kind == "join" for wait in run.explain().waits))
    probe.open_gate("patient")
    assert outputs(run) == [["early", "held"]]


def joins_that_wait_for_each_other():
    def once(name):
        return FunctionExecutor(lambda got: None if "back" in str(got) else name, name)

    p, q, left, right = named("p"), named("q"), echo("left"), echo("right")
    to_left, to_right = once("back-left"), once("back-right")
    graph = builder("mutual", start, output_from=[left, right]).add_edge(start, p).add_edge(p, q)
    graph.add_fan_in_edges([p, to_left], left, wait="reachable").add_edge(left, to_right)
    graph.add_fan_in_edges([q, to_right], right, wait="reachable").add_edge(right, to_left)
    return graph.build()


mutual = joins_that_wait_for_each_other()


def test_of_joins_that_wait_for_each_other_the_one_with_the_oldest_batch_fires():
    assert outputs(mutual.submit(0)) == [["p"], ["q", "back-right"]]


def nested_joins_in_a_loop():
    left, right, inner, outer = named("left"), named("right"), echo("inner"), echo("outer")
    graph = builder("nested in a loop", start, output_from=[outer])
    graph.add_fan_out_edges(start, [early, held])
    graph.add_edge(held, left).add_edge(held, right, lambda _: False)
    graph.add_fan_in_edges([left, right], inner, wait="reachable")
    graph.add_fan_in_edges([early, inner], outer, wait="reachable")
    return graph.add_edge(outer, start, lambda _: False).build()


nested_in_a_loop = nested_joins_in_a_loop()


def test_in_a_loop_an_inner_reachable_join_fires_before_the_outer_one_with_an_older_batch():
    run = nested_in_a_loop.submit("nested")
    eventually(lambda: any(wait.kind == "join" for wait in run.explain().waits))
    probe.open_gate("nested")
    assert outputs(run) == [["early", ["left"]]]


one, two = named("one"), named("two")
uneven = builder("uneven", start).add_fan_out_edges(start, [held, one]).add_edge(one, two).build()


def test_a_short_branch_does_not_wait_for_a_long_one():
    run = uneven.submit("uneven")
    assert first_output(run) == "two"
    assert run.status() == WorkflowRunState.IN_PROGRESS
    probe.open_gate("uneven")
    assert outputs(run) == ["two", "held"]


selective = (
    builder("selective", start)
    .add_multi_selection_edge_group(start, [one, two], lambda wanted, ids: wanted)
    .build()
)


def test_a_selection_reaches_the_targets_that_it_picks():
    assert outputs(selective.submit(["two"])) == ["two"]
    assert sorted(outputs(selective.submit(["two", "one"]))) == ["one", "two"]


def test_a_selection_of_nothing_ends_the_run():
    assert outputs(selective.submit([])) == []


def test_a_selection_of_an_unknown_target_fails_the_run():
    with pytest.raises(RunFailed, match=r"returned \['three'\].*\['one', 'two'\]"):
        selective.submit(["three"]).result(30)


async def is_negative(n):
    await asyncio.sleep(0)
    return n < 0


cases = [Case(is_negative, one), Case(lambda n: 10 / n > 1, two), Default(named("other"))]
switch = builder("switch", start).add_switch_case_edge_group(start, cases).build()


@pytest.mark.parametrize(("n", "taken"), [(-1, "one"), (5, "two"), (50, "other")])
def test_a_switch_takes_the_first_case_that_holds(n, taken):
    assert outputs(switch.submit(n)) == [taken]


def test_a_condition_that_raises_fails_the_run_and_not_into_the_default():
    run = switch.submit(0)
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        run.result(30)
    assert ran(run) == ["start"]


class PaymentRefused(Exception):
    def __init__(self, account, amount):
        super().__init__(f"{account} cannot pay {amount}")


@executor
def pay(amount: int) -> int:
    raise PaymentRefused("acme", amount)


failing = (
    builder("failing", start)
    .add_fan_out_edges(start, [pay, one])
    .add_fan_in_edges([pay, one], gather)
    .build()
)


def test_a_failure_before_a_join_reaches_the_caller_with_its_type_message_and_executor():
    run = failing.submit(5)
    with pytest.raises(RunFailed) as caught:
        run.result(30)
    error = caught.value
    assert (error.executor_id, error.error_type) == ("pay", "PaymentRefused")
    assert error.message == "acme cannot pay 5"
    assert 'raise PaymentRefused("acme", amount)' in error.traceback
    assert [e.type for e in run.events() if "failed" in e.type] == ["executor_failed", "failed"]


class Sorter(Executor):
    @handler
    async def anything(self, message: object) -> str:
        return "object"

    @handler
    async def number(self, message: int) -> str:
        return "int"

    @handler
    def flag(self, message: bool) -> str:
        return "bool"


@executor
async def only_text(text: str) -> str:
    return f"text {text}"


@executor
async def address(order: tuple[Any, str | None], ctx: WorkflowContext[Any]) -> None:
    await ctx.send_message(order[0], target_id=order[1])


typed = builder("typed", address).add_fan_out_edges(address, [Sorter("sorter"), only_text]).build()
narrow = builder("narrow", start).add_edge(start, only_text).build()


@pytest.mark.parametrize(("message", "kind"), [(1, "int"), (True, "bool"), (1.5, "object")])
def test_a_message_goes_to_the_most_specific_handler_of_those_that_take_it(message, kind):
    assert outputs(typed.submit((message, None))) == [kind]


def test_an_addressed_message_reaches_that_target_alone():
    assert outputs(typed.submit(("hi", "only_text"))) == ["text hi"]


def test_a_message_to_an_unknown_target_fails_its_sender():
    with pytest.raises(RunFailed, match=r"'address' sent to target_id='nobody'.*'sorter'"):
        typed.submit(("hi", "nobody")).result(30)


def test_a_message_that_no_target_handles_fails_its_sender_naming_the_type():
    with pytest.raises(RunFailed, match=r"'start' sent int, .* 'only_text' needs str"):
        narrow.submit(3).result(30)


def stages():
    previous = first = FunctionExecutor(lambda n: n, "stage0")
    graph = builder("stages", first)
    for stage in range(1, 51):
        row = [echo(f"s{stage:02}-{i}") for i in range(10)]
        join = FunctionExecutor(lambda ns: max(ns) + 1, f"stage{stage}")
        graph.add_fan_out_edges(previous, row).add_fan_in_edges(row, join)
        previous = join
    return graph.build()


deep = stages()


def test_messages_do_not_grow_with_the_number_of_stages(workers):
    with workers.redis.client.monitor() as monitor:
        assert outputs(deep.submit(0, run_id="deep")) == [50]
        workers.redis.client.echo("the end")
        sizes = []
        while (command := monitor.next_command()["command"]) != "ECHO the end":
            if command.startswith("LPUSH"):
                sizes += [len(each) for each in command.split('{"headers"')[1:]]
    # Only the step's number gets longer.
    assert len(sizes) > 1
    assert max(sizes) <= sizes[0] + 16


def looping(name, loops, **options):
    previous = first = echo("in")
    graph = builder(name, first, **options)
    for n in range(loops):
        enter = FunctionExecutor(lambda turns: (turns, turns), f"enter{n}")
        body = FunctionExecutor(lambda state: (state[0], state[1] - 1), f"body{n}")
        leave = FunctionExecutor(lambda state: state[0], f"leave{n}")
        graph.add_chain([previous, enter, body])
        graph.add_switch_case_edge_group(body, [Case(lambda s: s[1] >= 0, body), Default(leave)])
        previous = leave
    return graph.build()


loops = looping("loops", 3, max_iterations=5)


def test_each_loop_may_go_round_max_iterations_times_however_long_the_graph():
    assert outputs(loops.submit(5)) == [5]


def test_one_round_more_fails_the_run():
    with pytest.raises(TooManyIterations, match="'body0' -> 'body0' more than 5 times"):
        loops.submit(6).result(30)


def talker(name):
    async def talk(_: Any, ctx: WorkflowContext[str, str]) -> str:
        await ctx.yield_output(f"{name} yields")
        return f"{name} returns"

    return FunctionExecutor(talk, name)


x, y, z = talker("x"), talker("y"), talker("z")
everyone = builder("everyone", x).add_chain([x, y, z]).build()
chosen = (
    builder("chosen", x, output_from=[z], intermediate_output_from=[x]).add_chain([x, y, z]).build()
)


def test_by_default_every_yield_and_what_the_last_executor_returns_are_outputs():
    assert outputs(everyone.submit(0)) == ["x yields", "y yields", "z yields", "z returns"]


def test_output_from_hides_the_others():
    result = chosen.submit(0).result(30)
    assert result.get_outputs() == ["z yields", "z returns"]
    assert result.get_intermediate_outputs() == ["x yields", "x returns"]
