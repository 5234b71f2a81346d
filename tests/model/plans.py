"""A random workflow as plain data, and what its handlers and conditions compute.

The interpreter and the real executors share this file and nothing else. Every value is a hash of
all that led to it, so one message lost, doubled or out of order changes everything downstream.
"""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

POKE = "poke"
SIDE_QUEUE = "side"


class Token(NamedTuple):
    value: int
    padding: bytes


class Question(NamedTuple):
    token: Token
    answerer: str
    """"person", "timeout" or "signal"."""


class Lost(NamedTuple):
    """The parts of a `Failed` that the contract fixes."""

    error_type: str
    item: Token


class Output(NamedTuple):
    channel: str
    value: int
    attempt: int


def mix(*parts):
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=6).digest())


def token(*parts):
    """One in eight is large enough to be stored apart from its step."""
    value = mix(*parts)
    return Token(value, b"" if value % 8 else b"%015d" % value * 80)


def answer_to(question):
    return mix(question.token.value, question.answerer)


def signal_for(question):
    """Each wait has a name of its own, so timing does not decide which signal it gets."""
    return f"answer-{question.token.value}"


def effect_of(plan_name, node_id, message):
    """Names what a step does in the outside world."""
    return f"{plan_name}:{node_id}:{mix(message)}"


@dataclass
class Node:
    id: str
    is_ordered: bool
    """Whether the contract fixes the order in which it gets its messages."""
    copies: tuple[int, ...] = (1,)
    """How many messages a step may send."""
    items: tuple[int, ...] = ()
    """If any, it sends lists, of one of these lengths."""
    addresses: tuple[str, ...] = ()
    delay: float = 0
    memory: str | None = None
    """Where it remembers earlier messages: "attribute" or "state"."""
    tallies: bool = False
    """It adds to the run's total with `update_state`."""
    asks: str | None = None
    """Who answers its requests: "person", "timeout" or "signal"."""
    request_id: str | None = None
    trouble: str | None = None
    """On some messages it is "flaky" or "busy" (a retry helps), "broken" (`resume()` helps) or
    "poisoned" (nothing does)."""
    child: "Plan | None" = None
    limits: tuple[str, ...] = ()
    naps: bool = False
    is_sync: bool = False
    queue: str | None = None
    undo: str | None = None
    """Its undo is "sound", "flaky" (a retry helps) or "broken" (`resume()` helps)."""
    finishes: bool = False
    """On some messages it calls `finish()`."""
    listens: bool = False
    """It has a signal handler, which makes an output of each `POKE`."""

    def finishes_on(self, message):
        return self.finishes and mix(self.id, "finish", message) % 2 == 0

    def is_troubled_by(self, message):
        return self.trouble is not None and mix(self.id, "trouble", message) % 3 == 0

    def react(self, message, remembered):
        """Returns (channel, value) outputs, (message, target) sends and what to remember."""
        count, last = remembered or (0, None)
        seen = token(self.id, message, last if self.is_ordered else None)
        outputs = [(self.id, seen.value)]
        if self.memory:
            outputs.append((f"{self.id}#", count))
        sends = []
        for copy in range(_pick(self.copies, seen.value, "copies")):
            sent = token(seen.value, copy)
            target = _pick(self.addresses, sent.value, "address") if self.addresses else None
            if self.items:
                sent = [token(sent.value, i) for i in range(_pick(self.items, sent.value, "items"))]
            sends.append((sent, target))
        return outputs, sends, (count + 1, seen) if self.memory else None


def _pick(choices, *parts):
    return choices[mix(*parts) % len(choices)]


@dataclass
class Split:
    """Edges out of one source: "edge", "fan-out", "condition", "switch" or "selection"."""

    kind: str
    source: str
    targets: list[str]

    def holds(self, target, message):
        """The condition on the edge to that target, or of its case."""
        return mix(self.source, target, message.value) % 2 == 0

    def select(self, message, targets):
        return [target for target in targets if self.holds(target, message)] or targets[:1]


@dataclass
class Join:
    sources: list[str]
    target: str
    wait: str
    parts_at: str
    """The executor where its branches part."""


@dataclass
class Map:
    source: str
    mapper: str
    collector: str
    concurrency: int
    on_error: str
    max_failures: int | None = None


@dataclass
class Plan:
    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    """Numbered from the start, so only a loop's edge leads to a lower id."""
    groups: list[Split | Join | Map] = field(default_factory=list)
    output_from: str | None = None
    has_on_failure: bool = False

    @property
    def start(self):
        return next(iter(self.nodes))

    @property
    def undoes(self):
        return any(node.undo for node in self.all_nodes())

    def all_nodes(self):
        for node in self.nodes.values():
            yield node
            if node.child:
                yield from node.child.all_nodes()
