"""A case is one run: a plan, what its client does, and what the interpreter expects of it."""

import random
from dataclasses import dataclass, field
from functools import cached_property

from tests.model.generator import plans
from tests.model.interpreter import Interpreter, RunFails
from tests.model.plans import Plan, Token, token

PLANS_VARIABLE = "FLOWQ_MODEL_PLANS"

_MOST_PLANS = 100


@dataclass
class Case:
    id: str
    plan: Plan
    inputs: list[Token]
    """With more than one, it is a session."""
    delay: float = 0
    record: bool = False
    is_hasty: bool = False
    """Its client sends turns, answers and resumes without waiting for the run to halt."""
    cancels: list[float] = field(default_factory=list)
    """Seconds before each `cancel()`."""

    def interpret(self, schedule):
        """Returns the interpreter after the last turn, which may have stalled."""
        run = Interpreter(self.plan, schedule)
        try:
            for message in self.inputs:
                run.turn(message)
        except RunFails as failure:
            assert failure.args == ("JoinStalled",), f"{self.id} is doomed: {failure}"
        return run

    @cached_property
    def expected(self):
        return self.interpret(random.Random(0))


def cases(seed, runs):
    """Many runs share each plan, as every worker that starts must build them all."""
    made = plans(seed, min(_MOST_PLANS, runs // 4 + 1))
    return [_case(seed, number, made[number % len(made)]) for number in range(runs)]


def serving(seed, cases):
    """The environment in which `tests.model.served` builds these cases' workflows."""
    return {PLANS_VARIABLE: f"{seed} {len({case.plan.name for case in cases})}"}


def _case(seed, number, plan):
    rng = random.Random(f"{seed}:{number}")
    return Case(
        f"case-{seed}-{number}",
        plan,
        [token(seed, number, turn) for turn in range(rng.choice([1] * 10 + [2, 3]))],
        delay=rng.choice([0] * 9 + [0.03]),
        record=rng.random() < 0.1,
        is_hasty=rng.random() < 0.4,
        cancels=[rng.expovariate(10) for _ in range(rng.choice([0] * 8 + [1, 2]))],
    )
