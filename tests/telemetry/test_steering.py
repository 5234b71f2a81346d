"""Signals, undos and a run's options, in the trace and in the metrics."""

import pytest

import flowq
from tests.support.shapes import waits_for
from workers.orders import Order, workflow


def test_steering_shows_in_the_trace_and_in_the_metrics(fleet, collector):
    fleet.start_worker(env=collector.env() | {"FLOWQ_IMPORTS": "workers.orders"})
    options = {"priority": 5, "tenant": "Acme & Co", "deadline": 600, "key": "17"}
    run = workflow.submit(Order("17", "Mill Lane"), **options)
    waits_for(run, "signal")
    run.signal("delivered", 404)
    collector.wait(lambda: collector.total("flowq.signals", outcome="set_aside") == 1)
    with pytest.raises(flowq.DeadlineExceeded):
        workflow.submit(Order("18", "Mill Lane"), deadline=0.01, key="17").result(30)
    run.signal("cancel", "too slow")

    def undos(spans):
        return [span.name for span in spans if span.attributes.get("flowq.role") == "undo"]

    def sessions(spans):
        return [span.attributes for span in spans if span.name == "workflow.session"]

    spans = collector.trace(run.trace_id, until=lambda it: len(undos(it)) == 3 and sessions(it))
    assert undos(spans) == [f"executor.process {id}" for id in ("book", "charge", "reserve")]
    assert "cancel" in [span.attributes.get("flowq.signal") for span in spans]
    shown = {"priority": 5, "tenant": "Acme & Co", "deadline": 600, "keyed": True, "undone": True}
    assert {name: sessions(spans)[0][f"flowq.{name}"] for name in shown} == shown

    collector.wait(lambda: collector.total("flowq.undos", outcome="completed") == 3)
    assert collector.total("flowq.signals", executor="book", outcome="taken") == 1
    collector.wait(lambda: collector.total("flowq.missed_deadlines", workflow="orders") == 1)
