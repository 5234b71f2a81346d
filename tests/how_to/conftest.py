import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet(folder):
    """Its workers import the page's own `workers`."""
    with Fleet(folder) as started:
        yield started
