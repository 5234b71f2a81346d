"""Running the servers that `.ci/tools` installs."""

import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    path = os.pathsep.join([str(ROOT / ".tools/observability/bin"), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    assert found, f"{name} is not installed. Run .ci/tools."
    return found


def fetch(url, body=None, headers=None):
    """The body of a reply, or None while the server is not up or does not have it."""
    try:
        with _direct.open(urllib.request.Request(url, body, headers or {}), timeout=20) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as refusal:
        with refusal:
            assert refusal.code in (404, 503), f"{url}: {refusal.read().decode()}"
    except OSError:
        pass
    return None


def poll(condition, describe, timeout=30):
    """Return `condition()` once it is true, or fail with `describe()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


@contextmanager
def serving(command, ready_url, env=None):
    with subprocess.Popen(command, env=env) as process:
        try:
            poll(lambda: fetch(ready_url) is not None, lambda: f"{command[0]} did not start")
            yield
        finally:
            process.kill()
