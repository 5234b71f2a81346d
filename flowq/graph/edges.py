"""Edge groups, and the routing decision of each kind."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from flowq.errors import InvalidInput, brief
from flowq.graph.executors import Executor, StandsForExecutor
from flowq.values.types import element_type

T = TypeVar("T")
Condition = Callable[[Any], bool | Awaitable[bool]]
Selection = Callable[[Any, list[str]], Sequence[str] | Awaitable[Sequence[str]]]


@dataclass(frozen=True)
class Case:
    """Of a switch's cases, the first whose condition holds gets the message."""

    condition: Condition
    target: Executor | StandsForExecutor


@dataclass(frozen=True)
class Default:
    """Gets the messages that no case of a switch takes."""

    target: Executor | StandsForExecutor


async def _settled(result: T | Awaitable[T]) -> T:
    return await result if inspect.isawaitable(result) else result


class EdgeGroup:
    kind: ClassVar[str]

    def __init__(
        self, sources: Sequence[str], targets: Sequence[str], deciders: Sequence[Any] = ()
    ) -> None:
        self.sources = tuple(sources)
        self.targets = tuple(targets)
        self.deciders = tuple(decider for decider in deciders if decider is not None)
        """The user's functions that `select` calls. With none, it is not asked."""
        self.reads_messages = bool(self.deciders)
        self.is_async = any(map(inspect.iscoroutinefunction, self.deciders))
        self.most_targets = len(self.targets)
        """How many of them one message can reach."""
        for decider in self.deciders:
            if not callable(decider):
                raise InvalidInput(
                    f"The condition on the edge from {self.sources[0]!r} is {brief(decider)}, but "
                    "must be a function of the message."
                )
        # Stored steps name their group, so its id depends on nothing but its ends.
        ends = repr((self.kind, self.sources, self.targets)).encode()
        self.id = hashlib.blake2b(ends, digest_size=6).hexdigest()

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(source, target) for source in self.sources for target in self.targets]

    def carries(self, accepted: Any) -> Any:
        """The type of message that can reach a target which accepts the given type."""
        return accepted

    def delivers(self, sent: Any, target: str) -> Any:
        """The type of message that a target gets from a source which sends the given type."""
        return sent

    async def select(self, message: Any, candidates: Sequence[str]) -> Sequence[str]:
        """Which of the targets that can take the message get it."""
        return candidates


class SingleEdgeGroup(EdgeGroup):
    kind = "SingleEdgeGroup"

    async def select(self, message: Any, candidates: Sequence[str]) -> Sequence[str]:
        return candidates if await _settled(self.deciders[0](message)) else ()


class FanOutEdgeGroup(EdgeGroup):
    kind = "FanOutEdgeGroup"

    async def select(self, message: Any, candidates: Sequence[str]) -> Sequence[str]:
        answer = await _settled(self.deciders[0](message, list(self.targets)))
        chosen = None if answer is None or isinstance(answer, str) else set(answer)
        if chosen is None or not chosen.issubset(self.targets):
            raise InvalidInput(
                f"The selection from {self.sources[0]!r} returned {brief(answer)}, but must return "
                f"a list of ids from {brief(list(self.targets))}."
            )
        return [target for target in candidates if target in chosen]


class SwitchCaseEdgeGroup(EdgeGroup):
    kind = "SwitchCaseEdgeGroup"

    def __init__(self, source: str, cases: Sequence[tuple[Condition, str]], default: str) -> None:
        targets = dict.fromkeys([*(target for _, target in cases), default])
        super().__init__([source], list(targets), [condition for condition, _ in cases])
        self.cases = tuple(cases)
        self.default = default
        self.most_targets = 1

    async def select(self, message: Any, candidates: Sequence[str]) -> Sequence[str]:
        for condition, target in self.cases:
            if target in candidates and await _settled(condition(message)):
                return (target,)
        return (self.default,) if self.default in candidates else ()


class FanInEdgeGroup(EdgeGroup):
    kind = "FanInEdgeGroup"

    def __init__(self, sources: Sequence[str], target: str, *, reachable: bool) -> None:
        super().__init__(sources, [target])
        self.reachable = reachable
        self.positions = {source: position for position, source in enumerate(sources, 1)}

    def carries(self, accepted: Any) -> Any:
        return element_type(accepted)

    def delivers(self, sent: Any, target: str) -> Any:
        return list[sent]


class MapEdgeGroup(EdgeGroup):
    """Its one target is the mapper, whose results go on to the collector."""

    kind = "MapEdgeGroup"
    MOST_ITEMS = 1_000_000

    def __init__(
        self,
        source: str,
        mapper: str,
        collector: str,
        *,
        concurrency: int,
        collects_errors: bool,
        max_failures: float | None,
    ) -> None:
        super().__init__([source], [mapper])
        self.reads_messages = True
        self.mapper = mapper
        self.collector = collector
        self.concurrency = concurrency
        self.collects_errors = collects_errors
        self.max_failures = max_failures

    @property
    def options(self) -> dict[str, Any]:
        return {
            name: vars(self)[name] for name in ("concurrency", "collects_errors", "max_failures")
        }

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(self.sources[0], self.mapper), (self.mapper, self.collector)]

    def carries(self, accepted: Any) -> Any:
        return list[accepted]

    def delivers(self, sent: Any, target: str) -> Any:
        return element_type(sent) if target == self.mapper else list[sent]
