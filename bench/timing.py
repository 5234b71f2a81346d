"""Sizes, laps and alternating rounds. The peers' environment imports this too."""

import os
import statistics
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import TypeVar

QUICK = "FLOWQ_BENCH_QUICK"

T = TypeVar("T")
Side = TypeVar("Side")


def size(full: T, quick: T) -> T:
    """It goes by the environment, so that workers build the same graphs."""
    return quick if os.environ.get(QUICK) else full


def check(got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"Wrong answer: got {got!r:.200}, expected {expected!r:.200}.")


class Laps:
    """Times each pass of a loop over it, and ends the loop once `seconds` have gone by."""

    def __init__(self, seconds: float) -> None:
        self.times: list[float] = []
        self._seconds = size(seconds, seconds / 10)

    def __iter__(self) -> Iterator[int]:
        end = time.perf_counter() + self._seconds
        while (began := time.perf_counter()) < end or not self.times:
            yield len(self.times)
            self.times.append(time.perf_counter() - began)

    @property
    def median(self) -> float:
        return statistics.median(self.times)


def alternate(
    sides: Iterable[Side],
    measure: Callable[[Side], T],
    rounds: int = 5,
    *,
    narrow: Callable[[dict[Side, list[T]]], Container[Side]] | None = None,
) -> dict[Side, list[T]]:
    """Each side's `measure(side)` in each round, with the order reversed from round to round.

    `narrow(samples)` names the sides that go on to the next round.
    """
    samples: dict[Side, list[T]] = {side: [] for side in sides}
    order = list(samples)
    for _ in range(size(rounds, 1)):
        for side in order:
            samples[side].append(measure(side))
        staying = narrow(samples) if narrow else samples
        order = [side for side in reversed(order) if side in staying]
    return samples


def medians(samples: Mapping[Side, Iterable[float]]) -> dict[Side, float]:
    return {side: statistics.median(values) for side, values in samples.items()}
