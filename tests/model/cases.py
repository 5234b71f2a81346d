"""A case is one run: a plan, what its client does, and what the interpreter expects of it."""

import random
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tests.model.generator import plans
from tests.model.interpreter import Interpreter, RunFails
from tests.model.plans import Plan, Token, token

PLANS_VARIABLE = "FLOWQ_MODEL_PLANS"

_MOST_PLANS = 100
_RUNS_PER_KEY = 4


class Fork(NamedTuple):
    run_id: str
    step_id: int
    effect: str
    """Of the step to fork from."""
    finished: frozenset[str]
    """The effects of the original's own steps that have finished."""


@dataclass
class Case:
    id: str
    plan: Plan
    inputs: list[Token]
    """With more than one, it is a session."""
    options: dict = field(default_factory=dict)
    """Those of `start()` that must change no result."""
    is_hasty: bool = False
    """Its client sends turns, signals, answers and resumes without waiting for the run to halt."""
    cancels: list[float] = field(default_factory=list)
    """Seconds before each `cancel()`."""
    pokes: int = 0
    gives_up: bool = False
    """Its client does not resume it."""
    fork: Fork | None = None

    @property
    def key(self):
        return self.options.get("key")

    def interpret(self, schedule):
        """Returns the interpreter after the last turn, which may have failed."""
        run = Interpreter(self.plan, schedule)
        with suppress(RunFails):
            for message in self.inputs:
                run.turn(message)
        return run

    @cached_property
    def expected(self):
        return self.interpret(random.Random(0))

    @property
    def ends(self):
        """How it may end. It is "stopped" if it could have gone on, had nothing been undone."""
        expected = self.expected
        ends = {"completed"} if expected.finishers else {expected.failure or "completed"}
        if expected.failure == "TooManyFailures":
            ends.add(expected.failure)
        may_stop = self.cancels or self.key or "deadline" in self.options
        may_stop = may_stop or expected.seen["broken"] or expected.seen["collected child"]
        if may_stop and (self.plan.undoes or self.gives_up):
            ends.add("stopped")
        return ends

    def is_whole(self, end):
        """Whether a run that ends like that has taken every step."""
        return end in ("completed", "JoinStalled") and not self.expected.finishers

    @property
    def steps_to_run(self):
        """A fork runs its step, what descends from that, and what the original has not finished."""
        if not self.fork:
            return self.expected.steps

        def runs(step):
            line = {each.effect for each in (step, *step.ancestors)}
            return self.fork.effect in line or step.effect not in self.fork.finished

        return [step for step in self.expected.steps if runs(step.within or step)]


def _count_plans(runs):
    """Many runs share each plan, as every worker that starts must build them all."""
    return min(_MOST_PLANS, runs // 5 + 1)


def cases(seed, runs, make_plans=plans):
    made = make_plans(seed, _count_plans(runs))
    return [_case(seed, number, made) for number in range(runs)]


def serving(seed, runs, make_plans=plans):
    """The environment in which `tests.model.served` builds the workflows of these cases."""
    return {PLANS_VARIABLE: f"{make_plans.__name__} {seed} {_count_plans(runs)}"}


def _case(seed, number, made):
    rng, neighbours = random.Random(f"{seed}:{number}"), number // _RUNS_PER_KEY
    plan, options = made[number % len(made)], {}
    if random.Random(f"{seed}:key:{neighbours}").random() < 0.12:
        plan = made[neighbours % len(made)]
        overlap = rng.choice(["queue", "queue", "queue", "skip", "replace"])
        options |= {"key": str(neighbours), "overlap": overlap}
    finishes = any(node.finishes for node in plan.nodes.values())
    turns = 1 if finishes or plan.undoes else rng.choice([1] * 7 + [2, 3])
    drawn = {
        "delay": (0.1, 0.03),
        "record": (0.15, rng.random() < 0.7),
        "priority": (0.3, rng.randint(-9, 9)),
        "tenant": (0.3, rng.choice("abc")),
        "deadline": (0.15 * (turns == 1), 0.04 + rng.expovariate(3)),
    }
    options |= {name: value for name, (chance, value) in drawn.items() if rng.random() < chance}
    return Case(
        f"case-{seed}-{number}",
        plan,
        [token(seed, number, turn) for turn in range(turns)],
        options,
        is_hasty=rng.random() < 0.4,
        cancels=[rng.expovariate(10) for _ in range(rng.choice([0] * 8 + [1, 2]))],
        pokes=rng.randint(1, 3) if plan.nodes[plan.start].listens else 0,
    )
