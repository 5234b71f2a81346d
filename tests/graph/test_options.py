"""The numbers, names and options that are given when defining. No Redis is involved."""

import sys
import threading

import pytest

from flowq import (
    Executor,
    InvalidInput,
    Limit,
    Retry,
    RetryAfter,
    TelemetryOptions,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from flowq.engine.problems import describe_error
from tests.graph.builders import starting
from tests.support.shapes import echo


@pytest.mark.parametrize(
    ("rate", "parsed"),
    [("10/s", (10, 1)), ("500 / min", (500, 60)), ("3/10s", (3, 10)), ("1/hours", (1, 3600))],
)
def test_a_rate_is_a_count_per_window(rate, parsed):
    assert Limit("api", rate=rate).starts_per_window() == parsed


@pytest.mark.parametrize(
    "rate", ["10", "ten/s", "0/s", "-1/s", "1.5/s", "1/0s", "5/ms", "1/week", 10]
)
def test_a_rate_that_does_not_parse_is_refused_by_name(rate):
    with pytest.raises(InvalidInput, match=f"Limit 'api' is {rate!r}"):
        Limit("api", rate=rate)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Retry(0),
        lambda: Retry(2, backoff=-1),
        lambda: Retry(2, on="ValueError"),
        lambda: RetryAfter(float("nan")),
        lambda: Limit("api"),
        lambda: Limit("api", concurrency=0),
        lambda: echo("a", timeout=0),
        lambda: echo("a", retry=3),
        lambda: echo("a", limit="api"),
        lambda: echo(""),
        lambda: starting(echo("a"), version="2"),
        lambda: starting(echo("a"), retention=0),
        lambda: starting(echo("a")).build().submit(1, delay=-1),
        lambda: starting(echo("a")).build().submit(1, run_id="two\nlines"),
        lambda: starting(echo("a")).build().submit(1, idle_timeout=5),
        lambda: starting(echo("a")).build().submit(threading.Lock()),
    ],
)
def test_an_option_that_breaks_its_rule_is_refused_at_once(make):
    with pytest.raises(InvalidInput):
        make()


def test_back_off_doubles_up_to_a_cap_and_stops_with_the_attempts():
    retry = Retry(2000, backoff=2)
    for failures, least in [(0, 2), (1, 4), (3, 16), (1500, 600)]:
        assert least <= retry.delay(ValueError(), failures) <= least * 1.1
    assert retry.delay(ValueError(), 1999) is None


class Unprintable:
    def __repr__(self):
        raise RuntimeError


a, b, c = echo("a"), echo("b"), echo("c")
ENORMOUS = [10**400, -(10**5000), 2**160, "x" * 10**6, [[b"x" * 999] * 999] * 999, Unprintable()]
OPTIONS = {
    "id": lambda value: echo(value),
    "queue": lambda value: echo("a", queue=value),
    "timeout": lambda value: echo("a", timeout=value),
    "retry": lambda value: echo("a", retry=value),
    "limit": lambda value: echo("a", limit=value),
    "attempts": lambda value: Retry(value),
    "backoff": lambda value: Retry(2, backoff=value),
    "on": lambda value: Retry(2, on=value),
    "delay": lambda value: RetryAfter(value),
    "concurrency": lambda value: Limit("api", concurrency=value),
    "rate": lambda value: Limit("api", rate=value),
    "key": lambda value: Limit("api", rate="1/s", key=value),
    "name": lambda value: starting(a, name=value),
    "version": lambda value: starting(a, version=value),
    "max_iterations": lambda value: starting(a, max_iterations=value),
    "retention": lambda value: starting(a, retention=value),
    "executor": lambda value: starting(value),
    "function": lambda value: executor(value),
    "workflow": lambda value: WorkflowExecutor(value, "child"),
    "condition": lambda value: starting(a).add_edge(a, b, value),
    "switch": lambda value: starting(a).add_switch_case_edge_group(a, value),
    "wait": lambda value: starting(a).add_fan_in_edges([a], b, wait=value),
    "map's concurrency": lambda value: starting(a).add_map_edges(a, b, c, value),
    "source_name": lambda value: TelemetryOptions(source_name=value),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_an_enormous_value_is_refused_briefly_and_by_name(option):
    for value in ENORMOUS:
        with pytest.raises(InvalidInput, match=option) as refusal:
            OPTIONS[option](value)
        assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    "rate",
    ["1/1000000000000day", f"{2**64}/s", "9" * 5000 + "/s", "1/0.0000001s", "1/" + " " * 10**5],
    ids=lambda rate: rate[:20],
)
def test_a_rate_that_redis_cannot_keep_is_refused(rate):
    with pytest.raises(InvalidInput, match=r"The rate of Limit 'api' is .{,90} but must"):
        Limit("api", rate=rate)


def test_the_largest_index_may_stand_for_no_limit():
    assert starting(a, max_iterations=sys.maxsize).build().max_iterations == sys.maxsize


class Custom(Executor):
    pass


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda: executor(retries=3)(len), "no option 'retries'. Did you mean retry="),
        (lambda: echo("a", inputs=str), "no option 'inputs'. Did you mean input="),
        (lambda: Custom("a", colour=1), "Custom has no option 'colour'. It takes id, queue, "),
        (lambda: WorkflowExecutor(starting(a).build(), "w", queu="q"), "Did you mean queue="),
        (lambda: handler(timeout=3), "handler has no option 'timeout'"),
        (lambda: response_handler(responses=int), "Did you mean response="),
        (lambda: starting(a, verison=2), "WorkflowBuilder has no option 'verison'.* version="),
        (lambda: starting(a).add_edge(a, b, when=bool), "add_edge has no option 'when'"),
        (lambda: starting(a).add_map_edges(a, b, c, on_errors="fail"), "Did you mean on_error="),
        (lambda: Retry(3, back_off=1), "Did you mean backoff="),
        (lambda: Limit("api", rates="1/s"), "Did you mean rate="),
        (lambda: TelemetryOptions(**{"x" * 10**6: True}), r"no option '.{,80}'\. It takes"),
    ],
)
def test_an_unknown_option_is_refused_with_the_nearest_known_one(define, expected):
    with pytest.raises(InvalidInput, match=expected):
        define()


def group(*errors):
    return BaseExceptionGroup("unhandled errors in a TaskGroup", errors)


class Rejections(ExceptionGroup):
    pass


@pytest.mark.parametrize(
    ("on", "error", "least"),
    [
        (ConnectionError, group(ConnectionResetError()), 2),
        ((OSError, KeyError), group(group(OSError(), group(KeyError())), OSError()), 2),
        (ConnectionError, group(ConnectionError(), ValueError()), None),
        (Exception, group(ValueError(), SystemExit()), None),
        (Rejections, group(Rejections("rejected", [ValueError()])), 2),
        (Exception, group(RetryAfter(0.5)), 0.5),
        (RetryAfter, group(RetryAfter(7), group(RetryAfter(30))), 30),
        (ConnectionError, group(RetryAfter(30), ConnectionError()), 30),
        (ConnectionError, group(RetryAfter(0), ConnectionError()), 2),
        (RetryAfter, group(RetryAfter(1), ValueError()), None),
    ],
)
def test_a_group_is_retried_if_all_in_it_would_be_and_after_the_longest_wait(on, error, least):
    delay = Retry(2, backoff=2, on=on).delay(error, 0)
    assert delay is None if least is None else least <= delay <= least * 1.1


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (group(group(ConnectionError("db"))), "ConnectionError", "db"),
        (group(RetryAfter(1, "busy"), OSError("db")), "OSError", "db\nAlso RetryAfter: busy"),
        (group(*[OSError("x")] * 100), "OSError", "x" + "\nAlso OSError: x" * 5 + "\nAnd 94 more."),
        (Rejections("no", [OSError("x")]), "Rejections", "no (1 sub-exception)\nAlso OSError: x"),
    ],
)
def test_the_error_of_a_group_names_what_is_in_it(error, kind, message):
    assert describe_error(error)[:2] == (kind, message)
