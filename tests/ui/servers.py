"""The UI's servers, as processes that have none of the workflows' code."""

import re
import subprocess
import sys
from contextlib import contextmanager

import httpx2

from tests.support.fleet import eventually
from tests.support.ports import free_port
from tests.support.programs import serving


@contextmanager
def mounted(fleet, app="tests.ui.host:app", path="/ops/flowq"):
    """Yields the address of the UI inside that application."""
    port = free_port()
    url = f"http://127.0.0.1:{port}{path}"
    command = [sys.executable, "-m", "uvicorn", app, f"--port={port}", "--log-level=warning"]
    with serving([*command, "--app-dir", fleet.folder], f"{url}/static/icon.svg", fleet.env):
        yield url


@contextmanager
def command(fleet, *arguments, **env):
    """Yields the process, the link that it printed, and a function that gives all its output."""
    log = fleet.folder / f"ui-{free_port()}.log"
    with log.open("w") as out:
        line = [sys.executable, "-m", "flowq", *arguments, "--port", "0"]
        process = subprocess.Popen(line, env=fleet.env | env, stdout=out, stderr=out, cwd="/")
    try:
        found = eventually(lambda: re.search(r"Open (\S+)\s", log.read_text()), 90, log.read_text)
        yield process, found[1], log.read_text
    finally:
        process.terminate()
        process.wait()


def client(url, **options):
    return httpx2.Client(base_url=url, timeout=30, trust_env=False, **options)


def halted(run):
    eventually(lambda: run.explain().status != "running")
    return run
