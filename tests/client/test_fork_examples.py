"""Forks, by example: what runs again, what is inherited, and what is refused."""

import os

import pytest

import flowq
from flowq import (
    Conflict,
    InvalidInput,
    NotFound,
    WorkflowBuilder,
    WorkflowContext,
    executor,
)
from flowq.views.documents import run_document
from tests.support import operated, probe
from tests.support.operated import Verdict
from tests.support.shapes import echo, outputs, ran
from tests.views.test_history import chain, halted, parent, relay


@executor
async def begin(n: int, ctx: WorkflowContext[int]) -> None:
    ctx.set_state("begun", n)
    await ctx.send_message(n)


@executor
async def double(n: int, ctx: WorkflowContext[int]) -> None:
    probe.mark("keys", ctx.idempotency_key)
    await ctx.send_message(2 * n)


@executor
async def add(numbers: list[int], ctx: WorkflowContext) -> str:
    return f"{numbers} from {ctx.get_state('begun')}"


same = echo("same")
diamond = (
    WorkflowBuilder(name="diamond", start_executor=begin)
    .add_fan_out_edges(begin, [double, same])
    .add_fan_in_edges([double, same], add)
    .build()
)


async def give_back(card: str) -> None: ...


undone = chain("undone", echo("look"), echo("reserve", undo=give_back), operated.charge)
changing = chain("changing", echo("one"), echo("two"))


def refused(error, words, run, step, **options):
    with pytest.raises(error, match=words):
        run.fork(step, run_id="refused", **options)
    with pytest.raises(NotFound):
        flowq.Run("refused").status()


def test_a_fork_runs_the_step_and_its_descendants_and_inherits_the_rest(workers):
    run = halted(diamond, 5, tags={"order": "17"}, priority=2, tenant="acme")
    events = len(list(run.events()))
    fork = run.fork("double", message=50)
    assert (outputs(fork), ran(fork)) == (["[100, 5] from 5"], ["double", "add"])
    assert len(set(probe.marks("keys")[-2:])) == 2
    inherited = [step.executor_id for step in fork.steps() if step.status == "inherited"]
    assert inherited == ["begin", "same"]
    assert (outputs(run), len(list(run.events()))) == (["[10, 5] from 5"], events)

    [listed] = map(run_document, flowq.runs(tags={"forked_from": run.id}))
    assert listed["forked_from"] == {"run": run.id, "step": run.step("double").id}
    assert (listed["tags"]["order"], listed["priority"], listed["tenant"]) == ("17", 2, "acme")


def test_a_forks_input_is_what_its_first_step_got(workers):
    run = halted(diamond, 5)
    assert run.fork("add").input == run.fork("begin").input == 5
    edited = run.fork("begin", message=6)
    assert (outputs(edited), edited.input, edited.fork("add").input) == (["[12, 6] from 6"], 6, 6)


def test_one_item_of_a_map_is_forked_alone(workers):
    run = halted(operated.squares, 4)
    [item] = [step for step in run.steps() if step.role == "item" and step.input == 3]
    fork = run.fork(item.id, message=10)
    assert (outputs(fork), ran(fork)) == ([105], ["square", "total"])


def test_a_fork_inherits_a_child_run_and_an_answer(workers):
    fork = halted(parent, "x").fork("after", message="y")
    assert (outputs(fork), ran(fork)) == (["y"], ["after"])

    run = halted(operated.approval, "tea")
    run.respond("boss", Verdict(True))
    assert outputs(run) == outputs(run.fork("ship")) == [["tea: True", "tea"]]
    assert outputs(run.fork("approver", message=Verdict(False))) == [["tea: False", "tea"]]


def test_a_live_run_forks_only_where_no_other_step_is_open(workers):
    run = halted(operated.approval, "tea")
    refused(Conflict, "the run is live.*Cancel the run first", run, "stock")
    assert run.fork("prepare").result(30).get_request_info_events()

    run.cancel()
    fork = run.fork("stock", message="milk")
    fork.result(30)
    fork.respond("boss", Verdict(True))
    assert outputs(fork) == [["tea: True", "milk"]]


def test_a_fork_that_would_inherit_an_undone_step_names_the_step_to_fork_from(workers):
    run = halted(undone, "stolen")
    refused(Conflict, r"undone. Fork from step \d+ \('reserve'\) instead", run, "charge")
    probe.open_gate("stolen")
    assert ran(run.fork("reserve")) == ["reserve", "charge"]


def test_a_fork_is_refused_without_the_history_that_it_needs(workers):
    refused(Conflict, "record=False", halted(relay, 1, record=False), "relay1")
    large = halted(relay, os.urandom(100_000))
    refused(Conflict, "not kept its input.*record=True", large, "relay1")
    assert outputs(large.fork("relay1", message="small")) == ["small"]


def test_a_fork_is_refused_a_wrong_message_step_or_option(workers):
    run = halted(diamond, 5)
    refused(InvalidInput, "'double' takes int", run, "double", message="five")
    refused(NotFound, "has no step 'triple'", run, "triple")
    refused(NotFound, "has no step 99", run, 99)
    refused(InvalidInput, "must be a step's id", run, 1.5)
    refused(InvalidInput, "no delay=", run, "double", delay=1)


def test_a_run_with_as_many_tags_as_it_may_have_can_be_forked(workers):
    run = halted(diamond, 5, tags={str(n): "x" for n in range(20)})
    assert outputs(run.fork("add").fork("begin")) == outputs(run)


def test_a_fork_is_refused_on_code_where_the_past_no_longer_fits(fleet):
    old = fleet.start_worker()
    run = halted(changing, "text")
    old.stop()
    (fleet.folder / "changed.py").write_text(
        "from flowq import WorkflowBuilder, executor\n"
        "@executor\ndef two(n: int) -> int: return n\n"
        "flow = WorkflowBuilder(name='changing', start_executor=two).build()\n"
    )
    fleet.start_worker(cwd=fleet.folder, env={"FLOWQ_IMPORTS": "changed"})
    refused(Conflict, "no longer fits.*'one' is gone", run, "one")
    refused(Conflict, "'two' now takes int. Pass message=", run, "two")
    assert outputs(run.fork("two", message=3)) == [3]


@executor
async def spread(count: int, ctx: WorkflowContext[list[int]]) -> None:
    await ctx.send_message([*range(count)])


@executor
async def tally(n: int, ctx: WorkflowContext[int]) -> None:
    ctx.update_state("count", lambda count: count + 1, default=0)
    await ctx.send_message(n)


@executor
async def read_tally(_: list[int], ctx: WorkflowContext) -> int:
    return ctx.get_state("count")


tallied = (
    WorkflowBuilder(name="tallied", start_executor=spread)
    .add_map_edges(spread, tally, read_tally)
    .build()
)


def test_no_fork_counts_a_write_to_shared_state_twice(workers):
    run = halted(tallied, 3)
    first, _, last = sorted(
        (step for step in run.steps() if step.role == "item"), key=lambda it: it.changes["count"]
    )
    refused(Conflict, "'count', so that would count twice. Fork from step 1", run, first.id)
    assert outputs(run.fork(1)) == outputs(run.fork(last.id)) == [3]
