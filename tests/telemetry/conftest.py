import pytest

from tests.support.collector import Collector
from tests.support.fleet import Fleet
from tests.telemetry.traces import FLOWS


@pytest.fixture
def collector():
    with Collector() as started:
        yield started


@pytest.fixture
def fleet(folder):
    """Its workers will serve `flows.py`."""
    with Fleet(folder, FLOWS, lease_seconds=2) as started:
        yield started
