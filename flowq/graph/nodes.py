"""An executor as it stands in one workflow: its handlers read, and its edges attached."""

from collections.abc import Sequence
from typing import Any, Literal

from flowq.errors import InvalidWorkflow, UnsupportedValue
from flowq.graph.attributes import Attributes
from flowq.graph.edges import EdgeGroup, MapEdgeGroup
from flowq.graph.executors import Executor
from flowq.graph.handlers import Handler
from flowq.values.hints import alternatives, split, union
from flowq.values.types import describe, matcher
from flowq.values.types.matching import Matcher

OutputKind = Literal["output", "intermediate"]


def _generality(handler: Handler) -> tuple[int, ...]:
    """Orders handlers so that one for a subclass is tried before one for its base."""

    def depth(member: Any) -> int:
        cls = split(member)[0]
        if member is Any or cls is float:  # a float handler also takes ints
            return int(cls is float)
        return len(cls.__mro__) if isinstance(cls, type) else 1000

    return tuple(-min(map(depth, alternatives(taken)), default=0) for taken in handler.takes)


class Node:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.id = executor.id
        self.policy = executor._flowq_policy
        read = sorted((each.read() for each in executor._flowq_declarations()), key=_generality)
        self.handlers = [handler for handler in read if len(handler.takes) == 1]
        self.response_handlers = [handler for handler in read if len(handler.takes) == 2]
        self._check_handlers(read)
        self.accepts = union([handler.takes[0] for handler in self.handlers])
        self.takes = matcher(self.accepts)
        self.sends = union([each for handler in read for each in (handler.sends, handler.returns)])
        self.yields = union([handler.yields for handler in read])
        self.returns = union([handler.returns for handler in read])
        try:
            has_state = any(handler.is_method for handler in read)
            self.attributes = Attributes(executor) if has_state else None
        except UnsupportedValue as error:
            raise InvalidWorkflow(f"Executor {self.id!r}: {error}") from None

        # The graph fills these in.
        self.outlets: dict[str, Outlet] = {}
        self.map: MapEdgeGroup | None = None
        """The map whose mapper this is."""
        self.yields_as: OutputKind | None = None
        self.returns_as: OutputKind | None = None

    def _check_handlers(self, handlers: Sequence[Handler]) -> None:
        if not self.handlers:
            raise InvalidWorkflow(f"Executor {self.id!r} has no handler. Mark a method @handler.")
        for i, handler in enumerate(handlers):
            for other in handlers[:i]:
                if other.takes == handler.takes:
                    raise InvalidWorkflow(
                        f"Executor {self.id!r} has two handlers for {describe(handler.takes[0])}: "
                        f"{other.name} and {handler.name}. Keep one per type."
                    )

    @property
    def implementation(self) -> str:
        """The qualified name of its function or class."""
        first = self.handlers[0]
        if first.is_method:
            return f"{type(self.executor).__module__}.{type(self.executor).__qualname__}"
        return f"{getattr(first.function, '__module__', '')}.{first.name}"

    def handler_for(self, arguments: tuple[Any, ...]) -> Handler | None:
        for handler in self.handlers if len(arguments) == 1 else self.response_handlers:
            if handler.matches(arguments):
                return handler
        return None


class Outlet:
    """An edge group, seen from its sources: which targets can take a message."""

    def __init__(self, group: EdgeGroup, targets: Sequence[Node]) -> None:
        self.group = group
        self.carried = {target.id: group.carries(target.accepts) for target in targets}
        self._tests = {target: matcher(carried) for target, carried in self.carried.items()}
        # Five hundred targets of one type cost one test.
        self._distinct: tuple[Matcher, ...] = tuple(set(self._tests.values()))

    def addressed(self, target_id: str | None) -> Sequence[str]:
        if target_id is None:
            return self.group.targets
        return (target_id,) if target_id in self._tests else ()

    def takers(self, message: Any, target_id: str | None) -> Sequence[str]:
        if target_id is not None:
            return [target for target in self.addressed(target_id) if self._tests[target](message)]
        passed = [test for test in self._distinct if test(message)]
        if len(passed) == len(self._distinct):
            return self.group.targets
        return [target for target, test in self._tests.items() if test in passed]
