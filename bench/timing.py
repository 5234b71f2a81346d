"""Sizes, laps and alternating rounds. The peers' environment imports this too."""

import os
import statistics
import time

QUICK = "FLOWQ_BENCH_QUICK"


def size(full, quick):
    """It goes by the environment, so that workers build the same graphs."""
    return quick if os.environ.get(QUICK) else full


def check(got, expected):
    if got != expected:
        raise AssertionError(f"Wrong answer: got {got!r:.200}, expected {expected!r:.200}.")


class Laps:
    """Times each pass of a loop over it, and ends the loop once `seconds` have gone by."""

    def __init__(self, seconds):
        self.times = []
        self._seconds = size(seconds, seconds / 10)

    def __iter__(self):
        end = time.perf_counter() + self._seconds
        while (began := time.perf_counter()) < end or not self.times:
            yield len(self.times)
            self.times.append(time.perf_counter() - began)

    @property
    def median(self):
        return statistics.median(self.times)


def alternate(sides, measure, rounds=5, *, narrow=None):
    """Each side's `measure(side)` in each round, with the order reversed from round to round.

    `narrow(samples)` names the sides that go on to the next round.
    """
    samples = {side: [] for side in sides}
    order = list(samples)
    for _ in range(size(rounds, 1)):
        for side in order:
            samples[side].append(measure(side))
        staying = narrow(samples) if narrow else samples
        order = [side for side in reversed(order) if side in staying]
    return samples


def medians(samples):
    return {side: statistics.median(values) for side, values in samples.items()}
