"""Trace and span ids that `random.seed()` in a handler cannot make repeat."""

import os
import random

from opentelemetry.trace import TraceFlags

SAMPLED = TraceFlags(TraceFlags.SAMPLED)

_random = random.Random()
os.register_at_fork(after_in_child=_random.seed)


class PrivateIds:
    """An `IdGenerator` for the SDK, usable without importing it."""

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1

    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def is_trace_id_random(self) -> bool:
        return True
