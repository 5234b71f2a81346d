"""Runs the real flowq 0.1.0 beside this one.

Its source is kept as an archive, so the tests need no git history. That was made with
`git archive 5e059b2 flowq | xz -9`.
"""

import json
import subprocess
import sys
import tarfile

from tests.stored_runs.dump import FOLDER
from tests.support.fleet import ROOT, eventually


class OldRelease:
    def __init__(self, fleet):
        self._fleet = fleet
        self._folder = fleet.folder / "old"
        with tarfile.open(FOLDER / "release-0.1.0.tar.xz") as archive:
            archive.extractall(self._folder, filter="data")
        self._env = {"PYTHONPATH": f"{self._folder}:{ROOT}"}

    def start_worker(self, *flags):
        worker = self._fleet.start_worker(*flags, env=self._env, cwd=self._folder, wait=False)

        def is_serving():
            assert worker.process.poll() is None, worker.log()
            return self._fleet.redis.client.keys(f"flowq:1:serves:*/{worker.pid}.*")

        eventually(is_serving, 60, worker.log)
        return worker

    def start_client(self, function, *arguments):
        """Calls a function of `old_clients.py` in a process of its own."""
        command = [sys.executable, "-m", "tests.stored_runs.old_clients", function, *arguments]
        env = self._fleet.env | self._env
        return subprocess.Popen(command, cwd=self._folder, env=env, stdout=subprocess.PIPE)

    def call(self, function, *arguments):
        return answer_of(self.start_client(function, *arguments))


def answer_of(client):
    with client:
        try:
            printed, _ = client.communicate(timeout=120)
        finally:
            client.kill()
    assert client.returncode == 0
    return json.loads(printed)


def leftovers(client):
    """The keys of format 1, and those that only the migration uses."""
    stems = ("1:", "1-2:", "gather:", "2:queue:", "2:old_", "2:family:", "2:conv", "2:migration")
    return [key for stem in stems for key in client.keys(f"flowq:{stem}*")]
