"""Plays the client of many runs at once: it submits, answers, cancels, resumes and reads."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from flowq import Conflict, NotFound, RunCancelled, RunFailed, Unavailable
from tests.model.plans import answer_to
from tests.model.workflows import build

_LOOK_SECONDS = 0.1


@dataclass
class Outcome:
    """What a run's client saw."""

    end: str = "stuck"
    """"completed", the type of the error that it ended with, or what went wrong."""
    outputs: list = field(default_factory=list)
    turns: dict = field(default_factory=dict)
    """The outputs of a session's later turns, by their number."""
    failures: int = 0
    cancellations: int = 0


async def _insist(call, *arguments):
    while True:
        with suppress(Unavailable):
            return await call(*arguments)
        await asyncio.sleep(_LOOK_SECONDS)


class _Client:
    def __init__(self, case, workflow, outcome):
        self._case = case
        self._workflow = workflow
        self._outcome = outcome
        # A session that stalls takes no more turns.
        self._inputs = case.inputs[: len(case.expected.turns)]

    async def play(self):
        case, is_session = self._case, len(self._case.inputs) > 1
        options = {"delay": case.delay, "record": case.record, "keep_open": is_session}
        start = partial(self._workflow.start, run_id=case.id, **options)
        self._run = await _insist(start, self._inputs[0])
        async with asyncio.TaskGroup() as helpers:
            asks = any(node.asks == "person" for node in case.plan.all_nodes())
            watches = asks and case.is_hasty
            person = helpers.create_task(self._keep_answering()) if watches else None
            await self._see_through(is_session)
            if person:
                person.cancel()

    async def _see_through(self, is_session):
        run, outcome = self._run, self._outcome
        for seconds in self._case.cancels:
            await asyncio.sleep(seconds)
            await _insist(run.cancel)
            await (self._resume() if self._case.is_hasty else self._next_halt())
        turns = {n: await self._send(n) for n in range(1, len(self._inputs))}
        if is_session:
            if not self._case.is_hasty:
                await self._settle()
            await _insist(run.close)
        end = await self._settle()
        if end == "completed":
            outcome.outputs = (await _insist(run.result)).get_outputs()
        else:
            outcome.outputs = await _insist(self._outputs_in_events)
            turns.pop(len(turns), None)
        for n, turn in turns.items():
            outcome.turns[n] = (await _insist(turn.result)).get_outputs()
        outcome.end = end

    async def _send(self, n):
        if not self._case.is_hasty:
            await self._settle()
        while True:
            try:
                return await _insist(self._run.send, self._inputs[n], str(n))
            except Conflict:
                if await self._next_halt():
                    raise

    async def _settle(self):
        while not (end := await self._next_halt()):
            pass
        return end

    async def _next_halt(self):
        """Deals with it, or else returns how the run, or its turn, has ended."""
        try:
            result = await _insist(self._run.result)
        except RunCancelled:
            self._outcome.cancellations += 1
        except RunFailed as failure:
            if failure.error_type != "Broken":
                return "JoinStalled" if failure.error_type == "JoinStalled" else str(failure)
            self._outcome.failures += 1
        else:
            if result.get_final_state() == "IDLE":
                return "completed"
            await self._answer(result.get_request_info_events())
            return None
        await self._resume()
        return None

    async def _resume(self):
        with suppress(Conflict):  # it had completed, or an earlier call got through
            await _insist(self._run.resume)

    async def _answer(self, requests):
        has_answered = False
        for request in requests:
            if request.data.is_for_a_person:
                # The run may have stopped since, or the child that asked may have failed.
                with suppress(Conflict, NotFound):
                    await _insist(self._run.respond, request.request_id, answer_to(request.data))
                    has_answered = True
        if not has_answered:
            await asyncio.sleep(_LOOK_SECONDS)

    async def _keep_answering(self):
        while True:
            await self._answer(await _insist(self._run.pending_requests))

    async def _outputs_in_events(self):
        return [event.data async for event in self._run.events() if event.type == "output"]


class Driver:
    """Keeps up to `width` runs in flight, and gives up if none ends in `patience` seconds."""

    def __init__(self, *, width=100, patience=60, workflows=()):
        self.played = []
        """(case, outcome) for each run that it started."""
        self.in_flight = set()
        self._width = width
        self._patience = patience
        self._workflows = {workflow.name: workflow for workflow in workflows}

    async def start(self, cases):
        for case in cases:
            if not await self._wait_until_at_most(self._width - 1):
                raise TimeoutError(f"No run has ended for {self._patience} s.")
            self.played.append((case, Outcome()))
            task = asyncio.create_task(self._play(*self.played[-1]))
            self.in_flight.add(task)
            task.add_done_callback(self.in_flight.discard)

    async def finish(self):
        await self._wait_until_at_most(0)
        for task in self.in_flight:
            task.cancel()
        await asyncio.gather(*self.in_flight, return_exceptions=True)
        return self.played

    async def _wait_until_at_most(self, count):
        while len(self.in_flight) > count:
            ended, _ = await asyncio.wait(
                self.in_flight, timeout=self._patience, return_when=asyncio.FIRST_COMPLETED
            )
            if not ended:
                return False
        return True

    async def _play(self, case, outcome):
        if case.plan.name not in self._workflows:
            self._workflows[case.plan.name] = build(case.plan)
        try:
            await _Client(case, self._workflows[case.plan.name], outcome).play()
        except Exception as error:
            outcome.end = repr(error)


def play(cases, **options):
    async def all_of_them():
        driver = Driver(**options)
        await driver.start(cases)
        return await driver.finish()

    return asyncio.run(all_of_them())
