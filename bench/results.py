"""The results file: each case's latest outcome, with where and when it was measured."""

import json
import os
import platform
import re
import subprocess
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, TypedDict

FULL = Path(__file__).with_name("results.json")
TRIAL = Path(__file__).with_name("results-trial.json")

Status = Literal["ok", "skipped", "failed"]


class Outcome(TypedDict):
    status: Status
    why: str
    seconds: float
    quick: bool
    figures: list[dict[str, Any]]
    """Each holds the fields of a `Figure`."""


class KeptOutcome(Outcome):
    date: str
    machine: str


Outcomes = dict[str, KeptOutcome]


def read(path: Path) -> Outcomes:
    return json.loads(path.read_text()) if path.exists() else {}


def update(path: Path, name: str, outcome: Outcome) -> None:
    outcomes = read(path)
    outcomes[name] = {**outcome, "date": str(date.today()), "machine": _machine()}
    path.write_text(json.dumps(outcomes, indent=1) + "\n")


@cache
def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    redis = re.search(r"v=(\S+)", subprocess.getoutput("redis-server --version"))
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"Redis {redis[1] if redis else 'missing'}, Celery {version('celery')}"
    )
