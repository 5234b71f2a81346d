"""What goes wrong in a soak. Each fault strikes at once, and then heals while runs go on.

The faults of the whole fleet are the exception: each has the fleet to itself until it has healed.
"""

import asyncio
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

import redis

from flowq.store import Store
from flowq.store.keys import Keys
from tests.model import ledger
from tests.model.client import insist
from tests.model.plans import SIDE_QUEUE, Node, Plan, Split, token
from tests.model.workflows import build
from tests.support.fleet import RedisServer

_KEYS = Keys("")
_PATIENCE_SECONDS = 90
# About 40 effects.
_LEDGER_BYTES_TO_LOSE = 4000
_SIDE_POOL = "asyncio 2"
POOLS = {
    "asyncio 1": ("-Q", "flowq"),
    _SIDE_POOL: ("-Q", f"flowq,{SIDE_QUEUE}"),
    "prefork": ("-Q", "flowq", "-P", "prefork", "-c", "2"),
}
# How often each fault comes up, against the others.
_OF_WORKERS = {"kill": 2, "stop": 2, "drain": 1, "interrupt": 1}
_OF_REDIS = {"restart_redis": 4, "flush_scripts": 1}
_OF_THE_NETWORK = {"cut": 1, "drop_reply": 2, "blackhole": 1, "outage": 1}
_OF_THE_FLEET = {"failover": 3, "fill_noeviction": 1, "fill_volatile_lru": 1, "orphan_queue": 1}

# It needs every bucket of the limits that the random workflows share, and only the usual queue.
_CANARY = [Node("0", True, copies=(40,)), Node("1", True, limits=("slots", "rate"))]
canary = build(Plan("canary", {node.id: node for node in _CANARY}, [Split("edge", "0", ["1"])]))


def schedule(rng, count):
    """(fault, target) pairs. They are dealt from a deck, so a long soak leaves none out."""
    targets = dict.fromkeys(POOLS, _OF_WORKERS) | {"redis": _OF_REDIS, "network": _OF_THE_NETWORK}
    targets["fleet"] = _OF_THE_FLEET
    deck = [
        (fault, target)
        for target, faults in targets.items()
        for fault in Counter(faults).elements()
    ]
    dealt = []
    while len(dealt) < count:
        dealt += rng.sample(deck, len(deck))
    return dealt[:count]


async def _until(condition, seconds=_PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True


class Saboteur:
    def __init__(self, fleet, proxy, driver, lease_seconds, worker_env):
        self.problems = []
        self.struck = Counter()
        self.replies_dropped = 0
        self.submissions_lost = 0
        self._fleet = fleet
        self._driver = driver
        self._proxy = proxy
        self._lease = lease_seconds
        self._env = worker_env
        self._workers = {}
        self._healing = defaultdict(list)

    async def start_workers(self):
        await asyncio.gather(*map(self._start_worker, POOLS))

    async def strike(self, fault, target, cases):
        """The cases start at the last moment, so the fault finds runs in flight."""
        self.struck[fault] += 1
        if target == "fleet":
            await self.heal()
            await getattr(self, f"_{fault}")(cases)
            return
        await self._wait_for(target)
        await self._driver.start(cases)
        if target in POOLS:
            self._check_alive(target)
            await _until(lambda: self._holds_steps(target), seconds=0.5)
        self._healing[target].append(asyncio.create_task(getattr(self, f"_{fault}")(target)))
        await asyncio.sleep(0)

    async def heal(self):
        for target in list(self._healing):
            await self._wait_for(target)
        for pool in POOLS:
            self._check_alive(pool)

    async def _wait_for(self, target):
        """Until the target's last fault has healed."""
        await asyncio.gather(*self._healing.pop(target, ()))

    def _check_alive(self, pool):
        worker = self._workers[pool]
        if worker.process.poll() is not None:
            self.problems.append(f"worker {worker.pid} died by itself:\n{worker.log()[-2000:]}")

    def _enlisted(self, pool):
        marker = f"/{self._workers[pool].pid}.".encode()
        with suppress(redis.RedisError):
            return [id for id in self._fleet.redis.client.hkeys(_KEYS("roster")) if marker in id]
        return []

    def _holds_steps(self, pool):
        with suppress(redis.RedisError):
            leases = [_KEYS("lease", id.decode()) for id in self._enlisted(pool)]
            return leases and self._fleet.redis.client.exists(*leases)

    async def _start_worker(self, pool):
        """One that starts while Redis is away may exit, so this acts as its supervisor."""
        for _ in range(5):
            worker = self._fleet.start_worker(*POOLS[pool], env=self._env, wait=False)
            self._workers[pool], process = worker, worker.process
            await _until(lambda: process.poll() is not None or self._enlisted(pool))  # noqa: B023
            if process.poll() is None:
                break
        if not await _until(lambda: self._enlisted(pool)):
            self.problems.append(f"worker {worker.pid} never served:\n{worker.log()[-2000:]}")

    def _signal_all(self, pool, number):
        with suppress(ProcessLookupError):
            os.killpg(self._workers[pool].pid, number)

    async def _kill(self, pool):
        self._workers[pool].kill()
        await self._start_worker(pool)

    async def _stop(self, pool):
        """Until the others have taken its steps. It then wakes, and tries to commit them."""
        self._signal_all(pool, signal.SIGSTOP)
        await asyncio.sleep(self._lease)
        await _until(lambda: not self._enlisted(pool), seconds=2 * self._lease)
        self._signal_all(pool, signal.SIGCONT)
        if not await _until(lambda: self._enlisted(pool)):
            self.problems.append(f"worker {self._workers[pool].pid} did not return after SIGCONT")

    async def _drain(self, pool):
        worker = self._workers[pool]
        worker.signal(signal.SIGTERM)
        if not await _until(lambda: worker.process.poll() is not None):
            self.problems.append(f"worker {worker.pid} did not exit:\n{worker.log()[-2000:]}")
        await self._kill(pool)

    async def _interrupt(self, pool):
        """A second signal, which hands the leases back."""
        self._workers[pool].signal(signal.SIGTERM)
        await asyncio.sleep(0.01)
        await self._drain(pool)

    async def _restart_redis(self, _):
        self._fleet.redis.kill()
        await asyncio.to_thread(self._fleet.redis.start)

    async def _flush_scripts(self, _):
        self._fleet.redis.client.function_flush()

    async def _cut(self, _):
        self._proxy.cut()

    async def _blackhole(self, _):
        self._proxy.blackhole()

    async def _drop_reply(self, _):
        for _ in range(5):
            dropped = self._proxy.drop_reply(lambda command: b"\xa6commit" in command[-1])
            if await _until(dropped.is_set, seconds=0.5):
                self.replies_dropped += 1

    async def _outage(self, _):
        with self._proxy.outage():
            await asyncio.sleep(1.2 * self._lease)

    async def _let_effects_happen(self):
        enough = ledger.size() + _LEDGER_BYTES_TO_LOSE
        await _until(lambda: ledger.size() > enough, seconds=self._lease)

    async def _failover(self, cases):
        """A replica stops following, the primary goes on for a while, and then it dies."""
        primary, driver = self._fleet.redis, self._driver
        folder = self._fleet.folder / f"replica{self.struck['failover']}"
        folder.mkdir()
        replica = await asyncio.to_thread(RedisServer(folder, *primary.options).start)
        try:
            replica.client.replicaof("127.0.0.1", primary.port)
            await _until(lambda: _has_caught_up(replica, 1))
            driver.launch(cases[::2])
            await self._let_effects_happen()
            rewound = [*driver.in_flight.values(), *cases[1::2]]
            offset = primary.client.info("replication")["master_repl_offset"]
            await _until(lambda: _has_caught_up(replica, offset))
            replica.client.replicaof("NO", "ONE")
            driver.launch(cases[1::2])
            await self._let_effects_happen()
            await driver.stop_clients()
            # This goes behind the clients' writes, which may still be waiting for the replica.
            await insist(Store.shared().fleet.check_scripts)
        finally:
            self._fleet.redis = replica
            primary.kill()
        self._proxy.redirect(replica.port)
        for case in rewound:
            if not replica.client.exists(_KEYS("run", case.id)):
                self.submissions_lost += 1
                case.id += "x"  # Submitting it again makes another run, with keys of its own.
        driver.launch(rewound, is_rewound=True)

    async def _fill_noeviction(self, cases):
        await self._fill("noeviction", cases)

    async def _fill_volatile_lru(self, cases):
        await self._fill("volatile-lru", cases)

    async def _fill(self, policy, cases):
        """Redis is past its limit for longer than a lease, and then just below it."""
        client = self._fleet.redis.client
        self._driver.launch(cases[::2])
        await self._let_effects_happen()
        client.config_set("maxmemory-policy", policy)
        self._driver.launch(cases[1::2])
        for fullness, leases in ((1.2, 1.2), (0.95, 0.4)):
            client.config_set("maxmemory", int(client.info("memory")["used_memory"] / fullness))
            await asyncio.sleep(leases * self._lease)
        client.config_set("maxmemory", 0)

    async def _orphan_queue(self, cases):
        """The steps of a queue that has lost its only worker must keep no limit from the others."""
        self._driver.launch(cases)
        await self._let_effects_happen()
        self._workers[_SIDE_POOL].kill()
        await _until(lambda: not self._enlisted(_SIDE_POOL))
        try:
            await (await insist(canary.start, token(self.struck.total()))).result(_PATIENCE_SECONDS)
        except TimeoutError as error:
            self.problems.append(f"a queue with no worker holds up the others: {error}")
        await self._start_worker(_SIDE_POOL)


def _has_caught_up(replica, offset):
    """It must also have its own append-only file, as it may be killed and restarted next."""
    with suppress(redis.RedisError):
        info = replica.client.info()
        is_writing = info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]
        is_following = info["master_link_status"] == "up" and info["slave_repl_offset"] >= offset
        return is_following and not is_writing
