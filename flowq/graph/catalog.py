"""The workflows that this process has built, and which of them a worker serves."""

import functools
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flowq.errors import InvalidWorkflow, UnsupportedValue, WorkflowChanged
from flowq.graph.executors import Executor
from flowq.graph.graph import Graph, WorkflowExecutor
from flowq.values import codec

_built: weakref.WeakValueDictionary[str, Graph] = weakref.WeakValueDictionary()
_keepers: list[list[Graph]] = []

builders: dict[str, None] = {}
"""The modules whose import has built a workflow, for another process to import as well."""

pinned: dict[str, Graph] = {}
"""Inside `flowq.local()`: the very objects that runs were submitted to, by `instance`."""


def register(graph: Graph) -> None:
    _built[graph.instance] = graph
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    builders[frame.f_globals.get("__name__", "__main__")] = None
    for kept in _keepers:
        kept.append(graph)


@contextmanager
def collecting() -> Iterator[list[Graph]]:
    """The workflows alive now, and those built within the block even if nothing keeps them."""
    kept = list(_built.values())
    _keepers.append(kept)
    try:
        yield kept
    finally:
        _keepers.pop()


class Catalog:
    def __init__(self, graphs: Iterable[Graph] = ()) -> None:
        self.workflows: dict[tuple[str, int], Graph] = {}
        for graph in graphs:
            first = self.workflows.setdefault((graph.name, graph.version), graph)
            if first is not graph and _essence(first) != _essence(graph):
                raise InvalidWorkflow(
                    f"Two different workflows are named {graph.name!r}, version {graph.version}: "
                    f"one starts at {first.start_node.implementation}, the other at "
                    f"{graph.start_node.implementation}. Give one another name= or version=."
                )

    def find(self, name: str, version: int, instance: str) -> Graph:
        graph = self.workflows.get((name, version)) or pinned.get(instance)
        if graph is None:
            raise WorkflowChanged(f"This worker has no workflow {name!r}, version {version}.")
        return graph


def _essence(graph: Graph) -> Any:
    """Equal for two workflows that one function built from equal arguments."""
    executors = [
        (
            (node.policy.timeout, node.policy.retry, node.yields_as, node.returns_as),
            [(each.name, each.concurrency, each.rate) for each in node.policy.limits],
            [_comparable(each.function) for each in (*node.handlers, *node.response_handlers)],
            node.attributes and (node.attributes.initial, _comparable(node.attributes.shared)),
            isinstance(node.executor, WorkflowExecutor) and node.executor.workflow.id,
        )
        for node in graph.nodes.values()
    ]
    groups = [_comparable(vars(group)) for group in graph.groups]
    return graph.to_dict(), graph.max_iterations, executors, groups


def _comparable(value: Any, depth: int = 8) -> Any:
    inner = functools.partial(_comparable, depth=depth - 1)
    if not depth:
        return None
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, inner(value.__defaults__), inner(cells)
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, Executor | Graph):
        return value.id
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, dict):
        return {key: inner(item) for key, item in value.items()}
    if getattr(type(value), "__flowq_shared__", False):
        return type(value), inner({k: v for k, v in vars(value).items() if k[0] != "_"})
    try:
        return codec.encode(value)
    except UnsupportedValue:
        return id(value)
