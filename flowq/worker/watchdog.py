"""Ends a process in which a call into C keeps the interpreter's lock past a handler's timeout.

No Python runs there, so neither the supervisor nor the heartbeat does. faulthandler's timer needs
no lock: it prints every thread's stack and exits, unless it is put off first.
"""

import asyncio
import faulthandler
import math
import threading
import time

from flowq.engine.runtime import Runtime

_LOOK_SECONDS = 0.5
_SHORTEST_GRACE_SECONDS = 5
_STDERR = 2


class Watchdog:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # A process that is frozen for less than a lease has lost nothing yet.
        self._grace = max(runtime.settings.lease_seconds, _SHORTEST_GRACE_SECONDS)
        self._deadline = math.inf
        self._lock = threading.Lock()

    def expect(self, deadline: float) -> None:
        with self._lock:
            if deadline < self._deadline:
                self._set(deadline)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                with self._lock:
                    attempts = list(self._runtime.handling.values())
                    deadlines = [each.deadline for each in attempts if not each.ticket.settled]
                    self._set(min(filter(None, deadlines), default=math.inf))
        finally:
            self._set(math.inf)

    def _set(self, deadline: float) -> None:
        if deadline < math.inf:
            seconds = max(deadline - time.monotonic(), 0) + self._grace
            faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
        elif self._deadline < math.inf:
            faulthandler.cancel_dump_traceback_later()
        self._deadline = deadline
