"""Sessions, whose turns fail, stop and wait alone.

A turn's input is its name, followed by what it is to do.
"""

import random
from contextlib import suppress

import pytest

from flowq import (
    Conflict,
    Executor,
    NotFound,
    RunCancelled,
    RunFailed,
    UndoFailed,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
    signal_handler,
)
from flowq import WorkflowRunState as State
from tests.support import probe
from tests.support.fleet import eventually

pytestmark = pytest.mark.usefixtures("workers")


def session_of(ctx):
    return ctx.run_id.split("/")[0]


async def release(order: str, ctx: WorkflowContext) -> None:
    if "stubborn" in order and not probe.is_open(session_of(ctx)):
        raise OSError("cannot release")
    probe.mark(f"undone-{session_of(ctx)}", order.split()[0])


@executor(undo=release)
async def reserve(order: str) -> str:
    return order


class Desk(Executor):
    def __init__(self, id):
        self.served = []
        super().__init__(id)

    @handler
    async def serve(self, order: str, ctx: WorkflowContext) -> str | None:
        name, *wishes = order.split()
        if "hold" in wishes:
            probe.mark(f"held-{session_of(ctx)}")
            await probe.gate(session_of(ctx))
        if "aloud" in wishes:
            await ctx.add_event(WorkflowEvent("said", name))
        if "fail" in wishes and ctx.attempt == 1:
            raise ValueError(f"{name} went wrong")
        if "ask" in wishes:
            await ctx.request_info(name, str, name, timeout=0.3 if "briefly" in wishes else None)
        elif "wait" in wishes:
            await ctx.wait_for_signal("go", str, data=name)
        else:
            return await self.finish(name, "done", ctx)
        return None

    @response_handler
    async def finish(self, name: str, answer: str, ctx: WorkflowContext) -> str | None:
        if answer == "aloud":
            await ctx.add_event(WorkflowEvent("said", name))
        if answer == "again":
            await ctx.request_info(name, str, f"{name}-again")
            return None
        self.served.append(name)
        return f"{name} {answer}"

    @signal_handler("report")
    async def report(self, _: None, ctx: WorkflowContext) -> None:
        probe.mark(f"served-{session_of(ctx)}", self.served)


@executor
async def alert(failure: object, ctx: WorkflowContext) -> None:
    probe.mark(f"alerts-{session_of(ctx)}")


@executor
async def greet(order: str) -> str:
    return order


@executor
async def shout(order: str) -> str:
    return order.split()[0].upper()


@executor
async def pair(both: list[str]) -> list[str]:
    return both


@executor
def dawdle(order: str, ctx: WorkflowContext) -> str:
    if "hold" in order:
        probe.mark(f"held-{session_of(ctx)}")
        probe.blocking_gate(session_of(ctx))
    return order


desk = Desk("desk")
shop = (
    WorkflowBuilder(name="shop", start_executor=reserve, on_failure=alert)
    .add_edge(reserve, desk)
    .build()
)
joined = (
    WorkflowBuilder(name="joined", start_executor=reserve)
    .add_fan_out_edges(reserve, [shout, desk])
    .add_fan_in_edges([shout, desk], pair)
    .build()
)
branch = WorkflowExecutor(shop, id="branch")
nested = (
    WorkflowBuilder(name="nested", start_executor=greet)
    .add_edge(greet, branch, condition=lambda order: "quick" not in order)
    .add_edge(greet, shout, condition=lambda order: "quick" in order)
    .build()
)
beside = (
    WorkflowBuilder(name="beside", start_executor=dawdle)
    .add_edge(dawdle, WorkflowExecutor(shop, id="branch"), condition=lambda order: "ask" in order)
    .build()
)
threaded = WorkflowBuilder(name="threaded", start_executor=dawdle).build()


def opened(workflow=shop, first="first", **options):
    session = workflow.submit(first, keep_open=True, **options)
    session.result(timeout=30)
    return session


def outputs(turn):
    return turn.result(timeout=30).get_outputs()


def asked(turn):
    return [event.request_id for event in turn.result(timeout=30).get_request_info_events()]


def failed(turn, match="went wrong", error=RunFailed):
    with pytest.raises(error, match=match):
        turn.result(timeout=30)
    return turn


def dropped(turn):
    return failed(turn, "was dropped", RunCancelled)


def held(session, order):
    turn = session.send(order)
    eventually(lambda: probe.marks(f"held-{session.id}"))
    return turn


def undone(session):
    return probe.marks(f"undone-{session.id}")


def served(session):
    session.signal("report")
    return eventually(lambda: probe.marks(f"served-{session.id}"))[0]


def test_a_send_drops_a_failed_turn_and_undoes_it_alone():
    session = opened()
    bad = failed(session.send("a fail"))
    assert (session.status(), undone(session)) == (State.FAILED, [])
    assert outputs(session.send("b")) == ["b done"]
    assert (undone(session), len(probe.marks(f"alerts-{session.id}"))) == (["a"], 1)
    failed(bad)
    session.close()
    assert outputs(session) == ["first done", "b done"]


def test_the_first_input_fails_alone_too():
    session = shop.submit("a fail", keep_open=True)
    failed(session.turn())
    assert outputs(session.send("b")) == ["b done"]


def test_queued_turns_wait_behind_a_failed_one_until_it_is_resumed():
    session = opened()
    bad, queued = held(session, "a hold fail"), session.send("b")
    probe.open_gate(session.id)
    failed(bad)
    with pytest.raises(TimeoutError):
        queued.result(timeout=0.1)
    session.resume()
    assert (outputs(bad), outputs(queued), undone(session)) == (["a done"], ["b done"], [])


@pytest.mark.parametrize("drop", [lambda s, turn: s.send("c"), lambda s, turn: turn.cancel()])
def test_queued_turns_go_on_once_the_failed_one_is_dropped(drop):
    session = opened()
    bad, queued = held(session, "a hold fail"), session.send("b")
    probe.open_gate(session.id)
    drop(session, failed(bad))
    assert (outputs(queued), undone(session)) == (["b done"], ["a"])


def test_a_stopped_turn_is_interrupted_and_undone_and_does_not_come_back():
    session = opened()
    turn = held(session, "a hold")
    turn.cancel()
    dropped(turn)
    assert outputs(session.send("b")) == ["b done"]
    with pytest.raises(Conflict):
        session.resume()
    assert (undone(session), served(session)) == (["a"], ["first", "b"])
    assert [*turn.events()][-1].state == State.IDLE


def test_what_a_thread_returns_after_its_turn_was_stopped_is_dropped():
    session = opened(threaded)
    turn = held(session, "a hold")
    turn.cancel()
    dropped(turn)
    following = session.send("b")
    probe.open_gate(session.id)
    assert (outputs(following), outputs(session)) == (["b"], ["first", "b"])


def test_a_turn_that_is_stopped_in_the_queue_never_begins():
    session = opened()
    held(session, "a hold")
    queued, last = session.send("b"), session.send("c")
    queued.cancel()
    assert [*dropped(queued).events()] == []
    probe.open_gate(session.id)
    assert (outputs(last), undone(session)) == (["c done"], [])


def test_stopping_a_turn_that_has_ended_changes_nothing_and_an_unknown_one_is_refused():
    session = opened()
    session.turn().cancel()
    assert (outputs(session.turn()), undone(session)) == (["first done"], [])
    with pytest.raises(NotFound, match="nobody"):
        session.turn("nobody").cancel()


@pytest.mark.parametrize("workflow", [shop, nested], ids=["own", "child's"])
@pytest.mark.parametrize("is_shelved", [False, True])
def test_stopping_a_turn_takes_back_its_request_at_once(workflow, is_shelved):
    session = opened(workflow)
    turn = session.send("a ask")
    assert asked(turn) == ["a"]
    if is_shelved:
        outputs(session.send("b quick", while_paused=True))
    turn.cancel()
    assert session.pending_requests() == []
    with pytest.raises(Conflict):
        session.respond("a", "yes")
    dropped(turn)
    assert outputs(session.send("c")) == ["c done"]


def test_a_turn_begins_while_another_waits_for_a_person_only_if_it_says_so():
    session = opened()
    asking, patient = session.send("a ask"), session.send("b")
    eager = session.send("c", while_paused=True)
    assert (outputs(eager), asked(eager), asked(asking)) == (["c done"], [], ["a"])
    assert (asking.status(), patient.status()) == (
        State.IDLE_WITH_PENDING_REQUESTS,
        State.IN_PROGRESS,
    )
    session.respond("a", "yes")
    assert (outputs(asking), outputs(patient)) == (["a yes"], ["b done"])
    for turn, output in ((asking, "a yes"), (patient, "b done"), (eager, "c done")):
        assert [event.data for event in turn.events() if event.type == "output"] == [output]


def test_a_session_with_an_open_request_is_never_said_to_be_idle():
    session = opened(first="a ask")
    states = session.send("b", while_paused=True).result(timeout=30).status_timeline()
    assert [it.state for it in states] == [State.IN_PROGRESS, State.IDLE_WITH_PENDING_REQUESTS]


def test_a_turn_begins_while_another_waits_for_a_signal():
    session = opened()
    waiting = session.send("a wait")
    assert outputs(session.send("b", while_paused=True)) == ["b done"]
    session.signal("go", "signalled")
    assert outputs(waiting) == ["a signalled"]


def test_a_join_pairs_only_the_batches_of_one_turn():
    session = opened(joined)
    asking = session.send("a ask")
    failed(session.send("b fail", while_paused=True))
    assert outputs(session.send("c", while_paused=True)) == [["C", "c done"]]
    session.respond("a", "yes")
    assert (outputs(asking), undone(session)) == ([["A", "a yes"]], ["b"])


def test_an_answer_to_one_turn_is_kept_while_another_has_failed():
    session = opened(first="a ask")
    bad = failed(session.send("b fail", while_paused=True))
    session.respond("a", "yes")
    bad.cancel()
    assert outputs(session.turn()) == ["a yes"]


def test_a_child_that_waits_is_taken_up_in_its_own_turn():
    session = opened(nested, "a ask")
    assert outputs(session.send("b quick", while_paused=True)) == ["B"]
    session.respond("a", "again")
    assert asked(session.turn()) == ["a-again"]
    events = (event for event in session.turn().events() if event.type == "request_info")
    assert [next(events).request_id, next(events).request_id] == ["a", "a-again"]
    session.respond("a-again", "yes")
    assert outputs(session.turn()) == ["a yes"]


@pytest.mark.parametrize(("answer", "type"), [("aloud", "said"), ("again", "request_info")])
def test_what_a_child_passes_up_while_another_turn_moves_belongs_to_its_own_turn(answer, type):
    session = opened(beside, "a ask")
    other = session.send("b hold", while_paused=True)
    eventually(lambda: probe.marks(f"held-{session.id}"))
    after = list(session.turn().result(timeout=30))[-1].id
    session.respond("a", answer)
    passed_up = next(event for event in session.events(after) if event.type == type)
    probe.open_gate(session.id)
    if answer == "again":
        session.respond("a-again", "yes")

    for turn, is_own in [(other, False), (session.turn(), True)]:
        assert (passed_up.id in [event.id for event in turn.events()]) == is_own
        assert (passed_up.id in [event.id for event in turn.result(timeout=30)]) == is_own


def test_a_reader_who_had_events_from_a_childs_attempt_is_told_that_it_failed():
    session = opened(nested)
    events = list(failed(session.send("a aloud fail")).events())
    [said, failure] = [event for event in events if event.child_run_id]
    assert (said.type, failure.type) == ("said", "executor_failed")
    for field in ("child_run_id", "step_id", "attempt"):
        assert getattr(failure, field) == getattr(said, field)
    assert (failure.details.run_id, failure.details.message) == (said.child_run_id, "a went wrong")
    assert not any(event.child_run_id for event in failed(session.send("b fail")).events())


def test_a_dropped_turns_child_is_undone():
    session = opened(nested)
    failed(session.send("a fail"))
    assert undone(session) == []
    assert outputs(session.send("b")) == ["b done"]
    assert undone(session) == ["a"]


def test_a_request_that_times_out_fails_its_own_turn_though_another_has_moved_since():
    session = opened()
    asking, other = session.send("a ask briefly"), session.send("b", while_paused=True)
    eventually(lambda: asking.status() == State.FAILED)
    failed(asking, "Nobody answered")
    assert (outputs(session.send("c")), outputs(other)) == (["c done"], ["b done"])


def test_a_signal_that_comes_during_a_turn_outlives_that_turn():
    session = opened()
    turn = held(session, "a hold")
    session.signal("report")
    turn.cancel()
    assert eventually(lambda: probe.marks(f"served-{session.id}")) == [["first"]]


def test_an_undo_that_fails_holds_the_session_until_it_is_resumed():
    session = opened()
    turn = session.send("a stubborn ask")
    asked(turn)
    turn.cancel()
    failed(session, "cannot release", UndoFailed)
    with pytest.raises(Conflict, match="resume"):
        session.send("b")
    probe.open_gate(session.id)
    session.resume()
    assert (outputs(session.send("b")), undone(session)) == (["b done"], ["a"])
    dropped(turn)


def test_closing_makes_a_failure_final_and_undoes_only_unfinished_turns():
    session = opened()
    failed(session.send("a fail"))
    session.close()
    failed(session)
    assert (undone(session), outputs(session.turn())) == (["a"], ["first done"])
    with pytest.raises(Conflict):
        session.send("b")


def test_the_idle_timeout_closes_a_session_whose_turn_has_failed():
    session = shop.submit("a fail", keep_open=True, idle_timeout=0.2)
    assert "failed" in [event.type for event in session.events()]
    assert undone(session) == ["a"]


def test_a_closed_session_waits_for_its_open_turns():
    session = opened(first="a ask")
    outputs(session.send("b", while_paused=True))
    session.close()
    session.respond("a", "yes")
    assert [e.data for e in session.events() if e.type == "output"] == ["b done", "a yes"]


def test_cancelling_a_session_stops_and_undoes_all_its_open_turns():
    session = opened()
    turns = [session.send("a ask"), session.send("b ask", while_paused=True), session.send("c")]
    asked(turns[1])
    session.cancel()
    failed(session, "cancelled", RunCancelled)
    for turn in turns:
        failed(turn, "cancelled", RunCancelled)
    assert undone(session) == ["b", "a"]


def test_an_idle_session_that_was_cancelled_is_idle_again_when_resumed():
    session = opened()
    session.cancel()
    failed(session, "cancelled", RunCancelled)
    session.resume()
    assert session.result(timeout=30).get_final_state() == State.IDLE
    assert outputs(session.send("a")) == ["a done"]


def steer_at_random(session, chance):
    turns = {}
    for number in range(25):
        move = chance.choice(["send"] * 4 + ["cancel", "answer", "answer", "resume", "signal"])
        with suppress(Conflict):
            if move == "send" or not turns:
                order = f"t{number} {chance.choice(['', 'fail', 'ask', 'ask', 'wait'])}"
                turns[f"t{number}"] = session.send(order, while_paused=chance.random() < 0.6)
            elif move == "cancel":
                chance.choice([*turns.values()][-4:]).cancel()
            elif move == "answer":
                for request in session.pending_requests()[:1]:
                    session.respond(request.request_id, "yes")
            elif move == "resume":
                session.resume()
            else:
                session.signal("go", "yes")
        if chance.random() < 0.6:
            with suppress(TimeoutError, RunFailed):
                session.result(timeout=0.05)
    return turns


def has_drained(session):
    with suppress(Conflict):
        for request in session.pending_requests():
            session.respond(request.request_id, "yes")
    with suppress(Conflict):
        session.resume()
    session.signal("go", "yes")
    with suppress(TimeoutError, RunFailed):
        session.result(timeout=0.05)
    return session.status() == State.IDLE


@pytest.mark.parametrize("seed", range(9))
def test_under_random_steering_each_turn_ends_with_its_own_output_or_is_undone(seed):
    workflow = [shop, joined, nested][seed % 3]
    session = opened(workflow)
    turns = steer_at_random(session, random.Random(seed))
    eventually(lambda: has_drained(session), what=lambda: str(session.explain()))
    session.close()
    assert session.result(timeout=30).get_final_state() == State.IDLE
    for name, turn in turns.items():
        types = [event.type for event in turn.events()]
        if turn.status() == State.IDLE:
            [output] = outputs(turn)
            if workflow is joined:
                assert output[0] == name.upper()
            assert (output[1] if workflow is joined else output).split()[0] == name
            assert (types.count("output"), undone(session).count(name)) == (1, 0)
        elif "request_info" in types or "failed" in types:
            assert undone(session).count(name) == 1
