"""How a program that has made blocking calls ends."""

import subprocess
import sys

# The C library's exit handler holds the process open after Python has shut down.
PROGRAM = """
import asyncio, ctypes
from flowq.threads import blocking

def tick():
    asyncio.get_running_loop().call_later(0.01, tick)

async def start_ticking():
    tick()

blocking(start_ticking())
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
"""


def test_a_timer_that_is_due_while_the_process_ends_does_not_crash_it():
    ended = subprocess.run([sys.executable, "-W", "error", "-c", PROGRAM], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
