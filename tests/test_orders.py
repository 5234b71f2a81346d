"""workers/orders.py, steered as its customers and its courier would."""

import subprocess
import sys
from uuid import uuid4

import pytest

import flowq
from tests.support.fleet import ROOT
from tests.support.shapes import outputs, waits_for
from workers.orders import Order, place, workflow

DONE = ["reserve the stock", "charge the card", "book a courier to Mill Lane"]
UNDONE = ["call off the courier", "refund the card", "release the stock"]


@pytest.fixture
def order(workers):
    return Order(uuid4().hex, "Mill Lane")


def calls(run):
    return [event.data for event in run.events() if event.type == "call"]


def test_a_webhook_and_a_new_address_may_come_before_anything_is_booked(order):
    run = workflow.submit(order, delay=1)
    run.signal("delivered", "the porter")
    run.signal("address", "High Street")
    assert outputs(run) == [f"{order.id} was delivered to the porter at High Street."]
    assert calls(run) == [*DONE[:2], "book a courier to High Street"]


def test_a_new_address_after_the_booking_redirects_the_courier(order):
    run = place(order)
    waits_for(place(order), "signal")
    run.signal("address", "High Street")
    run.signal("delivered", "the porter")
    assert calls(run) == [*DONE, "redirect the courier to High Street"]


def test_an_enterprise_order_goes_first_and_cancelling_it_undoes_everything(order):
    order.tenant = "enterprise"
    run = place(order)
    waits_for(run, "signal")
    assert "It has priority 5" in str(run.explain())
    run.signal("cancel", "found it cheaper")
    with pytest.raises(flowq.RunCancelled, match="found it cheaper"):
        run.result(30)
    assert calls(run) == DONE + UNDONE


def test_an_order_past_its_deadline_leaves_no_effect(order):
    run = workflow.submit(order, deadline=1)
    with pytest.raises(flowq.DeadlineExceeded):
        run.result(30)
    made = calls(run)
    assert made == DONE[: len(made) // 2] + UNDONE[3 - len(made) // 2 :]


def test_the_script_delivers_one_order_and_undoes_one_whose_webhook_never_comes(workers):
    command = [sys.executable, ROOT / "workers" / "orders.py"]
    printed = subprocess.check_output(command, env=workers.env, text=True).splitlines()
    assert printed[0].endswith("was delivered to the porter at 2 High Street.")
    assert printed[1].split(", ")[3:] == UNDONE
