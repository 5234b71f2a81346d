"""What goes wrong in a soak. Each fault strikes at once, and then heals while runs go on."""

import asyncio
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

import redis

from flowq.store.keys import Keys

_KEYS = Keys("")
_PATIENCE_SECONDS = 90
POOLS = {"asyncio 1": (), "asyncio 2": (), "prefork": ("-P", "prefork", "-c", "2")}
# How often each fault comes up, against the others.
_OF_WORKERS = {"kill": 2, "stop": 2, "drain": 1, "interrupt": 1}
_OF_REDIS = {"restart_redis": 4, "flush_scripts": 1}
_OF_THE_NETWORK = {"cut": 1, "drop_reply": 2, "blackhole": 1, "outage": 1}


def schedule(rng, count):
    """(fault, target) pairs. They are dealt from a deck, so a long soak leaves none out."""
    targets = dict.fromkeys(POOLS, _OF_WORKERS) | {"redis": _OF_REDIS, "network": _OF_THE_NETWORK}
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
    def __init__(self, fleet, proxy, lease_seconds, worker_env):
        self.problems = []
        self.struck = Counter()
        self.replies_dropped = 0
        self._fleet = fleet
        self._proxy = proxy
        self._lease = lease_seconds
        self._env = worker_env
        self._workers = {}
        self._healing = defaultdict(list)

    async def start_workers(self):
        await asyncio.gather(*map(self._start_worker, POOLS))

    async def wait_for(self, target):
        """Until the target's last fault has healed."""
        await asyncio.gather(*self._healing.pop(target, ()))

    async def strike(self, fault, target):
        if target in POOLS:
            self._check_alive(target)
            await _until(lambda: self._holds_steps(target), seconds=0.5)
        self.struck[fault] += 1
        self._healing[target].append(asyncio.create_task(getattr(self, f"_{fault}")(target)))
        await asyncio.sleep(0)

    async def heal(self):
        for target in list(self._healing):
            await self.wait_for(target)
        for pool in POOLS:
            self._check_alive(pool)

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
