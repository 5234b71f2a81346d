"""What a drawing holds, whatever its format."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from flowq.graph.edges import EdgeGroup, FanInEdgeGroup, MapEdgeGroup, SwitchCaseEdgeGroup
from flowq.graph.graph import Graph, WorkflowExecutor
from flowq.graph.nodes import Node
from flowq.graph.options import DEFAULT_QUEUE
from flowq.views.text import printable

Form = Literal["executor", "start", "mapper", "workflow", "join", "choice"]
Look = Literal["plain", "unreached", "done", "running", "waiting", "failed"]

PALETTE: dict[Look, tuple[str, str]] = {  # fill, outline
    "plain": ("#eef2f7", "#4a5568"),
    "unreached": ("#ffffff", "#b0b7c3"),
    "done": ("#d3f0d9", "#1f7a3a"),
    "running": ("#d2e6ff", "#1d5fbf"),
    "waiting": ("#ffe9b3", "#a86a00"),
    "failed": ("#ffd6d6", "#c0262d"),
}
INK = "#1a202c"


@dataclass
class Progress:
    """How far a run has come."""

    marks: dict[str, tuple[Look, str]] = field(default_factory=dict)
    """For each executor that it has reached: a look, and a few words."""
    edges: set[tuple[str, str]] = field(default_factory=set)
    """Those that a message has gone along."""
    joins: dict[str, list[str]] = field(default_factory=dict)
    """The missing sources of each edge group that is a half-filled join."""
    children: dict[str, "Progress"] = field(default_factory=dict)


@dataclass(frozen=True)
class Shape:
    key: str
    """Made up, so that no id of a user's is ever read as syntax."""
    form: Form
    lines: list[str]
    look: Look


@dataclass(frozen=True)
class Arrow:
    tail: str
    head: str
    label: str
    is_dashed: bool
    look: Look


class Sketch:
    """One workflow. Those that it runs as children are `inner`."""

    def __init__(
        self, graph: Graph, progress: Progress | None = None, keys: Iterator[str] | None = None
    ) -> None:
        self._progress = progress
        self._keys = keys or (f"n{number}" for number in itertools.count())
        self.key = next(self._keys)
        version = f" v{graph.version}" if graph.version > 1 else ""
        self.title = printable(graph.name) + version
        self.shapes: list[Shape] = []
        self.arrows: list[Arrow] = []
        self.inner: list[Sketch] = []
        self._key_of = {node.id: self._add_node(graph, node) for node in graph.nodes.values()}
        self.start = self._key_of[graph.start_node.id]
        for group in graph.groups:
            self._add_group(group)
        for node in graph.nodes.values():
            if isinstance(node.executor, WorkflowExecutor):
                self._add_child(node.id, node.executor.workflow)

    def all_arrows(self) -> list[Arrow]:
        return [*self.arrows, *(arrow for inner in self.inner for arrow in inner.all_arrows())]

    def _look(self, is_reached: bool) -> Look:
        return "plain" if self._progress is None else "done" if is_reached else "unreached"

    def _took(self, source: str, target: str) -> bool:
        return self._progress is not None and (source, target) in self._progress.edges

    def _add_shape(self, form: Form, lines: list[str], look: Look) -> str:
        shape = Shape(next(self._keys), form, [printable(each) for each in lines if each], look)
        self.shapes.append(shape)
        return shape.key

    def _add_arrow(
        self, tail: str, head: str, is_taken: bool, label: str = "", is_dashed: bool = False
    ) -> None:
        self.arrows.append(Arrow(tail, head, printable(label), is_dashed, self._look(is_taken)))

    def _add_node(self, graph: Graph, node: Node) -> str:
        form: Form = "start" if node is graph.start_node else "mapper" if node.map else "executor"
        traits = {
            "start": node is graph.start_node,
            "on failure": node is graph.on_failure,
            "asks a person": bool(node.response_handlers),
            f"queue {node.policy.queue}": node.policy.queue != DEFAULT_QUEUE,
        }
        about = ", ".join(trait for trait, holds in traits.items() if holds)
        marks = self._progress.marks if self._progress else {}
        look, words = marks.get(node.id, (self._look(False), ""))
        return self._add_shape(
            "workflow" if isinstance(node.executor, WorkflowExecutor) else form,
            [node.id, about and f"({about})", words],
            look,
        )

    def _add_child(self, node_id: str, child: Graph) -> None:
        progress = self._progress and self._progress.children.get(node_id, Progress())
        inner = Sketch(child, progress, self._keys)
        self.inner.append(inner)
        has_run = bool(progress and progress.marks)
        self._add_arrow(self._key_of[node_id], inner.start, has_run, "runs", is_dashed=True)

    def _add_edge(self, source: str, target: str, label: str = "", is_dashed: bool = False) -> None:
        tail, head = self._key_of[source], self._key_of[target]
        self._add_arrow(tail, head, self._took(source, target), label, is_dashed)

    def _add_group(self, group: EdgeGroup) -> None:
        source = group.sources[0]
        if isinstance(group, FanInEdgeGroup):
            self._add_join(group)
        elif isinstance(group, MapEdgeGroup):
            self._add_edge(source, group.mapper, f"each item, {group.concurrency:,} at a time")
            results = "results and failures" if group.collects_errors else "results"
            self._add_edge(group.mapper, group.collector, results)
        elif isinstance(group, SwitchCaseEdgeGroup):
            cases = [
                (target, _name(condition, "case {}", f"case {n}"))
                for n, (condition, target) in enumerate(group.cases, 1)
            ]
            self._add_choice(source, "switch", [*cases, (group.default, "default")])
        elif not group.deciders:
            for target in group.targets:
                self._add_edge(source, target)
        elif group.kind == "FanOutEdgeGroup":
            title = _name(group.deciders[0], "select: {}", "select")
            self._add_choice(source, title, [(target, "") for target in group.targets])
        else:
            label = _name(group.deciders[0], "if {}", "conditional")
            self._add_edge(source, group.targets[0], label, is_dashed=True)

    def _add_choice(self, source: str, title: str, branches: list[tuple[str, str]]) -> None:
        is_taken = any(self._took(source, target) for target, _ in branches)
        choice = self._add_shape("choice", [title], self._look(is_taken))
        self._add_arrow(self._key_of[source], choice, is_taken)
        # A run does not record which of two cases with one target held, so they share an arrow.
        for target in dict(branches):
            label = ", ".join(words for each, words in branches if each == target)
            taken = self._took(source, target)
            self._add_arrow(choice, self._key_of[target], taken, label, is_dashed=True)

    def _add_join(self, group: FanInEdgeGroup) -> None:
        [target] = group.targets
        has_fired = any(self._took(source, target) for source in group.sources)
        missing = self._progress.joins.get(group.id) if self._progress else None
        lines, look = ["join reachable" if group.reachable else "join all"], self._look(has_fired)
        if missing:
            awaited = ", ".join(missing) if len(missing) <= 3 else f"{len(missing)} sources"
            lines, look = [*lines, f"waits for {awaited}"], "waiting"
        join = self._add_shape("join", lines, look)
        for source in group.sources:
            has_sent = self._took(source, target) or bool(missing and source not in missing)
            self._add_arrow(self._key_of[source], join, has_sent)
        self._add_arrow(join, self._key_of[target], has_fired)


def _name(function: Any, form: str, if_unnamed: str) -> str:
    name = getattr(function, "__name__", "")
    return form.format(name) if name.isidentifier() else if_unnamed
