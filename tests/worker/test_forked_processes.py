"""A forked child goes on, whatever the threads that it left behind were doing."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, threading, typing, warnings
import flowq
from flowq.values.types.matching import matcher

warnings.filterwarnings("ignore", "This process .* is multi-threaded")
parent, is_inside, may_leave = os.getpid(), threading.Event(), threading.Event()

def linger():
    if os.getpid() == parent:
        is_inside.set(), may_leave.wait()
    return "made"

class Slow(typing.TypedDict):
    field: "linger() and int"

model = flowq.resource(linger)
thread = threading.Thread(target=lambda: {use})
thread.start(), is_inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(20)
    print({use}, flush=True)
    os._exit(0)
may_leave.set(), os.wait()
"""


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("model.upper()", "MADE"),
        ("[matcher(Slow)({'field': value}) for value in (1, 'one')]", "[True, False]"),
    ],
    ids=["making a resource", "compiling a type"],
)
def test_a_child_can_do_what_a_thread_was_in_the_middle_of(use, expected):
    command = [sys.executable, "-W", "error", "-c", PROGRAM.format(use=use)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.stdout, ended.stderr) == (f"{expected}\n", "")
