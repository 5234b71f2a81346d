"""The agent examples in workers/, run as a user would."""

import re
import subprocess
import sys

import pytest

from tests.agents.calls import WEATHER_CALL, model_env, tree
from tests.agents.model_server import Reply
from tests.support.fleet import ROOT, eventually
from tests.support.ports import free_port
from tests.support.programs import fetch

EXAMPLES = ["weather", "review", "traced_chat"]


def python(*arguments, env):
    command = [sys.executable, "-W", "error", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", EXAMPLES)
def test_with_no_model_a_script_says_what_to_set(fleet, name):
    done = python(f"workers/{name}.py", env=fleet.env)
    assert done.returncode == 1
    assert set(re.findall(r"OPENAI_\w+", done.stderr)) == set(model_env(""))
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("missing", ["the model", "the extra"])
def test_a_worker_can_import_the_examples_without(fleet, server, missing):
    lacks_extra = missing == "the extra"
    hide = "sys.modules.update(openai=None, pydantic=None)" if lacks_extra else "pass"
    imports = ", ".join(f"workers.{name}" for name in EXAMPLES)
    code = f"import sys; {hide}; import {imports}; print(sys.modules.get('openai'))"
    done = python("-c", code, env=fleet.env | (model_env(server.url) if lacks_extra else {}))
    assert (done.stdout, done.stderr) == ("None\n", "")


def test_without_the_extra_the_import_says_how_to_install_it(fleet):
    done = python(
        "-c", "import sys; sys.modules['openai'] = None; import flowq.agents", env=fleet.env
    )
    assert 'pip install ".[agents]"' in done.stderr


def test_the_weather_and_review_scripts_run_on_a_worker(fleet, server):
    env = fleet.env | model_env(server.url) | {"FLOWQ_IMPORTS": "workers"}
    fleet.start_worker(env=env)

    server.script(Reply(calls=[WEATHER_CALL]), Reply("Take a raincoat."))
    done = python("workers/weather.py", env=env)
    assert done.stdout == "Take a raincoat.\nUsage(input_tokens=22, output_tokens=14)\n", (
        done.stderr
    )
    assert "raining in Suzhou" in server.requests[-1]["messages"][-1]["content"]

    reject = Reply('{"feedback": "Shorter.", "approved": false}')
    approve = Reply('{"feedback": "Good.", "approved": true}')
    server.script(Reply("Stay very dry."), reject, Reply("Stay dry."), approve)
    assert python("workers/review.py", env=env).stdout == "Stay dry.\n"
    assert [(m["role"], m["content"]) for m in server.requests[-2]["messages"][2:]] == [
        ("assistant", "Stay very dry."),
        ("user", f"reviewer: {reject.text}"),
    ]

    server.script(Reply("One."), reject, Reply("Two."), reject, Reply("Three."), reject)
    assert python("workers/review.py", env=env).stdout == "Three.\n"


def test_the_traced_script_nests_its_calls_and_serves_metrics(fleet, server, collector):
    server.script(Reply("It depends."))
    port = free_port()
    env = fleet.env | model_env(server.url) | collector.env()
    env["OTEL_EXPORTER_PROMETHEUS_PORT"] = str(port)
    command = [sys.executable, "workers/traced_chat.py"]
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.DEVNULL) as script:
        try:
            root = collector.wait(lambda: next((s for s in collector.spans if not s.parent), None))
            spans = collector.trace(root.trace_id, lambda spans: len(spans) == 4)
            metrics = eventually(lambda: fetch(f"http://127.0.0.1:{port}/metrics"))
        finally:
            script.kill()
    assert [span.name for span in spans] == ["Agent-Server", "Foo", "Bar", "chat tiny"]
    assert tree(spans) == [("chat tiny", "Bar")]
    assert {span.scope for span in spans} == {"AIApp"}
    assert "gen_ai_client_operation_time_to_first_chunk_seconds_bucket" in metrics
