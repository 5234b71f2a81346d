import pytest

from tests.worker.faults.flows import POOLS, fleet_in


@pytest.fixture
def fleet(request, folder):
    """With short leases."""
    with fleet_in(folder, request.module.__name__) as started:
        yield started


@pytest.fixture(params=POOLS)
def pool(request):
    """A worker's flags for each pool."""
    return POOLS[request.param]
