"""Maps over lists, and sub-workflows as nodes and as mappers."""

import asyncio
import random
from typing import Any

import pytest

from flowq import (
    Conflict,
    Executor,
    Failed,
    FunctionExecutor,
    Retry,
    RunCancelled,
    RunFailed,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    WorkflowRunState,
    executor,
    handler,
    response_handler,
    runs,
)
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import echo, outputs

pytestmark = pytest.mark.usefixtures("workers")


@executor
async def source(lists: list[Any], ctx: WorkflowContext[Any]) -> None:
    for each in lists:
        await ctx.send_message(each)


def mapping(name, mapper, **options):
    builder = WorkflowBuilder(name=name, start_executor=source)
    return builder.add_map_edges(source, mapper, echo("collector"), **options).build()


@executor
async def obey(item: Any, ctx: WorkflowContext[Any]) -> Any:
    """Doubles its item, unless that is an order."""
    if isinstance(item, str) and item.startswith(("wait", "break")):
        probe.mark(ctx.run_id, item)
        if item.startswith("wait"):
            await probe.gate(ctx.run_id)
        elif not probe.is_open(ctx.run_id):
            raise ValueError(item)
    elif item == "twice":
        await ctx.send_message(0)
    elif item == "nothing":
        return None
    await asyncio.sleep(random.random() / 500)
    return item * 2


plain, narrow = mapping("plain", obey), mapping("narrow", obey, concurrency=3)
tolerant, very_wide = (
    mapping("tolerant", obey, on_error="collect"),
    mapping("wide", obey, concurrency=600),
)


@pytest.mark.parametrize(
    "items", [[], [1], list(range(1500)), ["x" * 40_000, "y", b"z" * 2000]], ids=len
)
def test_results_come_in_item_order(items):
    assert outputs(plain.submit([items]), timeout=60) == [[item * 2 for item in items]]


def test_lists_reach_the_collector_in_the_order_sent_while_running_side_by_side():
    run = plain.submit([["wait 1"], [], [2], ["wait 2"]])
    eventually(lambda: len(probe.marks(run.id)) == 2)
    probe.open_gate(run.id)
    assert outputs(run) == [["wait 1wait 1"], [], [4], ["wait 2wait 2"]]


@pytest.mark.parametrize(("workflow", "window"), [(narrow, 3), (very_wide, 600)])
def test_a_map_opens_exactly_its_window(workflow, window):
    run = workflow.submit([["wait"] * (window + 50)])
    eventually(lambda: len(probe.marks(run.id)) >= window)
    assert sum(wait.executor_id == "obey" for wait in run.explain().waits) == window
    probe.open_gate(run.id)
    assert len(outputs(run)[0]) == window + 50


def test_collected_errors_stand_in_their_items_places():
    assert outputs(tolerant.submit([[1, "break", 3]])) == [
        [2, Failed("obey", "ValueError", "break", "break"), 6]
    ]


def test_resume_runs_only_the_items_that_have_no_result():
    run = narrow.submit([[*range(10), "break", *range(10)]])
    with pytest.raises(RunFailed, match="in 'obey': ValueError"):
        run.result(30)
    probe.open_gate(run.id)
    run.resume()
    evens = list(range(0, 20, 2))
    assert outputs(run) == [[*evens, "breakbreak", *evens]]
    invoked = [e for e in run.events() if e.type == "executor_invoked" and e.executor_id == "obey"]
    assert len(invoked) == 22


class Counting(Executor):
    count = 0

    @handler
    async def tick(self, item: int) -> int:
        self.count += 1
        return item


stateful = mapping("stateful", Counting("counting"))


@pytest.mark.parametrize(
    ("workflow", "sent", "complaint"),
    [
        (plain, "abc", "'source' sent str, which no target takes: 'obey' needs list"),
        (plain, {"a": 1}, "'source' sent dict"),
        (plain, ["twice"], "mapper 'obey' sent twice"),
        (plain, ["nothing"], "mapper 'obey' sent nothing"),
        (plain, [0] * 1_000_001, "1,000,001 items into a map, and the limit is 1,000,000"),
        (stateful, [1], "mapper 'counting' changed self.count"),
    ],
    ids=["text", "dict", "twice", "nothing", "too many", "attribute"],
)
def test_what_breaks_a_maps_rules_is_refused_by_name(workflow, sent, complaint):
    with pytest.raises(RunFailed, match=complaint):
        workflow.submit([sent]).result(30)


@executor
async def prepare(word: str, ctx: WorkflowContext[str]) -> str:
    probe.mark(f"prepare-{word}")
    return word


@executor
async def finish(word: str, ctx: WorkflowContext[Any, str]) -> None:
    if word.startswith("wait"):
        await probe.gate(word)
    if word.startswith("break") and not probe.is_open(word):
        raise ValueError(word)
    if word.startswith("stumble") and ctx.attempt == 1:
        raise ConnectionError
    for each in word.split("+"):
        await ctx.yield_output(each.upper())


child = WorkflowBuilder(name="child", start_executor=prepare).add_edge(prepare, finish).build()
node = WorkflowExecutor(child, "node", retry=Retry(2, backoff=0))
parent = (
    WorkflowBuilder(name="parent", start_executor=source)
    .add_edge(source, node)
    .add_fan_in_edges([node], echo("batch"))
    .build()
)
grandparent = WorkflowBuilder(
    name="grandparent", start_executor=WorkflowExecutor(parent, "inner")
).build()


def children_of(run):
    return [
        each
        for each in runs("child", limit=1000, children=True)
        if each.id.startswith(f"{run.id}/")
    ]


def test_each_message_gets_a_child_run_whose_outputs_are_one_batch():
    assert outputs(parent.submit(["a+b", "c"])) == [["A", "B"], ["C"]]
    assert outputs(grandparent.submit(["a+b", "c"])) == [["A", "B"], ["C"]]


def test_a_parent_holds_no_worker_while_its_child_runs(workers):
    run = parent.submit(["wait idle"])
    eventually(lambda: "'finish' has run" in str(run.explain()))
    eventually(lambda: sum(worker.holds for worker in workers.survey().workers) == 1)
    probe.open_gate("wait idle")
    assert outputs(run) == [["WAIT IDLE"]]


def test_a_failure_comes_up_and_resume_goes_down_without_repeating_committed_steps():
    run = grandparent.submit(["break deep"])
    with pytest.raises(
        RunFailed, match=r"in 'inner': ValueError: In 'node' .* In 'finish' .* break deep"
    ):
        run.result(30)
    probe.open_gate("break deep")
    run.resume()
    assert outputs(run) == [["BREAK DEEP"]]
    assert len(probe.marks("prepare-break deep")) == 1


def test_a_nodes_retry_resumes_its_child():
    assert outputs(parent.submit(["stumble"])) == [["STUMBLE"]]
    assert len(probe.marks("prepare-stumble")) == 1


def test_cancellation_goes_down():
    run = grandparent.submit(["wait cancel"])
    eventually(lambda: "'finish' has run" in str(run.explain()))
    run.cancel()
    [grandchild] = children_of(run)
    for each in (run, grandchild):
        with pytest.raises(RunCancelled):
            each.result(30)
    probe.open_gate("wait cancel")
    run.resume()
    assert outputs(run) == [["WAIT CANCEL"]]


per_item = mapping("per item", WorkflowExecutor(child, "mapper"), on_error="collect")


def test_a_sub_workflow_can_be_a_mapper():
    [[first, failed, twice, last]] = outputs(per_item.submit([["a", "break item", "x+y", "c"]]))
    assert (first, last) == ("A", "C")
    assert (failed.executor_id, failed.error_type, failed.input) == (
        "mapper",
        "ValueError",
        "break item",
    )
    assert "sent twice" in twice.message


class Review(Executor):
    @handler
    async def ask(self, page: str, ctx: WorkflowContext[Any]) -> None:
        await ctx.request_info(page, bool, "approval")

    @response_handler
    async def decide(self, page: str, approved: bool) -> str:
        return f"{page} {approved}"


review = WorkflowBuilder(start_executor=Review("review")).build()
reviewed = mapping("reviewed", WorkflowExecutor(review, "each"), concurrency=2)


def test_childrens_requests_pause_the_parent_and_are_answered_there():
    run = reviewed.submit([["p1", "p2", "p3"]])
    asked = []
    while requests := run.result(30).get_request_info_events():
        assert run.status() == WorkflowRunState.IDLE_WITH_PENDING_REQUESTS
        assert len({request.request_id for request in requests}) == len(requests) <= 2
        asked.append(requests[-1].data)
        run.respond(requests[-1].request_id, requests[-1].data != "p2")
    assert sorted(asked) == ["p1", "p2", "p3"]
    assert outputs(run) == [["p1 True", "p2 False", "p3 True"]]


def test_a_parent_cancelled_while_paused_resumes_to_the_same_request():
    run = reviewed.submit([["p1"]])
    [request] = run.result(30).get_request_info_events()
    run.cancel()
    run.resume()
    run.respond(request.request_id, True)
    assert outputs(run) == [["p1 True"]]


def test_a_child_deleted_under_a_cancelled_parent_asks_afresh():
    run = reviewed.submit([["p1"]])
    run.result(30)
    run.cancel()
    [asking] = [
        each for each in runs("review", limit=1000, children=True) if each.id.startswith(run.id)
    ]
    asking.delete()
    run.resume()
    [request] = run.result(30).get_request_info_events()
    run.respond(request.request_id, True)
    assert run.result(30).get_final_state() == WorkflowRunState.IDLE


def test_a_child_whose_failure_was_collected_cannot_be_resumed():
    run = per_item.submit([["break for good"]])
    run.result(30)
    with pytest.raises(Conflict, match="its parent has gone on without it"):
        children_of(run)[0].resume()


def racing_request_and_failure():
    start, fail = echo("start"), FunctionExecutor(lambda page: 1 / 0, "fail")
    builder = WorkflowBuilder(name="racing", start_executor=start)
    return builder.add_fan_out_edges(start, [WorkflowExecutor(review, "ask"), fail]).build()


racing = mapping(
    "races", WorkflowExecutor(racing_request_and_failure(), "race"), on_error="collect"
)


def test_requests_from_under_a_collected_failure_do_not_pause_the_parent():
    started = [racing.submit([["page"] * 5]) for _ in range(30)]
    assert {run.result(30).get_final_state() for run in started} == {WorkflowRunState.IDLE}


many = mapping("many", WorkflowExecutor(review, "each"), concurrency=700)


def test_cancelling_reaches_more_children_than_one_call_may_stop():
    run = many.submit([["page"] * 700])
    run.result(60)
    run.cancel()

    def phases():
        return [
            each.phase
            for each in runs("review", limit=2000, children=True)
            if each.id.startswith(run.id)
        ]

    eventually(lambda: phases() == ["cancelled"] * 700)
