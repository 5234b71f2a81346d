"""A worker is killed at each point of a turn. One run is held at each, so one kill does for all."""

import threading
from collections import Counter

from flowq import Tokens
from flowq.agents import ToolApproval
from tests.agents.model_server import Reply
from tests.agents.pydantic_ai import crashing
from tests.agents.stage import answer, heard, kept_text, staged
from tests.support import probe
from tests.support.fleet import eventually

REPLIES = {
    "boss-0": Reply("One. ", [("reserve", "{}"), ("delegate", "{}")]),
    "clerk-0": Reply(calls=[("charge", "{}")]),
    "clerk-1": Reply("Charged."),
    "boss-1": Reply("Two. ", [("refund", "{}")]),
    "boss-2": Reply("Three."),
}
for number, reply in enumerate(REPLIES.values()):
    reply.usage = (10**number, 2 * 10**number)  # Each reply has a digit of the sum to itself.
TOOLS = ["reserve", "charge", "delegate", "refund"]
POINTS = [*REPLIES, *TOOLS, "approval"]
# While a run is held at one of these, the tool beside it finishes.
BESIDE = {"reserve": "delegate"} | dict.fromkeys(
    ["clerk-0", "charge", "clerk-1", "delegate"], "reserve"
)


def approve(run):
    run.result(timeout=30)
    [question] = run.pending_requests()
    run.respond(question.request_id, ToolApproval(True))


def test_no_recorded_call_repeats_or_counts_twice_and_each_tool_keeps_its_key():
    asked, never = Counter(), threading.Event()

    def respond(request):
        (_, point), *later = heard(request)
        replies = sum(role == "assistant" for role, _ in later)
        call = f"{request['messages'][0]['content']}-{replies}"
        asked[point, call] += 1
        is_held = call == point and asked[point, call] == 1
        return Reply("Cut off", hold=never) if is_held else REPLIES[call]

    with staged(crashing, 1) as (server, _, fleet, env):
        server.respond = respond
        runs = {p: crashing.workflow.submit(p, run_id=p, stream=True) for p in POINTS}
        for point, run in runs.items():
            if point in ("refund", "boss-2"):
                approve(run)
            if point == "approval":
                run.result(timeout=30)
            else:
                eventually(lambda p=point: asked[p, p] or probe.marks(f"{p}-{p}"))
            if point in BESIDE:
                events = (event for event in run.events() if event.type == "tool_completed")
                next(event for event in events if event.data.name == BESIDE[point])

        fleet.workers[0].kill()
        probe.open_gate("killed")
        fleet.start_worker(env=env)

        for point, run in runs.items():
            if point not in ("refund", "boss-2"):
                approve(run)
            assert answer(run) == "Three."
            assert "".join(kept_text(run)[0]) == "One. Two. Three.", point
            assert {call: asked[point, call] for call in REPLIES} == {
                call: 1 + (call == point) for call in REPLIES
            }, point
            keys = {tool: probe.marks(f"{tool}-{point}") for tool in TOOLS}
            assert {tool: len(each) for tool, each in keys.items()} == {
                tool: 1 + (tool == point) for tool in TOOLS
            }, point
            assert len({key for each in keys.values() for key in each}) == len(TOOLS), point
            assert run.usage() == {"tiny-0613": Tokens(input_tokens=11111, output_tokens=22222)}
