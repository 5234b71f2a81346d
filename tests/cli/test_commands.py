"""The commands that submit, read and steer runs, on real workers."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import date

import pytest

from flowq import Run, RunFailed
from tests.support import operated, probe
from tests.support.fleet import eventually
from tests.support.operated import HOSTILE, Order, cli, cli_json
from tests.support.ports import free_port
from tests.support.shapes import outputs

FLOWQ = [sys.executable, "-m", "flowq"]
ORDER = '{"item": "thé", "count": 2, "due": "2030-01-31"}'
PRICED = {"item": "THÉ", "count": 4, "due": "2030-01-31"}


@pytest.fixture(autouse=True)
def env(workers, monkeypatch):
    """For a command in a process of its own, which has not loaded the workflows' classes."""
    monkeypatch.setenv("FLOWQ_IMPORTS", operated.__name__)
    return workers.env | {"FLOWQ_IMPORTS": operated.__name__}


def halted(workflow, message, **options):
    run = workflow.submit(message, **options)
    with suppress(RunFailed):
        run.result(30)
    return run


def refusal(*arguments, **options):
    result = cli(*arguments, **options)
    [line] = result.stderr.splitlines()
    assert result.stdout == ""
    return line


def test_every_command_has_help():
    listed = [line.split()[0] for line in cli("--help").stdout.split("Commands:\n")[1].splitlines()]
    assert len(listed) >= 18
    for command in listed:
        assert cli(command, "--help").stdout.startswith(f"Usage: main {command} ")


def test_submit_prints_only_the_id_and_the_handler_gets_its_own_type():
    run_id = cli("submit", "orders", ORDER).stdout.strip()
    assert outputs(Run(run_id)) == [Order("THÉ", 4, date(2030, 1, 31))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_submit_reads_a_file_or_standard_input_however_it_was_saved(tmp_path, encoding):
    saved = f"{ORDER}\r\n".encode(encoding)
    (tmp_path / "order.json").write_bytes(saved)
    for source in (f"@{tmp_path}/order.json", "-"):
        assert json.loads(cli("submit", "orders", source, "--wait", stdin=saved).stdout) == PRICED


def test_a_negative_number_is_input_and_not_an_option():
    assert cli_json("submit", "squares", "-5", "--wait")["outputs"] == [0]


@pytest.mark.parametrize(
    ("given", "stdin", "message"),
    [
        ("tea", None, "'tea' is not valid JSON: Expecting value: line 1 column 1"),
        ("-", b'{\n"item": }', "Standard input is not valid JSON: Expecting value: line 2"),
        ("-", b"", "Standard input is not valid JSON"),
        ("-", '"thé"'.encode("cp1252"), "Standard input is not UTF-8 at byte 3"),
        ("-", b"[" * 1_000_000, "nested too deeply"),
        ('{"count": 1, "count": 2}', None, "has the key 'count' more than once"),
        ("NaN", None, "it has no NaN"),
        ("@missing.json", None, "Cannot read 'missing.json': No such file"),
        (ORDER.replace("2,", '"2",'), None, "input.count"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_gets_one_line(given, stdin, message):
    assert message in refusal("submit", "orders", given, stdin=stdin, code=2)


def test_unknown_names_get_near_ones():
    halted(operated.approval, "tea", run_id="order-1234")
    assert refusal("submit", "ordres", ORDER, code=3).endswith("Did you mean 'orders'?")
    assert refusal("runs", "-w", "aproval", code=3).endswith("Did you mean 'approval'?")
    assert refusal("respond", "order-1234", "bos", "1", code=3).endswith("Did you mean 'boss'?")
    for command in (["show"], ["watch"], ["cancel"], ["resume"], ["draw", "--run"]):
        assert refusal(*command, "order-1243", code=3).endswith("Did you mean 'order-1234'?")


def test_submit_exits_by_how_the_run_halted():
    failed = cli("submit", "payment", '"amex"', "--wait", code=1)
    assert "failed in 'charge': ValueError: amex was declined" in failed.stderr
    assert cli_json("submit", "approval", '"tea"', "--wait", code=6)["status"] == "paused"
    assert "-Q gpu" in cli("submit", "unserved", 1, "--timeout", 0.1, code=6).stderr
    cli("submit", "unserved", 1, "--id", "taken")
    assert "another input" in refusal("submit", "unserved", 2, "--id", "taken", code=4)


def test_runs_lists_and_filters():
    failed = halted(operated.payment, "listed")
    done = halted(operated.squares, 2)
    assert cli("runs", "-q", "-n", 2).stdout.split() == [done.id, failed.id]
    header, row = cli("runs", "-s", "failed", "-n", 1).stdout.splitlines()
    assert header.split() == ["RUN", "WORKFLOW", "STATUS", "AGE", "ERROR"]
    assert row.split()[:3] == [failed.id, "payment", "failed"]
    assert row.endswith("charge: ValueError: listed was declined")
    newest = cli_json("runs", "-w", "squares", "-s", "failed", "-s", "completed")[0]
    assert (newest["id"], newest["trace_id"]) == (done.id, done.trace_id)


def test_show_tells_why_a_run_failed_and_the_command_that_it_gives_mends_it(monkeypatch):
    monkeypatch.setenv("FLOWQ_JAEGER_URL", "http://jaeger.example")
    run = halted(operated.payment, "visa")
    shown = cli("show", run.id, code=1).stdout
    assert f"http://jaeger.example/trace/{run.trace_id}" in shown
    assert str(run.explain()) in shown
    assert 'raise ValueError(f"{card} was declined")' in shown

    probe.open_gate("visa")
    cli(*shown.splitlines()[-1].split()[1:])
    run.result(30)
    report = cli_json("show", run.id)
    assert report["outputs"] == ["paid"]
    assert [(row["executor_id"], row["attempt"], row["outcome"]) for row in report["timeline"]] == [
        ("prepare", 1, "completed"),
        ("charge", 1, "failed"),
        ("charge", 2, "failed"),
        (None, None, "failed"),
        (None, None, "continued"),
        ("charge", 3, "completed"),
    ]


def test_show_and_watch_need_none_of_the_users_classes_and_no_celery(env):
    run = halted(operated.orders, Order("thé", 2, date(2030, 1, 31)), record=True)
    program = (
        "import sys, flowq.cli\ntry: flowq.cli.main()\nfinally: assert 'celery' not in sys.modules"
    )

    def alone(*arguments):
        command = [sys.executable, "-c", program, *arguments, run.id, "--json"]
        return subprocess.check_output(command, env=env, text=True)

    assert json.loads(alone("show"))["outputs"] == [PRICED]
    data = {event["type"]: event["data"] for event in map(json.loads, alone("watch").splitlines())}
    assert (data["executor_invoked"], data["output"]) == (json.loads(ORDER), PRICED)


def test_respond_checks_the_answer_and_imports_its_class(env):
    run = halted(operated.approval, "tea")
    assert f"flowq respond {run.id} boss '<Verdict as JSON>'" in cli("show", run.id).stdout
    assert "answer.approved" in refusal("respond", run.id, "boss", '{"approved": 1}', code=2)
    subprocess.run([*FLOWQ, "respond", run.id, "boss", '{"approved": true}'], env=env, check=True)
    assert outputs(run) == [["tea: True", "tea"]]
    assert "different answer" in refusal("respond", run.id, "boss", '{"approved": false}', code=4)


def test_cancel_and_resume_refuse_a_run_that_has_completed():
    run = halted(operated.squares, 1)
    assert "has already completed" in refusal("cancel", run.id, code=4)
    assert "Only a failed or cancelled run" in refusal("resume", run.id, code=4)


def test_a_filter_needs_consent_and_touches_only_what_it_matches():
    bystander = halted(operated.approval, "tea")
    ids = {operated.orders.submit(Order("x", 1, date.min), delay=3600).id for _ in range(3)}
    eventually(lambda: len(cli_json("runs", "-w", "orders", "-s", "running")) == 3)
    assert "either by id, or by a filter" in refusal("cancel", code=2)
    assert "matches 3 runs. Pass --yes" in refusal("cancel", "-w", "orders", code=2)
    assert set(cli_json("cancel", "-w", "orders", "--yes")["cancelled"]) == ids
    assert cli_json("resume", "-w", "orders", "--yes")["resumed"] == []
    assert set(cli_json("resume", "-w", "orders", "-s", "cancelled", "--yes")["resumed"]) == ids
    assert cli_json("show", bystander.id)["status"] == "paused"


def test_a_filter_leaves_child_runs_to_their_parents():
    run = halted(operated.checkout, "child")
    probe.open_gate("child")
    resumed = cli_json("resume", "--status", "failed", "--yes")["resumed"]
    assert [each for each in resumed if each.startswith(run.id)] == [run.id]
    assert outputs(run) == ["paid"]


def test_watch_draws_a_bar_for_a_map_and_follows_it_to_the_end(env):
    run = operated.squares.submit(60)
    screen, terminal = pty.openpty()
    env = env | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*FLOWQ, "watch", run.id], env=env, stdout=terminal) as watching:
        os.close(terminal)
        seen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(screen, 65536):
                seen += more
                if b"59/60" in seen:
                    probe.open_gate("square")
    os.close(screen)
    assert watching.returncode == 0
    assert b"mapped 60 items" in seen
    assert b"70210" in seen
    assert "square (60 items)" in cli("show", run.id).stdout


def test_markup_and_control_characters_stay_text():
    run = halted(operated.hostile, HOSTILE, run_id="[red]:smile:")
    commands = [(["show", run.id], 1), (["watch", run.id], 1), (["runs"], 0), (["health"], 1)]
    operated.unserved.submit(1)
    for arguments, code in commands:
        shown = cli(*arguments, code=code).stdout
        assert r'[bold]"x"[/] <b>&amp; \x1b[31m\x07\r\nend' in shown
        assert shown.replace("\n", "").isprintable()
    assert run.id in cli("runs").stdout
    assert cli_json("show", run.id, code=1)["error"]["message"] == HOSTILE


def test_draw_prints_or_writes_a_workflow_or_a_run(tmp_path):
    assert cli("draw", "payment").stdout.startswith("flowchart TD\n")
    cli("draw", "--run", halted(operated.approval, "tea").id, "-o", tmp_path / "run.dot")
    assert "waits for a person" in (tmp_path / "run.dot").read_text()
    assert "Cannot write" in refusal("draw", "payment", "-o", tmp_path / "no/x.dot", code=2)
    assert "Pass --format" in refusal("draw", "payment", "-o", tmp_path / "x.gif", code=2)


def start(*arguments, env):
    pipe = subprocess.PIPE
    return subprocess.Popen([*FLOWQ, *arguments], env=env, stdout=pipe, stderr=pipe, text=True)


def test_ctrl_c_stops_the_watching_and_not_the_run(env):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    run = halted(operated.approval, "tea")
    with start("watch", run.id, env=env) as watching:
        watching.stdout.readline()
        watching.send_signal(signal.SIGINT)
        assert watching.communicate()[1].strip() == "flowq: Interrupted."
    assert watching.returncode == 130
    assert cli_json("show", run.id)["status"] == "paused"


def test_a_closed_pipe_ends_a_command_in_silence(env):
    run = halted(operated.approval, "tea")
    with start("watch", run.id, env=env) as watching:
        watching.stdout.readline()
        watching.stdout.close()
        run.cancel()
        assert watching.stderr.read() == ""
    assert watching.returncode == 141


def test_no_redis_is_one_line_without_the_password(env):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    with start("health", env=env | {"FLOWQ_REDIS_URL": url}) as probing:
        [line] = probing.communicate()[1].splitlines()
    assert probing.returncode == 5
    assert line.startswith("flowq: Cannot reach Redis at redis://127.0.0.1:")
    assert "hunter2" not in line
