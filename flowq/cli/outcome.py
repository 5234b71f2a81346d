"""What `submit`, `fork` and `send` print: an id at once, or with --wait the outputs."""

from typing import Any

import click

from flowq.cli.exits import Exit
from flowq.cli.lookup import find_run
from flowq.cli.options import duration_option, together
from flowq.cli.terminal import as_text, json_option, say, say_json, say_lines
from flowq.client.run import Run, Turn
from flowq.errors import ResultTimeout, RunCancelled, RunFailed
from flowq.values.json import to_json
from flowq.views.display import decode_for_display
from flowq.views.documents import trace_link
from flowq.views.events import WorkflowRunState

waiting_options = together(
    click.option("--wait", is_flag=True, help="Wait until it halts, and print its outputs."),
    duration_option("--timeout", "Wait, but no longer than this."),
    json_option,
)


def report(
    run: Run, wait: bool, timeout: float | None, as_json: bool, turn: Turn | None = None
) -> Exit:
    link = trace_link(run.trace_id)
    document: dict[str, Any] = {"id": run.id, "trace_id": run.trace_id, "trace_url": link}
    if turn:
        document["turn"] = turn.id
    waits, code = wait or timeout is not None, Exit.OK
    if waits:
        say(f"Turn {turn.id}" if turn else f"Run {run.id}", err=True)
    elif not as_json:
        say((turn or run).id)
    if link:
        say(f"Trace {link}", err=True)
    if waits:
        code, document["status"], document["outputs"] = _outcome(run, turn, timeout)
    if as_json:
        say_json(document)
    else:
        for output in document.get("outputs", ()):
            say(as_text(output))
    return code


def _outcome(run: Run, turn: Turn | None, timeout: float | None) -> tuple[Exit, str, list[Any]]:
    try:
        result = (turn or run).result(timeout)
    except ResultTimeout as error:
        say_lines(str(error), err=True)
        return Exit.STILL_WAITING, "running", []
    except (RunFailed, RunCancelled) as error:
        say(str(error), err=True)
        return Exit.BAD_NEWS, "failed" if isinstance(error, RunFailed) else "cancelled", []
    outputs = [to_json(decode_for_display(it)) for kind, it in result._outputs if kind == "output"]
    if result.get_final_state() is WorkflowRunState.IDLE:
        return Exit.OK, "completed" if turn or find_run(run.id).has_ended else "idle", outputs
    say_lines(str(run.explain()), err=True)
    return Exit.STILL_WAITING, "paused", outputs
