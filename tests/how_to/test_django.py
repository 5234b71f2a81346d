"""The app of docs/how-to/django.md, on a real worker."""

import subprocess
import sys
import textwrap

import pytest

from tests.conftest import short_folder
from tests.support.fleet import Fleet
from tests.support.pages import Page

SETTINGS = {"DJANGO_SETTINGS_MODULE": "tests.how_to.django_site"}
PRELUDE = """
import django
django.setup()

import flowq, pytest
from django.db import transaction
from shop.models import Order
from shop.services import place_order
from tests.how_to import django_flows as flows
from tests.support import probe
from tests.support.fleet import eventually
from tests.support.shapes import outputs
"""


def python(fleet, *arguments):
    command, env = [sys.executable, "-W", "error", *arguments], fleet.env | SETTINGS
    done = subprocess.run(command, cwd=fleet.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def in_the_site(fleet, code):
    return python(fleet, "-c", PRELUDE + textwrap.dedent(code))


@pytest.fixture(scope="module")
def fleet():
    with short_folder() as folder, Fleet(folder, ["workers", "tests.how_to.django_flows"]) as fleet:
        Page("docs/how-to/django.md").write_files(folder)
        python(fleet, "-m", "django", "migrate", "--run-syncdb")
        fleet.start_worker(cwd=folder, env=SETTINGS)
        yield fleet


PLACE_AN_ORDER = """
    order = place_order(4)
    flowq.Run(f"order-{order.pk}").result(30)
    order.refresh_from_db()
    print(order.total, order.status)
"""


def test_def_and_async_handlers_use_the_orm(fleet):
    assert in_the_site(fleet, PLACE_AN_ORDER) == "100 confirmed\n"
    assert "Traceback" not in fleet.logs()


def test_handlers_use_the_orm_inside_local(fleet):
    assert in_the_site(fleet, f"with flowq.local():{PLACE_AN_ORDER}") == "100 confirmed\n"


def test_nothing_is_submitted_before_the_commit_or_after_a_rollback(fleet):
    code = """
        before = len(flowq.runs("orders"))
        with transaction.atomic():
            place_order(1)
            print(len(flowq.runs("orders")) - before)
            transaction.set_rollback(True)
        print(len(flowq.runs("orders")) - before)
    """
    assert in_the_site(fleet, code) == "0\n0\n"


def test_every_connection_is_closed_after_its_step_even_one_that_fails(fleet):
    code = """
        flowq.Run(f"order-{place_order(1).pk}").result(30)
        for workflow in (flows.fail_async, flows.fail_in_thread):
            with pytest.raises(flowq.RunFailed, match="DoesNotExist"):
                workflow.submit(None).result(30)
        print(set(*outputs(flows.connections.submit(None))))
    """
    assert in_the_site(fleet, code) == "{False}\n"


def test_a_step_that_ends_leaves_the_cursor_of_another_step_open(fleet):
    code = """
        Order.objects.bulk_create(Order(quantity=1) for _ in range(5))
        reader = flows.read_slowly.submit(None)
        eventually(lambda: probe.marks("row"))
        flows.connections.submit(None).result(30)
        probe.open_gate("next row")
        print(outputs(reader) == [Order.objects.count()])
    """
    assert in_the_site(fleet, code) == "True\n"
    assert "SynchronousOnlyOperation" not in fleet.logs()


def test_the_command_line_finds_workflows_that_import_models(fleet):
    assert "confirm" in python(fleet, "-m", "flowq", "draw", "orders")
