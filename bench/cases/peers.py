"""flowq beside other workflow engines, one at a time, so that no server's upkeep slows another."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.contest import CHAIN, FAN, LATENCY, THROUGHPUT, Contest, Narrow
from bench.figures import Figure
from bench.stage import ROOT, Skipped, Stage
from bench.timing import size
from tests.support.fleet import eventually
from tests.support.ports import free_port

PEERS = ROOT / ".tools/peers"
SERVERS = ROOT / ".tools/peer-servers/bin"

Command = list[str | Path]

_ROW_SECONDS = 6
_NO_REPORTING = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGSMITH_TRACING": "false",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}


def agent_framework(stage: Stage) -> Iterator[Figure]:
    return _beside(stage, "Agent Framework", floor=None, throughput_goal=2)


def langgraph(stage: Stage) -> Iterator[Figure]:
    return _beside(stage, "LangGraph", _start_postgres)


def dbos(stage: Stage) -> Iterator[Figure]:
    return _beside(stage, "DBOS", _start_postgres)


def temporal(stage: Stage) -> Iterator[Figure]:
    return _beside(stage, "Temporal", _start_temporal, batch=100)


def _beside(
    stage: Stage,
    name: str,
    start_server: Callable[[Stage], str] | None = None,
    *,
    floor: float | None = 2,
    throughput_goal: float | None = None,
    batch: int = 300,
) -> Iterator[Figure]:
    if stage.alone:
        raise Skipped("--alone leaves the peers out.")
    if not (PEERS / ".installed").exists():
        raise Skipped(f"{name} is not installed. Run `make bench-peers`.")
    contest = Contest(stage)
    contest.enter_flowq()
    env = _NO_REPORTING | {"BENCH_URL": start_server(stage) if start_server else ""}
    module = f"bench.contenders.{name.lower().replace(' ', '_')}"
    contest.clients[name] = stage.converse(module, env, PEERS / "bin/python")
    contest.warm_up()
    throughput = replace(THROUGHPUT, runs=size(batch, 20), seconds=0.5)
    for row in (throughput, LATENCY, CHAIN, FAN):
        samples = contest.play(row, rounds=3, narrow=_for_seconds(_ROW_SECONDS))
        yield row.figure(samples, floor=floor, goal=throughput_goal if row is throughput else None)


def _for_seconds(seconds: float) -> Narrow:
    end = time.monotonic() + seconds
    return lambda samples: samples if time.monotonic() < end else ()


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def _start_postgres(stage: Stage) -> str:
    data, port = stage.folder / "postgres", str(free_port())
    owner: dict[str, Any] = {"cwd": "/"}
    data.mkdir()
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        owner["user"] = "nobody"
        stage.folder.chmod(0o711)
        subprocess.run(["chown", "nobody", data], check=True)
    initdb: Command = [
        SERVERS / "initdb",
        "-D",
        data,
        "-U",
        "postgres",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "-N",
    ]
    assert stage.start("initdb", initdb, **owner).wait() == 0, "initdb failed."
    command: Command = [SERVERS / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
    # Redis does not wait for the disk here, so neither does PostgreSQL.
    command += ["-c", "fsync=off", "-c", "synchronous_commit=off"]
    stage.start("postgres", command, stop=signal.SIGQUIT, **owner)
    eventually(lambda: _succeeds(SERVERS / "pg_isready", "-h", "127.0.0.1", "-p", port))
    return f"postgresql://postgres@127.0.0.1:{port}/postgres"


def _start_temporal(stage: Stage) -> str:
    port = free_port()
    cli: Command = [SERVERS / "temporal", "--disable-config-file"]
    address = f"127.0.0.1:{port}"
    command = [*cli, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    stage.start("temporal", command, _NO_REPORTING)
    describe = ["operator", "namespace", "describe", "-n", "default", "--address", address]
    eventually(lambda: _succeeds(*cli, *describe), timeout=60)
    return address
