"""A run's priority, tenant, deadline and key."""

import time
from uuid import uuid4

import pytest

import flowq
from flowq import FunctionExecutor, Limit, WorkflowBuilder, WorkflowContext, WorkflowExecutor
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import alone, echo, outputs, waits_for


async def note(message: tuple[str, str], ctx: WorkflowContext) -> str:
    """Writes a name into a list. The name "holder" then waits for that list's gate."""
    listing, name = message
    probe.mark(listing, name)
    if name == "holder":
        await probe.gate(listing)
    ctx.tag("noted", name)
    return name


queued = WorkflowBuilder(name="queued", start_executor=FunctionExecutor(note)).build()
limited = alone(note, id="limited", limit=Limit("one", concurrency=1, key=lambda it: it[0]))
parent = WorkflowBuilder(start_executor=WorkflowExecutor(limited, "parent")).build()


@pytest.fixture
def listing():
    return uuid4().hex


def hold(workflow, listing, **options):
    run = workflow.submit((listing, "holder"), **options)
    eventually(lambda: probe.marks(listing))
    return run


def test_a_queue_goes_by_priority_and_then_by_tenants_turns_and_none_starves(fleet):
    runs = [queued.submit(("order", "lowest"), priority=-9)]
    runs += [queued.submit(("order", "big"), tenant="big") for _ in range(60)]
    runs += [queued.submit(("order", "small"), tenant="small") for _ in range(2)]
    runs += [queued.submit(("order", "enterprise"), priority=5)]
    fleet.start_worker("-c", "1")
    for run in runs:
        run.result(30)
    order = probe.marks("order")
    assert order[:5] == ["enterprise", "big", "small", "big", "small"]
    assert order.index("lowest") < 40


@pytest.mark.parametrize("workflow", [limited, parent], ids=["own", "inherited by a child"])
def test_a_limits_line_goes_by_priority_and_then_by_tenants_turns(workers, workflow, listing):
    runs = [hold(limited, listing)]
    for name, priority in [("big", 0), ("big", 0), ("big", 0), ("small", 0), ("urgent", 9)]:
        runs.append(workflow.submit((listing, name), tenant=name, priority=priority))
        eventually(lambda: "waits for the limit 'one'" in str(runs[-1].explain()))
    assert "It has priority 9, and belongs to the tenant 'urgent'." in str(runs[-1].explain())
    probe.open_gate(listing)
    for run in runs:
        run.result(30)
    assert probe.marks(listing) == ["holder", "urgent", "big", "small", "big", "big"]


def test_a_run_is_found_by_its_tags_its_tenant_and_what_a_step_has_tagged(workers, listing):
    run = parent.submit((listing, listing), tags={"order": listing}, tenant=listing)
    run.result(30)
    for tag in ("order", "tenant"):
        assert [each.id for each in flowq.runs(tags={tag: listing})] == [run.id]
    [child] = flowq.runs(tags={"order": listing, "noted": listing}, children=True)
    assert child.id.startswith(f"{run.id}/~")


hurried = WorkflowBuilder(
    name="hurried", start_executor=FunctionExecutor(note), deadline=0.2
).build()


@flowq.executor
def hold_on(listing: str) -> tuple[str, str]:
    probe.mark(listing, "held")
    probe.blocking_gate(listing)
    return listing, "last"


stubborn = WorkflowBuilder(start_executor=hold_on).add_edge(hold_on, FunctionExecutor(note)).build()


def test_a_deadline_fails_the_run_and_resume_goes_on_without_it(workers, listing):
    run = hurried.submit((listing, "holder"))
    with pytest.raises(flowq.DeadlineExceeded):
        run.result(30)
    probe.open_gate(listing)
    run.resume()
    assert outputs(run) == ["holder"]


@pytest.mark.parametrize("is_stopping", [True, False], ids=["stopping", "ended"])
def test_a_deadline_that_passes_while_a_run_is_stopped_fails_it_on_resume(
    workers, listing, is_stopping
):
    run = stubborn.submit(listing, deadline=2)
    eventually(lambda: probe.marks(listing))
    run.cancel()
    if not is_stopping:
        probe.open_gate(listing)
    passed = time.monotonic() + 2 + 1.5 * is_stopping  # Workers look at timers once a second.
    eventually(lambda: time.monotonic() > passed)
    probe.open_gate(listing)
    with pytest.raises(flowq.RunCancelled):
        run.result(30)

    run.resume()
    with pytest.raises(flowq.DeadlineExceeded):
        run.result(30)
    assert probe.marks(listing) == ["held"]
    run.resume()
    assert outputs(run) == ["last"]


def test_a_deadline_is_explained_and_does_not_keep_a_run_open(workers, listing):
    run = hold(hurried, listing, deadline=3 * 86400)
    assert "Its deadline passes in " in str(run.explain())
    probe.open_gate(listing)
    assert outputs(run) == ["holder"]
    assert "deadline" not in str(run.explain())


first = FunctionExecutor(note, "first")
nightly = (
    WorkflowBuilder(name="nightly", start_executor=(start := echo("start")))
    .add_edge(start, first)
    .build()
)


def test_runs_with_one_key_take_turns_whole(workers, listing):
    runs = [hold(nightly, listing, key=listing)]
    runs += [nightly.submit((listing, name), key=listing) for name in "abc"]
    assert outputs(nightly.submit((listing, "another key"), key="another")) == ["another key"]
    assert outputs(queued.submit((listing, "another flow"), key=listing)) == ["another flow"]
    assert waits_for(runs[1], "key").executor_id == "start"
    runs.pop(2).cancel()
    probe.open_gate(listing)
    assert [outputs(run) for run in runs] == [["holder"], ["a"], ["c"]]
    assert probe.marks(listing)[3:] == ["a", "c"]


def test_skip_returns_the_live_run(workers, listing):
    live = hold(nightly, listing, key=listing)
    assert nightly.submit((listing, "a"), key=listing, overlap="skip").id == live.id
    probe.open_gate(listing)
    live.result(30)
    assert outputs(nightly.submit((listing, "b"), key=listing, overlap="skip")) == ["b"]


def test_replace_cancels_the_live_run_and_those_that_wait(workers, listing):
    replaced = [hold(nightly, listing, key=listing), nightly.submit((listing, "a"), key=listing)]
    assert outputs(nightly.submit((listing, "b"), key=listing, overlap="replace")) == ["b"]
    for run in replaced:
        with pytest.raises(flowq.RunCancelled, match="replaced it"):
            run.result(30)
    assert probe.marks(listing) == ["holder", "b"]


def test_replace_with_a_delay_debounces(workers, listing):
    for name, delay in [("a", 60), ("b", 60), ("c", 0.05)]:
        run = nightly.submit((listing, name), key=listing, overlap="replace", delay=delay)
    assert outputs(run) == probe.marks(listing) == ["c"]


def test_a_repeated_id_is_recognised_before_the_overlap(workers, listing):
    options = {"run_id": listing, "key": listing, "overlap": "replace"}
    live = hold(nightly, listing, **options)
    nightly.submit((listing, "holder"), **options)
    probe.open_gate(listing)
    assert outputs(live) == probe.marks(listing) == ["holder"]


def test_a_resumed_run_and_a_fork_queue_for_the_key(workers, listing):
    stopped = nightly.submit((listing, "resumed"), key=listing, delay=0.5)
    stopped.cancel()
    done = nightly.submit((f"{listing}-before", "forked"), key=listing)
    done.result(30)
    hold(nightly, listing, key=listing)
    stopped.resume()
    fork = done.fork("first")
    waits_for(stopped, "key")
    waits_for(fork, "key")
    probe.open_gate(listing)
    assert outputs(stopped) + outputs(fork) == ["resumed", "forked"]


def test_a_deadline_runs_while_its_run_waits_for_the_key(workers, listing):
    live = hold(nightly, listing, key=listing)
    with pytest.raises(flowq.DeadlineExceeded):
        nightly.submit((listing, "a"), key=listing, deadline=0.05).result(30)
    probe.open_gate(listing)
    assert outputs(live) == probe.marks(listing) == ["holder"]


def test_a_signature_takes_the_options(workers, listing):
    options = {"key": listing, "overlap": "skip", "tenant": "acme", "priority": 3, "deadline": 600}
    signature = nightly.s((listing, "holder"), tags={"order": listing}, **options)
    run = flowq.Run(signature.delay().get(timeout=30))
    assert signature.delay().get(timeout=30) == run.id
    assert "It has priority 3, and belongs to the tenant 'acme'." in str(run.explain())
    assert [each.id for each in flowq.runs(tags={"order": listing})] == [run.id]
    probe.open_gate(listing)
    assert outputs(run) == ["holder"]


def test_celerys_priority_on_a_signature_is_the_runs(workers, listing):
    sent = nightly.s((listing, "holder")).apply_async(priority=7)
    assert "It has priority 7." in str(flowq.Run(sent.get(timeout=30)).explain())
    probe.open_gate(listing)
    with pytest.raises(flowq.InvalidInput, match="priority is 200"):
        nightly.s((listing, "a")).apply_async(priority=200)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"priority": 10}, "priority is 10, but must be a whole number from -9 to 9"),
        ({"priority": "high"}, "priority is 'high'"),
        ({"deadline": -5}, "deadline is -5, but must be a number of seconds: more than 0"),
        ({"deadline": 5, "delay": 9}, "more than the delay of 9"),
        ({"overlap": "skip"}, "Pass key= too"),
        ({"key": "k", "overlap": "drop"}, "'queue', 'skip' or 'replace'"),
        ({"tenant": ""}, "tenant is ''"),
        ({"tags": {"order": 17}}, "The tag 'order' is 17"),
    ],
)
def test_a_bad_option_is_refused_by_name_and_starts_nothing(workers, listing, options, advice):
    for start in (nightly.submit, nightly.s):
        with pytest.raises(flowq.InvalidInput, match=advice):
            start((listing, "a"), run_id=listing, **options)
    with pytest.raises(flowq.NotFound):
        flowq.Run(listing).status()
