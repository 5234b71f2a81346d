"""Workers include this, to leave a file that says when Celery found them ready."""

import os
import time
from pathlib import Path

from celery.signals import worker_ready


@worker_ready.connect
def announce(**_: object) -> None:
    Path(os.environ["FLOWQ_BENCH_FOLDER"], f"ready-{os.getpid()}").write_text(repr(time.time()))
