"""Providers are global to a process, so each case of set-up gets a process of its own."""

import os
import subprocess
import sys
import textwrap

from tests.support.fleet import ROOT

# opentelemetry-util-genai imports it, which draws a warning from OpenTelemetry 1.46 on.
OLD_LOGS_PACKAGE = "ignore:The opentelemetry._logs module is deprecated"
PRELUDE = """
import logging.handlers, os, sys
from opentelemetry import trace
from flowq.telemetry import metrics
from flowq.telemetry.setup import *

def span(name):
    return trace.get_tracer("script").start_as_current_span(name)

def emit(name="work"):
    with span(name):
        logging.getLogger("shop").warning("about %s", name)
        if counted := metrics.current():
            counted.retry("shop", name)
"""


def run_script(code, env=(), prelude=PRELUDE):
    """Run Python to its end, with no OTEL_* variable but those in `env`."""
    inherited = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    done = subprocess.run(
        [
            sys.executable,
            "-W",
            "error",
            "-W",
            OLD_LOGS_PACKAGE,
            "-c",
            prelude + textwrap.dedent(code),
        ],
        env=inherited | dict(env),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=25,  # Less than the SDK alone would wait for a dead collector.
    )
    assert done.returncode == 0, done.stderr
    return done
