"""An ordinary task's result is stored once Redis takes writes again."""

from contextlib import contextmanager

import pytest
import redis
from celery import chord
from celery.exceptions import TimeLimitExceeded

import flowq
from tests.conftest import short_folder
from tests.support import probe
from tests.support.fleet import RedisServer, eventually
from tests.worker.faults.flows import POOLS, begun, fleet_in, held_task


@flowq.app.task(name="count")
def count(results):
    return len(results)


@pytest.fixture(scope="module", params=POOLS)
def fleet(request):
    with short_folder() as folder:
        (folder / "data").mkdir()
        server = RedisServer(folder / "data", "--busy-reply-threshold", "10")
        with fleet_in(folder, __name__, server=server, lease_seconds=600) as started:
            started.start_worker(*POOLS[request.param])
            yield started


@contextmanager
def setting(server, name, value, normal):
    server.client.config_set(name, value)
    try:
        yield
    finally:
        server.client.config_set(name, normal)


def without_replicas(server):
    return setting(server, "min-replicas-to-write", 1, 0)


def full(server):
    return setting(server, "maxmemory", 1, 0)


@contextmanager
def unable_to_save(server):
    (server.folder / "dump.rdb").mkdir()
    with setting(server, "save", "3600 1", ""):
        server.client.bgsave()
        eventually(lambda: server.client.info()["rdb_last_bgsave_status"] == "err")
        yield
    (server.folder / "dump.rdb").rmdir()


def refuses_writes(server):
    try:
        server.client.set("anything", 1)
    except redis.ResponseError:
        return True


@contextmanager
def busy(server):
    with redis.Redis(port=server.port, host="127.0.0.1", retry=None) as other:
        connection = other.connection_pool.get_connection()
        connection.send_command("EVAL", "while true do end", 0)
        try:
            eventually(lambda: refuses_writes(server))
            yield
        finally:
            server.client.script_kill()
            connection.disconnect()
            eventually(lambda: not refuses_writes(server))


TROUBLES = {"NOREPLICAS": without_replicas, "MISCONF": unable_to_save, "BUSY": busy, "OOM": full}


@contextmanager
def until_refused(fleet, code):
    """Redis refuses writes from the start of the block until the worker has been refused one."""
    worker = fleet.workers[0]
    with TROUBLES[code](fleet.redis):
        yield
        worker.wait_for_log(f"Waiting for Redis ({code})")


@pytest.mark.parametrize("code", ["NOREPLICAS", "MISCONF", "BUSY"])
def test_a_result_is_stored_and_its_chord_fires(fleet, code):
    result = chord([held_task.s(code), held_task.s(code)], count.s()).delay()
    begun(code, 2)
    with until_refused(fleet, code):
        probe.open_gate(code)
    assert (result.get(30), len(probe.marks(code))) == (2, 2)


def test_a_failure_that_the_worker_decides_is_stored(fleet):
    result = held_task.apply_async(["endless"], time_limit=1.5)
    begun("endless")
    with until_refused(fleet, "OOM"):
        pass
    with pytest.raises(TimeLimitExceeded):
        result.get(30)
