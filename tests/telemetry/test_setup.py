import json
import socket

import pytest

from flowq.errors import InvalidInput
from flowq.telemetry.destinations import Destinations
from flowq.telemetry.installed import SIGNALS
from flowq.telemetry.setup import configure_telemetry
from tests.support.collector import Collector
from tests.support.ports import free_port
from tests.telemetry.scripts import run_script

PROTOCOLS = ["grpc", "http/protobuf"]
OWN_PROVIDER = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
own = TracerProvider()
own.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(own)
"""


def test_without_a_provider_the_sdk_is_not_even_imported():
    run_script("""
        ensure_telemetry()
        flush_telemetry()
        assert metrics.current() is None
        assert not {"opentelemetry.sdk", "grpc", "celery"} & set(sys.modules)
    """)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_endpoint_in_the_environment_gets_all_three_signals_by_exit(collector, protocol):
    env = collector.env(protocol) | {
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_BSP_SCHEDULE_DELAY": "60000",
    }
    run_script("logging.basicConfig(); ensure_telemetry(); emit()", env)

    [span], [log] = collector.spans, collector.logs
    assert (span.name, span.resource["service.name"]) == ("work", "shop")
    assert (log.body, log.trace_id, log.span_id) == ("about work", span.trace_id, span.id)
    assert collector.total("flowq.retries", workflow="shop", executor="work") == 1


def test_configure_telemetry_replaces_what_an_earlier_build_set_up(collector):
    with Collector() as second:
        done = run_script(
            f"""
            ensure_telemetry()
            early_tracer = trace.get_tracer("early")
            emit("before")
            configure_telemetry("checkout", console=True, otlp_endpoint="{second.http_endpoint}")
            early_tracer.start_span("after").end()
            """,
            collector.env("http/protobuf"),
        )
    assert [span.name for span in collector.spans] == ["before"]
    assert [(s.name, s.resource["service.name"]) for s in second.spans] == [("after", "checkout")]
    assert json.loads(done.stdout)["name"] == "after"


@pytest.mark.parametrize("first", ["", "ensure_telemetry()"], ids=["before", "after"])
def test_a_program_keeps_its_own_provider_set_before_or_after_a_build(collector, first):
    done = run_script(f"{first}\n{OWN_PROVIDER}\nensure_telemetry()\nemit()", collector.env())
    assert json.loads(done.stdout)["name"] == "work"
    assert done.stderr == "about work\n"
    assert collector.spans == []


def test_instruments_made_earlier_follow_configure_telemetry(collector):
    with Collector() as second:
        code = f"""
            from opentelemetry.metrics import Observation, get_meter
            orders = get_meter("shop").create_counter("orders")
            ensure_telemetry()
            get_meter("shop").create_observable_gauge("stock", [lambda _: [Observation(7)]])
            orders.add(1)
            configure_telemetry("checkout", otlp_endpoint="{second.grpc_endpoint}")
            orders.add(2)
        """
        run_script(code, collector.env())
    assert (collector.total("orders"), second.total("orders"), second.total("stock")) == (1, 2, 7)
    assert second.points("orders")[0].resource["service.name"] == "checkout"


def test_a_limit_or_a_processor_added_to_flowqs_provider_applies_to_every_span(collector):
    code = """
        import flowq
        from opentelemetry.sdk.trace import SpanProcessor
        from tests.telemetry import flows

        class Tagging(SpanProcessor):
            def on_start(self, span, parent_context=None):
                span.set_attribute("tag", "mine")

        if "TAG" in os.environ:
            trace.get_tracer_provider().add_span_processor(Tagging())
        with flowq.local():
            (run := flows.diamond.submit("go")).result()
        print(run.trace_id)
    """
    tagged, cut = (
        collector.trace(run_script(code, collector.env() | env).stdout.strip())
        for env in ({"TAG": ""}, {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "2"})
    )
    assert [span.attributes["tag"] for span in tagged] == ["mine"] * 12
    texts = [value for span in cut for value in span.attributes.values() if isinstance(value, str)]
    assert max(map(len, texts)) == 2


def test_sampler_and_limits_come_from_the_environment_and_ids_ignore_random_seed(collector):
    code = """
        import random
        ensure_telemetry()
        links = [trace.Link(trace.SpanContext(1, n + 1, True)) for n in range(500)]
        for _ in range(200):
            random.seed(1)
            trace.get_tracer("script").start_span("join", links=links).end()
    """
    sampler = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.2"}
    run_script(code, collector.env() | sampler)
    assert 1 < len(collector.spans) == len({span.id for span in collector.spans}) < 100
    assert {len(span.links) for span in collector.spans} == {500}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["otlp_proto_grpc"] * 3),
        ({"OTEL_SDK_DISABLED": "TRUE"}, [""] * 3),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, [""] * 3),
        (
            {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "http://c"},
            ["", "", "otlp_proto_grpc"],
        ),
        (
            {
                "OTEL_TRACES_EXPORTER": "otlp, console",
                "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
                "OTEL_METRICS_EXPORTER": "prometheus",
                "OTEL_LOGS_EXPORTER": "none",
            },
            ["otlp_proto_http console", "prometheus", ""],
        ),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://c"} | variables)
    assert [" ".join(Destinations().exporters(signal)) for signal in SIGNALS] == expected


@pytest.mark.parametrize(
    "option",
    [
        {"prometheus_port": 70000},
        {"prometheus_port": True},
        {"otlp_endpoint": "jaeger"},
        {"otlp_endpoint": "http://jaeger:port"},
    ],
)
def test_configure_telemetry_refuses_a_bad_option(option):
    with pytest.raises(InvalidInput, match="must be"):
        configure_telemetry(console=True, **option)


MANY_BATCHES = """
    logging.basicConfig(format="%(name)s %(levelname)s %(message).20s")
    logging.getLogger("shop").propagate = False
    logging.getLogger("shop").handlers = [logging.NullHandler()]
    ensure_telemetry()
    logging.getLogger("other").warning("one line")
    for _ in range(5):
        emit()
        flush_telemetry(0.3)
"""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_that_takes_only_traces_draws_no_warning(protocol):
    with Collector(signals=["traces"]) as collector:
        done = run_script(MANY_BATCHES, collector.env(protocol))
    assert (len(collector.spans), collector.refused > 1) == (5, True)
    assert done.stderr == "other WARNING one line\n"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_that_is_down_draws_one_warning_for_each_signal(collector, protocol):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = collector.env(protocol) | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2",
        }
        done = run_script(MANY_BATCHES, env)
    assert sorted(line.split()[:4] for line in done.stderr.splitlines()) == [
        *(["flowq.telemetry", "WARNING", "Dropping", signal] for signal in sorted(SIGNALS)),
        ["other", "WARNING", "one", "line"],
    ]


def test_a_collector_that_never_answers_does_not_hold_up_exit():
    with Collector(stalled=True) as collector:
        env = collector.env() | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
        done = run_script("ensure_telemetry(); emit(); print('done')", env)
        assert (done.stdout, collector.spans) == ("done\n", [])


def test_a_client_forked_amid_grpc_exports_has_children_that_export_their_own_share(collector):
    code = """
        import threading, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")

        def keep_exporting():
            while not done.is_set():
                with span("busy"):
                    trace.get_tracer_provider().force_flush()

        ensure_telemetry()
        emit("parent")
        done = threading.Event()
        threading.Thread(target=keep_exporting).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                emit("child")
                flush_telemetry(20)
                os._exit(0)
            os.waitpid(child, 0)
        done.set()
    """
    run_script(code, collector.env() | {"OTEL_METRIC_EXPORT_INTERVAL": "60000"})
    assert len({span.pid for span in collector.spans if span.name == "child"}) == 10
    assert [collector.total("flowq.retries", executor=name) for name in ("parent", "child")] == [
        1,
        10,
    ]


def test_a_child_forked_while_a_thread_asks_for_a_tracer_or_a_meter_starts(collector):
    code = """
        import signal, warnings
        from opentelemetry import metrics as otel_metrics
        from flowq.telemetry.installed import logs
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        os.register_at_fork(after_in_child=lambda: signal.alarm(20))

        ensure_telemetry()
        with (
            trace.get_tracer_provider()._tracers_lock,
            otel_metrics.get_meter_provider()._meter_lock,
            logs.get_logger_provider()._active_loggers_lock,
        ):
            if (child := os.fork()) == 0:
                emit("child")
                flush_telemetry(15)
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print(child)
    """
    child = int(run_script(code, collector.env("http/protobuf")).stdout)
    assert [(span.name, span.pid) for span in collector.spans] == [("child", child)]


def test_the_prometheus_endpoint_moves_on_from_a_port_that_is_taken():
    port = free_port()
    code = f"""
        from tests.support.programs import fetch
        logging.basicConfig(handlers=[kept := logging.handlers.BufferingHandler(9)])
        configure_telemetry(prometheus_port={port})
        emit()
        print(fetch(kept.buffer[0].getMessage().split()[-1]))
    """
    with socket.create_server(("127.0.0.1", port)):
        done = run_script(code)
    assert 'flowq_retries_total{executor="work",workflow="shop"} 1.0' in done.stdout
