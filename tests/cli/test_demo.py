"""`flowq demo`, away from the checkout and whatever the user's settings."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.ports import free_port


def start_demo(folder):
    closed = f"127.0.0.1:{free_port()}"
    settings = {
        "TMPDIR": str(folder),
        "FLOWQ_REDIS_URL": f"redis://{closed}",
        "FLOWQ_IMPORTS": "missing",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{closed}",
        "OTEL_TRACES_SAMPLER": "always_off",
    }
    return subprocess.Popen(
        [sys.executable, "-m", "flowq", "demo"],
        cwd=folder,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def assert_nothing_is_left(folder, printed):
    pids = re.findall(r"pid (\d+)", printed)
    assert len(pids) == 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
    assert list(folder.iterdir()) == []


def test_the_demo_prints_the_output_and_a_trace_that_spans_two_processes(folder):
    with start_demo(folder) as demo:
        printed = demo.stdout.read()
    assert demo.returncode == 0, printed
    assert "Output: ['Qux']" in printed
    assert printed.endswith("Redis and the workers have stopped.\n")
    steps = re.findall(r"[├└] executor.process (\w+) +(worker \d) +[\d.]+ ms *(.*)", printed)
    process, links = ({step[0]: step[i] for step in steps} for i in (1, 2))
    assert links == {"Foo": "", "Bar": "s1", "Baz": "s1", "Qux": "s2 s3"}
    assert process["Bar"] != process["Baz"]
    assert_nothing_is_left(folder, printed)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(folder, number):
    with start_demo(folder) as demo:
        printed = "".join(demo.stdout.readline() for _ in range(3))
        demo.send_signal(number)
        printed += demo.stdout.read()
    assert demo.returncode == 130, printed
    assert "Traceback" not in printed
    assert_nothing_is_left(folder, printed)
