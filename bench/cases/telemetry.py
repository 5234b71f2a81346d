"""What telemetry costs a program that has no provider.

Two fleets differ by more than that from noise alone, and a tracing profiler inflates small calls.
So every call into telemetry code during real runs is recorded, and then replayed against the clock.
"""

import asyncio
import gc
import inspect
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FrameType

import flowq
from bench.figures import Figure
from bench.stage import Stage
from bench.timing import Laps, size
from bench.workflows import run_diamond, run_many

_TELEMETRY = ("flowq.telemetry", "opentelemetry")

Call = tuple[Callable[..., object], tuple[object, ...], dict[str, object]]


def _is_telemetry(frame: FrameType) -> bool:
    module: str = frame.f_globals.get("__name__", "")
    return module.startswith(_TELEMETRY)


@cache
def _function_of(code: CodeType) -> Callable[..., object]:
    return next(each for each in gc.get_referrers(code) if inspect.isfunction(each))


def _record_calls(runs: int) -> list[Call]:
    """The outermost calls into telemetry, on every thread of the client and the worker."""
    calls: list[tuple[CodeType, dict[str, object]]] = []
    depths: Counter[int] = Counter()
    recording = threading.Event()

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event in ("call", "return") and _is_telemetry(frame):
            thread = threading.get_ident()
            if event == "call" and not depths[thread] and recording.is_set():
                calls.append((frame.f_code, dict(frame.f_locals)))
            depths[thread] += 1 if event == "call" else -1

    threading.setprofile(watch)
    with flowq.local():
        asyncio.run(run_diamond(0))
        sys.setprofile(watch)
        recording.set()
        asyncio.run(run_many(run_diamond, range(runs)))
        recording.clear()
        sys.setprofile(None)
    threading.setprofile(None)
    assert calls, "No call into telemetry was seen."
    return [_replayable(*call) for call in calls]


def _replayable(code: CodeType, values: dict[str, object]) -> Call:
    function = _function_of(code)
    signature = inspect.signature(function, follow_wrapped=False)
    bound = inspect.BoundArguments(signature, {name: values[name] for name in signature.parameters})
    return function, bound.args, bound.kwargs


def without_a_provider(stage: Stage) -> Iterator[Figure]:
    runs = size(2000, 50)
    with flowq.local():
        asyncio.run(run_many(run_diamond, range(50)))
        began = time.process_time()
        asyncio.run(run_many(run_diamond, range(runs)))
        whole = (time.process_time() - began) / runs

    recorded = 20
    calls, laps = _record_calls(recorded), Laps(0.3)
    for _ in laps:
        for function, args, kwargs in calls:
            function(*args, **kwargs)
    telemetry = laps.median / recorded

    basis = {f"{len(calls) / recorded:.0f} calls": telemetry * 1e6, "the diamond": whole * 1e6}
    what = "telemetry's share of CPU time, with no provider"
    yield Figure(what, 100 * telemetry / whole, "%", basis, "µs", floor=3)
