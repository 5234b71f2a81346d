"""Traces and metrics stay whole however workers are set up, forked or lost."""

import signal

import pytest

from tests.support import probe
from tests.support.collector import Collector
from tests.support.fleet import eventually
from tests.support.jaeger import Jaeger
from tests.telemetry import flows, own_metrics
from tests.telemetry.scripts import run_script
from tests.telemetry.traces import DIAMOND, Trace, start_near_and_far

BOTH_QUEUES = ("-Q", "flowq,other")
PREFORK = (*BOTH_QUEUES, "-P", "prefork", "-c", "2")


def finished(run):
    run.result(timeout=60)
    return run.trace_id


def test_jaeger_has_the_tree_links_and_processes_of_a_run_whose_submitter_left(fleet):
    submit = (
        "from tests.telemetry import flows, own_metrics; print(flows.diamond.submit('go').trace_id)"
    )
    with Jaeger() as jaeger:
        trace_id = run_script(submit, fleet.env | jaeger.env(), prelude="").stdout.strip()
        near, far = start_near_and_far(fleet, jaeger.env())
        trace = jaeger.query(trace_id, spans=12)

    spans = {span["spanID"]: span for span in trace["spans"]}
    by_name = {span["operationName"]: span for span in trace["spans"]}

    def referred(span, kind):
        return [spans[ref["spanID"]] for ref in span["references"] if ref["refType"] == kind]

    def parent(span):
        return next((each["operationName"] for each in referred(span, "CHILD_OF")), None)

    def pid(span):
        tags = trace["processes"][span["processID"]]["tags"]
        return next(tag["value"] for tag in tags if tag["key"] == "process.pid")

    bar, baz, qux = (by_name[f"executor.process {id}"] for id in ("Bar", "Baz", "Qux"))
    tree = [(span["operationName"], parent(span)) for span in trace["spans"]]
    assert sorted(tree, key=str) == sorted(DIAMOND.elements(), key=str)
    assert [[parent(send) for send in referred(s, "FOLLOWS_FROM")] for s in (bar, baz, qux)] == [
        ["executor.process Foo"],
        ["executor.process Foo"],
        ["executor.process Bar", "executor.process Baz"],
    ]
    assert [pid(bar), pid(baz)] == [near.pid, far.pid]
    assert [span["warnings"] for span in trace["spans"]] == [None] * 12
    assert "Dropping" not in fleet.logs()


def test_an_example_prints_the_link_to_its_trace(collector):
    code = """
        import runpy
        sys.argv.append("--local")
        runpy.run_path("workers/triage.py", run_name="__main__")
    """
    printed = run_script(code, collector.env() | {"FLOWQ_JAEGER_URL": "http://jaeger"}).stdout
    link = printed.split()[-1]
    assert collector.trace(link.removeprefix("http://jaeger/trace/"))


def test_client_and_worker_in_one_process_give_the_same_tree_as_in_two(collector):
    code = """
        import flowq
        from tests.telemetry import flows, own_metrics
        with flowq.local():
            run = flows.diamond.submit("go")
            run.result()
        print(run.trace_id)
    """
    trace_id = run_script(code, collector.env("http/protobuf")).stdout.strip()
    assert Trace(collector, trace_id, 12).tree() == DIAMOND


def test_every_span_and_count_arrives_from_children_that_run_one_task_each(fleet, collector):
    worker = fleet.start_worker(*PREFORK, "--max-tasks-per-child=1", env=collector.env())
    runs = [flows.diamond.submit("go") for _ in range(3)]
    trace_ids, curious = [*map(finished, runs)], finished(flows.curious.submit("go"))
    assert worker.stop() == 0

    assert "ERROR" not in worker.log()
    traces = [Trace(collector, id, 12) for id in trace_ids]
    assert [trace.tree() for trace in traces] == [DIAMOND] * 3
    assert len({span.pid for trace in traces for span in trace.named("executor.process")}) == 12
    lookups = Trace(collector, curious, 8).named("lookup")
    assert [log.span_id for log in collector.logs if log.scope == "shop"] == [s.id for s in lookups]
    assert collector.total("flowq.runs", workflow="diamond", outcome="completed") == 3
    assert collector.total("flowq.step.duration", workflow="diamond") == 12
    assert collector.total("flowq.deliveries", workflow="diamond") == 9
    assert {point.resource["process.pid"] for point in collector.points("flowq.runs")} == {
        worker.pid
    }


@pytest.mark.parametrize("pool", [BOTH_QUEUES, PREFORK], ids=["asyncio", "prefork"])
def test_an_instrumented_worker_gives_no_doubled_or_stray_spans(fleet, collector, pool):
    imports = {"FLOWQ_IMPORTS": "tests.telemetry.instrumented,tests.telemetry.flows"}
    worker = fleet.start_worker(*pool, env=collector.env() | imports)
    diamond, sending = finished(flows.diamond.submit("go")), finished(flows.sending.submit("go"))
    Trace(collector, sending, 17)
    assert worker.stop() == 0

    assert Trace(collector, diamond, 12).tree() == DIAMOND
    others = {span.name for span in collector.spans if span.trace_id not in (diamond, sending)}
    assert others == {"workflow.build"}
    assert all(span.resource["own"] for span in collector.spans)
    assert collector.total("flowq.runs") == 3


@pytest.mark.parametrize("set_up", ["flows", "instrumented"], ids=["flowq's", "the program's"])
def test_a_programs_own_instruments_are_one_set_of_series_under_prefork(fleet, collector, set_up):
    imports = {"FLOWQ_IMPORTS": f"tests.telemetry.{set_up},tests.telemetry.own_metrics"}
    worker = fleet.start_worker(*PREFORK, "--max-tasks-per-child=1", env=collector.env() | imports)
    for weight in range(1, 5):
        Trace(collector, finished(own_metrics.counting.submit(weight)), 3)
    assert worker.stop() == 0

    names = ("orders", "weights", "last.weight", "flowq.runs")
    points = [point for name in names for point in collector.points(name)]
    assert [(point.value, point.sum) for point in points] == [
        (104, None),
        (5, 110),
        (4, None),
        (4, None),
    ]
    assert [
        line for line in worker.log().splitlines() if "WARNING" in line or "ERROR" in line
    ] == []


def test_a_provider_that_cuts_links_is_warned_of_once(fleet, collector):
    env = collector.env() | {"OTEL_SPAN_LINK_COUNT_LIMIT": "1"}
    worker = fleet.start_worker(env=env)
    Trace(collector, finished(flows.joins.submit("go")), 24)
    assert worker.log().count("Raise OTEL_SPAN_LINK_COUNT_LIMIT") == 1


def test_celery_task_spans_go_around_steps_within_the_runs_trace(fleet, collector):
    fleet.start_worker(*BOTH_QUEUES, "-I", "tests.telemetry.task_spans", env=collector.env())
    trace = Trace(collector, finished(flows.diamond.submit("go")), 19)

    tree = trace.tree()
    assert tree["run/flowq.execute", "workflow_invoke"] == 4
    assert tree["run/flowq.dispatch", "workflow_invoke"] == 3
    assert tree["executor.process Qux", "run/flowq.execute"] == 1
    assert tree["edge_group.process FanInEdgeGroup", "run/flowq.dispatch"] == 2
    assert {span.resource["service.name"] for span in trace.spans} == {"tasks-too"}


def test_a_sub_workflow_whose_worker_is_killed_is_still_one_trace(fleet, collector):
    _, far = start_near_and_far(fleet, collector.env())
    run = flows.parent.submit("held")
    eventually(lambda: probe.marks("held"))
    far.kill()
    probe.open_gate("held")
    fleet.start_worker("-Q", "other", env=collector.env())
    trace = Trace(collector, finished(run), 7)

    assert trace.tree()["workflow.session", "executor.process Child"] == 1
    assert list(trace.step("Far").events) == ["flowq.worker_lost"]
    assert trace.errors() == {}
    collector.wait(lambda: collector.total("flowq.lost_attempts", executor="Far") == 1)


def test_a_child_that_dies_in_mid_step_leaves_no_step_in_flight(fleet, collector):
    worker = fleet.start_worker(*PREFORK, env=collector.env())
    trace = Trace(collector, finished(flows.crashing.submit(1)), 3)
    assert worker.stop() == 0

    assert list(trace.step("Fatal").events) == ["flowq.worker_lost"]
    assert [point.value for point in collector.points("flowq.steps.in_flight")] == [0]
    assert collector.total("flowq.lost_attempts") == 1


def test_a_step_that_runs_in_isolation_is_counted_by_its_worker(fleet, collector):
    workers = fleet.start_workers(3, env=collector.env())
    trace = Trace(collector, finished(flows.crashing.submit(2)), 3)

    [survivor] = [worker for worker in workers if worker.process.poll() != -signal.SIGKILL]
    [counted] = collector.wait(lambda: collector.points("flowq.runs"))
    assert counted.resource["process.pid"] == survivor.pid != trace.step("Fatal").pid


def test_a_collector_that_never_answers_holds_up_neither_runs_nor_exit(fleet):
    with Collector(stalled=True) as stalled:
        env = stalled.env() | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        worker = fleet.start_worker(*PREFORK, "--max-tasks-per-child=1", env=env)
        for run in [flows.diamond.submit("go") for _ in range(3)]:
            assert run.result(timeout=30).get_outputs() == ["Qux"]
        assert worker.stop() == 0
    assert "Traceback" not in worker.log()
