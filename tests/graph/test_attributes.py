"""Whatever leads to an executor acts on a run's own copy, or is refused. No Redis is involved."""

import functools
import threading
import weakref
from dataclasses import dataclass, field
from typing import ClassVar

import pytest

from flowq import Executor, FunctionExecutor, Limit, UnsupportedValue, handler, resource
from flowq.agents import Agent, ScriptedChatClient
from tests.graph.builders import refused, starting
from tests.support.shapes import echo


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)

    def put(self, item):
        self.items.append(item)


class Desk(Executor):
    """Its handler calls whatever `connect` makes of it."""

    opened: ClassVar[list[str]] = []

    def __init__(self, connect=lambda self: self.note, id="desk"):
        super().__init__(id)
        self.notes, self.drawers, self.cart = [], {"top": []}, Cart()
        self.count, self.most, self.headers = 0, 3, {"accept": "text"}
        self.action = connect(self)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def shop(self, text):
        self.cart.put(text)

    def file(self, text):
        self.drawers["top"] = [text]

    def has_room(self, text):
        return len(text) < self.most

    def is_full(self, _):
        return self.count >= self.most

    @handler
    def handle(self, text: str) -> list[str]:
        self.count += 1
        action = self.action
        while not callable(action):
            action = action[0]
        action(text)
        return [*self.notes, *self.drawers.get("top", ()), *self.cart.items]


class Helper:
    __slots__ = ("__dict__", "desk")

    def __init__(self, desk):
        self.desk, self.lock, self.calls = desk, threading.Lock(), 0

    def note(self, text):
        with self.lock:
            self.desk.note(text)

    def count(self, _):
        self.calls += 1


class Closing(Helper):
    def __del__(self):
        pass


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def recursive(desk):
    def note(text, times=1):
        return note(text, times - 1) if times else desk.note(text)

    return note


def steps(node, *texts):
    """One run's last result."""
    stored = None
    for text in texts:
        copy = node.attributes.restore(stored)
        result = node.handlers[0].function(copy, text)
        stored = node.attributes.changes(copy, may_change=True)
    return result


WAYS = {
    "a bound method": lambda self: self.note,
    "nested containers": lambda self: {0: [(self.note, "data")]},
    "a closure": lambda self: lambda text: self.note(text),
    "a recursive closure": recursive,
    "a default": lambda self: lambda text, desk=self: desk.note(text),
    "a keyword default": lambda self: lambda text, *, desk=self: desk.note(text),
    "a partial of a method": lambda self: functools.partial(self.note),
    "a partial's argument": lambda self: functools.partial(Desk.note, self),
    "a partial's keyword": lambda self: functools.partial(lambda t, desk: desk.note(t), desk=self),
    "a decorator": lambda self: decorated(self.note),
    "a helper object": lambda self: Helper(self).note,
    "another executor": lambda self: FunctionExecutor(self.note),
    "a method of a list": lambda self: self.notes.append,
    "a method of a record": lambda self: self.cart.put,
    "a part of a dict": lambda self: self.drawers["top"].append,
    "a part of a record": lambda self: functools.partial(list.append, self.cart.items),
}


@pytest.mark.parametrize("way", WAYS)
def test_what_leads_to_the_executor_acts_on_the_runs_own_copy(way):
    desk = Desk(WAYS[way])
    node = starting(desk).build().start_node
    assert steps(node, "a", "b") == ["a", "b"]
    assert steps(node, "c") == ["c"]
    assert (desk.notes, desk.drawers, desk.cart) == ([], {"top": []}, Cart())


def test_what_does_not_lead_to_the_executor_stays_shared():
    heard = []
    node = starting(Desk(lambda self: lambda text: heard.append((self.count, text)))).build()
    steps(node.start_node, "a", "b")
    assert heard == [(1, "a"), (2, "b")]


def test_a_part_that_the_run_has_dropped_is_not_taken_from_the_original():
    def connect(self):
        top = self.drawers["top"]
        return lambda text: (top.append(text), self.drawers.clear())

    desk = Desk(connect)
    assert steps(starting(desk).build().start_node, "a", "b") == []
    assert desk.drawers == {"top": []}


def test_a_change_to_a_helper_that_is_made_for_each_step_is_not_lost_in_silence():
    node = starting(Desk(lambda self: Helper(self).count)).build().start_node
    with pytest.raises(UnsupportedValue, match=r"Helper\.calls was set"):
        steps(node, "a")


@pytest.mark.parametrize(
    "connect",
    [
        lambda self: functools.cache(self.note),
        lambda self: functools.partial(Desk.note, weakref.proxy(self)),
        lambda self: (self.note(text) for text in "ab").send,
        lambda self: Closing(self).note,
    ],
)
def test_what_leads_to_the_executor_and_cannot_be_copied_is_refused(connect):
    refused(starting(Desk(connect)), r"self\.action leads back to the executor")


def test_a_container_of_functions_that_holds_itself_is_refused():
    actions = [len]
    actions.append(actions)
    refused(starting(Desk(lambda self: actions)), "'desk' has an attribute that holds itself")


def test_an_object_that_holds_the_executor_is_refused_also_as_a_resource():
    refused(starting(Desk(Helper)), r"self\.action has the type .*Helper")
    for connect in (
        lambda self: resource(lambda: Helper(self)),
        lambda self: resource(functools.partial(Helper, self)),
    ):
        refused(starting(Desk(connect)), "factory of a resource passes on <Desk 'desk'>")


def note_globally(text):
    GLOBAL.note(text)


GLOBAL = Desk(lambda self: note_globally)
REGISTRY = {}


def registered(desk):
    REGISTRY["note"] = desk.note
    return lambda text: REGISTRY["note"](text)


def beside(desk, other):
    start = echo("start")
    return starting(start).add_fan_out_edges(start, [desk, other])


def agent(*tools):
    return Agent(ScriptedChatClient([]), name="agent", tools=tools)


class Running(FunctionExecutor):
    def __init__(self):
        super().__init__(self.run)
        self.total = 0

    def run(self, n):
        self.total += n


@pytest.mark.parametrize(
    ("define", "attribute"),
    [
        (lambda desk: starting(GLOBAL), "notes"),
        (lambda desk: starting(Desk(registered)), "notes"),
        (lambda desk: starting(Desk(lambda self: resource(lambda: agent(self.note)))), "notes"),
        (lambda desk: starting(Running()), "total"),
        (lambda desk: starting(FunctionExecutor(desk.note)), "notes"),
        (lambda desk: starting(FunctionExecutor(desk.shop)), "cart"),
        (lambda desk: starting(FunctionExecutor(desk.file)), "drawers"),
        (lambda desk: starting(FunctionExecutor(Helper(desk).note)), "notes"),
        (lambda desk: starting(agent(desk.note)), "notes"),
        (lambda desk: beside(desk, Desk(lambda self: desk.note, "other")), "notes"),
        (lambda desk: beside(desk, FunctionExecutor(lambda _: desk.count, "read")), "count"),
        (
            lambda desk: beside(desk, echo("b", limit=Limit("l", rate="1/s", key=desk.is_full))),
            "count",
        ),
        (lambda desk: starting(desk).add_edge(desk, echo("b"), desk.is_full), "count"),
    ],
)
def test_code_that_would_use_the_state_of_the_original_is_refused(define, attribute):
    refused(define(Desk()), rf"would use \.{attribute} of <\w+ '\w+'> itself")


@pytest.mark.parametrize(
    "define",
    [
        lambda desk: starting(desk).add_edge(desk, echo("b"), desk.has_room),
        lambda desk: starting(desk).add_edge(desk, echo("b"), lambda ids: desk.id in ids),
        lambda desk: beside(desk, FunctionExecutor(lambda text: desk.opened.append(text), "b")),
        lambda desk: beside(desk, Desk(lambda self: lambda _: (desk.id, self.count), "other")),
        lambda desk: beside(echo("a"), Desk(lambda self: resource(lambda: dict(self.headers)))),
    ],
)
def test_code_may_read_the_id_and_the_constants_of_the_original(define):
    assert len(define(Desk()).build().nodes) > 1
