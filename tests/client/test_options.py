"""Options and ids at the edge are refused by name, briefly, before anything is stored."""

import pytest

from flowq import InvalidInput
from tests.support.shapes import alone


@alone
async def double(n: int) -> int:
    return 2 * n


REFUSED = [
    ({"delay": 10**400}, "delay"),
    ({"delay": float("nan")}, "delay"),
    ({"delay": -1}, "delay"),
    ({"delay": "5"}, "delay"),
    ({"deadline": float("inf")}, "deadline"),
    ({"deadline": 0}, "deadline"),
    ({"deadline": 5, "delay": 10}, "deadline"),
    ({"idle_timeout": 5}, "keep_open=True"),
    ({"idle_timeout": 10**400, "keep_open": True}, "idle_timeout"),
    ({"run_id": "x" * 10_000_000}, "run_id"),
    ({"run_id": ""}, "run_id"),
    ({"run_id": 17}, "run_id"),
    ({"run_id": "two\nlines"}, "run_id"),
    ({"run_id": "half \ud800 a character"}, "run_id"),
    ({"run_id": f"parent/~{'0' * 20}"}, "child run"),
    ({"priority": 2**160}, "priority"),
    ({"priority": True}, "priority"),
    ({"key": "k" * 10_000_000}, "key"),
    ({"overlap": "skip"}, "key="),
    ({"key": "k", "overlap": "drop"}, "'queue', 'skip' or 'replace'"),
    ({"tags": ["a"]}, "tags"),
    ({"tags": {"order": 17}}, "'order'"),
    ({"tags": {f"t{n}": "v" for n in range(21)}}, "21 tags"),
    ({"tags": {"tenant": "a"}, "tenant": "b"}, "tenant"),
    ({"record": "all"}, "record"),
    ({"runid": "a"}, "run_id"),
]


@pytest.mark.parametrize(("options", "named"), REFUSED, ids=range(len(REFUSED)))
def test_a_bad_option_is_refused_by_name(options, named):
    with pytest.raises((InvalidInput, TypeError)) as refusal:
        double.submit(1, **options)
    assert named in str(refusal.value)
    assert len(str(refusal.value)) < 400
