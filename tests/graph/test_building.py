"""What the builder refuses. No Redis is involved."""

import threading
from dataclasses import dataclass

import pytest

from flowq import (
    Case,
    Default,
    Executor,
    Failed,
    FunctionExecutor,
    InvalidInput,
    InvalidWorkflow,
    Limit,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from tests.graph.builders import refused, starting, takes
from tests.support.shapes import echo


def test_two_executors_cannot_share_an_id():
    first = echo("a")
    refused(starting(first).add_edge(first, echo("a")), "Two executors have the id 'a'")


def test_an_edge_cannot_be_added_twice():
    a, b = echo("a"), echo("b")
    refused(starting(a).add_edge(a, b).add_fan_out_edges(a, [b]), "'a' -> 'b' is there 2 times")


def test_every_executor_must_be_reachable():
    a, b, c = echo("a"), echo("b"), echo("c")
    refused(starting(a).add_edge(b, c), "No path leads from 'a' to 'b', 'c'")
    refused(starting(a, output_from=[b]), "No path leads from 'a' to 'b'")


def test_an_edge_whose_types_cannot_match_names_both_ends_and_types():
    a, b = takes("a", str, int), takes("b", str)
    refused(starting(a).add_edge(a, b), "'a' sends int, and 'b' needs str")


def test_a_joins_target_must_take_a_list_of_what_its_sources_send():
    a = takes("a", str, int)
    refused(starting(a).add_fan_in_edges([a], takes("b", int)), r"Declare .* list\[int\]")
    refused(starting(a).add_fan_in_edges([a], takes("b", list[str])), "'b' needs str")


def test_a_declared_type_must_be_one_that_can_be_carried():
    class Connection:
        pass

    refused(starting(takes("a", Connection)), "Executor 'a'.*Connection")


def test_an_attribute_must_be_one_that_can_be_carried():
    class Locked(Executor):
        def __init__(self):
            super().__init__("locked")
            self.lock = threading.Lock()

        @handler
        async def handle(self, message: int) -> None: ...

    refused(starting(Locked()), r"'locked'.*self\.lock.*flowq\.resource")


def test_postponed_annotations_may_name_a_class_of_the_enclosing_function():
    @dataclass
    class Page:
        number: int

    @executor
    async def read(page: "Page", ctx: "WorkflowContext[list[Page]]") -> "None": ...

    assert starting(read).build().start_node.accepts is Page


def test_an_annotation_that_cannot_be_read_says_how_to_give_the_type():
    refused(starting(takes("a", "Missing")), "'Missing'.*input=")


def test_types_given_as_options_replace_the_annotations():
    a = FunctionExecutor(lambda message, ctx: None, "a", input=str, output=int)
    workflow = starting(a).build()
    with pytest.raises(InvalidInput, match=r"The input is int, but 'a', .* takes str"):
        workflow.submit(5)


@pytest.mark.parametrize("function", [lambda: 0, lambda a, b, c: 0, lambda a, *, b: 0])
def test_a_handler_must_take_a_message_and_perhaps_a_context(function):
    refused(starting(FunctionExecutor(function, "a")), r"must take \(message\) or \(message, ctx\)")


def test_an_executor_needs_exactly_one_handler_per_type():
    class Twice(Executor):
        @handler
        async def one(self, message: int) -> None: ...

        @handler
        async def two(self, message: int) -> None: ...

    refused(starting(Twice("twice")), "two handlers for int")
    refused(starting(Executor("none")), "'none' has no handler")


def test_a_plain_function_is_not_an_executor():
    with pytest.raises(InvalidWorkflow, match="Decorate a function with @executor"):
        starting(len)


@pytest.mark.parametrize("kinds", [[Case], [Default], [Case, Default, Default]])
def test_a_switch_needs_cases_and_one_default(kinds):
    cases = [Case(bool, echo("c")) if kind is Case else Default(echo("d")) for kind in kinds]
    a = echo("a")
    with pytest.raises(InvalidWorkflow, match="exactly one Default"):
        starting(a).add_switch_case_edge_group(a, cases)


def test_a_mapper_has_no_other_edges():
    a, mapper, c = echo("a"), echo("mapper"), echo("c")
    refused(starting(a).add_map_edges(a, mapper, c).add_edge(mapper, a), "'mapper' has other edges")


def test_a_map_needs_a_source_that_sends_a_list():
    a = takes("a", str, str)
    refused(starting(a).add_map_edges(a, takes("m", str, int), echo("c")), r"needs list\[str\]")


def test_a_collector_of_errors_must_take_them():
    a, mapper = echo("a"), takes("m", str, int)
    builder = starting(a).add_map_edges(a, mapper, takes("c", list[int]), on_error="collect")
    refused(builder, r"list\[int \| Failed\]")


def test_on_failure_must_take_a_failed():
    refused(starting(echo("a"), on_failure=takes("alert", str)), "takes flowq.Failed")
    assert starting(echo("a"), on_failure=takes("alert", Failed)).build().on_failure.id == "alert"


def test_a_sub_workflow_lends_its_node_its_types():
    child = WorkflowExecutor(starting(takes("inner", str, int)).build(), "child")
    refused(starting(child).add_edge(child, takes("b", str)), "'child' sends int")


def test_a_child_that_can_wait_for_a_person_cannot_hold_a_slot():
    class Asking(Executor):
        @handler
        async def ask(self, message: int) -> None: ...

        @response_handler
        async def hear(self, question: int, answer: bool) -> None: ...

    child = starting(Asking("asking")).build()
    with pytest.raises(InvalidWorkflow, match="'node' has a concurrency limit"):
        WorkflowExecutor(child, "node", limit=Limit("api", concurrency=2))
    assert WorkflowExecutor(child, "node", limit=Limit("api", rate="2/s")).workflow is child


def test_a_child_cannot_wait_for_the_slots_that_its_own_node_holds():
    limit = Limit("api", concurrency=2)
    with pytest.raises(InvalidWorkflow, match="'inner' inside it needs the same limit"):
        WorkflowExecutor(starting(echo("inner", limit=limit)).build(), "node", limit=limit)


def test_one_limit_name_has_one_cap():
    a, b = (echo(f"e{n}", limit=Limit("api", concurrency=n)) for n in (1, 2))
    refused(starting(a).add_edge(a, b), "give Limit 'api' different caps")


def test_a_very_long_chain_builds_without_recursion():
    chain = [echo(f"e{n}") for n in range(3000)]
    assert (
        len(starting(chain[0]).add_chain(chain).add_edge(chain[-1], chain[0]).build().nodes) == 3000
    )
