"""The demo's worker processes."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowq.errors import Unavailable
from flowq.graph.options import DEFAULT_QUEUE
from flowq.store import Store
from flowq.threads import blocking

PATIENCE_SECONDS = 60


class Worker:
    def __init__(self, queue: str, environment: dict[str, str], folder: Path) -> None:
        arguments = ["celery", "-A", "flowq", "worker", "-Q", f"{DEFAULT_QUEUE},{queue}"]
        self.command = shlex.join(arguments)
        self._queue = queue
        self._log = folder / "worker.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *arguments, "-n", f"{queue}@demo", "--without-mingle"],
                cwd=folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_serving(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not blocking(self._is_serving()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"`{self.command}` did not start:\n{self._log.read_text()}")
            time.sleep(0.02)

    async def _is_serving(self) -> bool:
        survey = await Store.shared().fleet.survey()
        return any(self._queue in worker.queues for worker in survey.workers)


@contextmanager
def running_worker(queue: str, environment: dict[str, str]) -> Iterator[Worker]:
    with tempfile.TemporaryDirectory(prefix="flowq-demo-") as folder:
        worker = Worker(queue, environment, Path(folder))
        try:
            yield worker
        finally:
            worker.process.kill()
            worker.process.wait()


def drain(workers: list[Worker]) -> None:
    """Stop them in good order, which exports their last spans."""
    for worker in workers:
        worker.process.terminate()
    for worker in workers:
        worker.process.wait(PATIENCE_SECONDS)
