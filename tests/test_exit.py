"""How a program that has made blocking calls ends."""

import subprocess
import sys

# The C library's exit handlers run once Python has shut down: one wakes the loop, and then one
# holds the process open.
PROGRAM = """
import asyncio, ctypes, os
from flowq.threads import blocking

readable, writable = os.pipe()

async def listen():
    asyncio.get_running_loop().add_reader(readable, int)

blocking(listen())
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
libc.__cxa_atexit(libc.close, ctypes.c_void_p(writable), None)
"""


def test_a_socket_that_closes_while_the_process_ends_does_not_crash_it():
    ended = subprocess.run([sys.executable, "-W", "error", "-c", PROGRAM], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")
