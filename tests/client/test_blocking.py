"""What blocking calls do to the program that makes them."""

import asyncio
import subprocess
import sys
import threading
import weakref
from queue import SimpleQueue

from flowq.threads import blocking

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


def test_a_call_leaves_its_caller_no_task_to_free():
    """Python drops a Ctrl-C that comes while it frees one."""
    freed_in = SimpleQueue()

    async def work():
        weakref.finalize(asyncio.current_task(), lambda: freed_in.put(threading.current_thread()))

    for _ in range(100):
        blocking(work())
        assert freed_in.get(timeout=30) is not threading.current_thread()
