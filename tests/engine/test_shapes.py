"""A rolling deploy that changes a graph and leaves its version alone."""

import os

import pytest

from flowq import FunctionExecutor, WorkflowBuilder
from flowq.graph.shape import shape_of
from flowq.store import Store
from flowq.threads import blocking
from flowq.views.definition import newest_served
from tests.support import probe
from tests.support.shapes import outputs, waits_for

NEW = {"FLOWQ_TEST_CODE": "new"}


def visit(name):
    async def add_name(path: list[str]) -> list[str]:
        await probe.gate(name)
        return [*path, name]

    return FunctionExecutor(add_name, name)


def payments(code):
    steps = [*map(visit, ["take", "fraud check", "ship"] if code == "new" else ["take", "ship"])]
    return WorkflowBuilder(name="payments", start_executor=steps[0]).add_chain(steps).build()


# Only workers hold one for good, since a client that held both could submit neither.
served = "FLOWQ_IMPORTS" in os.environ and payments(os.environ.get("FLOWQ_TEST_CODE"))
CHECKED, UNCHECKED = [["take", "fraud check", "ship"]], [["take", "ship"]]


def submit(code, count=1):
    workflow = payments(code)
    return [workflow.submit([]) for _ in range(count)]


def ask(question):
    async def with_store():
        return await question(Store.shared())

    return blocking(with_store())


@pytest.fixture(autouse=True)
def open_gates(fleet):
    for name in ("take", "ship"):
        probe.open_gate(name)


def test_in_a_rolling_deploy_no_run_of_the_new_code_skips_a_new_step(fleet):
    old_shape, new_shape = shape_of(payments("old")), shape_of(payments("new"))
    old = fleet.start_worker()
    [early] = submit("new")
    advice = waits_for(early, "no_worker").text
    assert f"needs the shape {new_shape}" in advice
    assert f"the live workers have {old_shape}" in advice

    probe.open_gate("fraud check")
    fleet.start_worker(env=NEW)
    assert ask(lambda store: newest_served(store, "payments")).id == new_shape
    assert [outputs(run) for run in [early, *submit("new", 40)]] == [CHECKED] * 41
    # An old run that has reached the new step is left to the worker that has it.
    assert all(outputs(run) in (CHECKED, UNCHECKED) for run in submit("old", 40))

    old.stop()
    assert outputs(*submit("old")) == CHECKED


def test_after_a_rollback_releasing_a_shape_lets_its_runs_go_on(fleet):
    fleet.start_worker()
    [run] = submit("new")
    assert "flowq release payments" in waits_for(run, "no_worker").text
    ask(lambda store: store.fleet.release_shape("payments", 1, shape_of(payments("new"))))
    assert outputs(run) == UNCHECKED
