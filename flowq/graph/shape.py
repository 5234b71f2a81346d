"""A graph's shape: its executors, their types and its edges, but not what its code does."""

from hashlib import blake2b
from typing import Any
from weakref import WeakKeyDictionary

from flowq.graph.graph import Graph, WorkflowExecutor
from flowq.graph.nodes import Node
from flowq.values.hints import alternatives
from flowq.values.types import describe

_shapes: WeakKeyDictionary[Graph, str] = WeakKeyDictionary()


def shape_of(graph: Graph) -> str:
    """A short id, the same in every process and whatever order the edges were added in."""
    if graph not in _shapes:
        form = (
            graph.start_node.id,
            graph.on_failure and graph.on_failure.id,
            sorted((node.id, _form(node)) for node in graph.nodes.values()),
            sorted((group.id, group.edges[-1]) for group in graph.groups),
        )
        _shapes[graph] = blake2b(repr(form).encode(), digest_size=4).hexdigest()
    return _shapes[graph]


def _form(node: Node) -> Any:
    executor = node.executor
    takes = sorted(
        (each.signal or "", [sorted(map(describe, alternatives(it))) for it in each.takes])
        for each in node.every_handler
    )
    child = shape_of(executor.workflow) if isinstance(executor, WorkflowExecutor) else None
    return takes, node.undo is not None, child
