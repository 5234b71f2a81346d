"""Whatever provider a program has, its runs are traced where they can be, and never fail for it."""

import json
from collections import Counter

import pytest

from tests.support import probe
from tests.telemetry.scripts import run_script
from tests.telemetry.traces import DIAMOND, Trace

LOCAL = """
import asyncio, contextlib, json, flowq
from flowq.telemetry import installed
from tests.telemetry import flows, foreign

def use(provider):
    installed.offer("traces", provider)
    if hasattr(provider, "get_meter"):
        installed.offer("metrics", provider)
    return provider

def diamond():
    run = flows.diamond.submit("go")
    assert run.result(timeout=20).get_outputs() == ["Qux"]
    return int(run.trace_id, 16)

def run_a_bit_of_everything():
    from flowq.agents import Agent, OpenTelemetryChatClient, ScriptedChatClient
    flows.diamond_of("built-here")
    asking = flows.revealing.submit("May I?")
    asking.result(timeout=20)
    asking.respond("q", "raise it")
    try:
        asking.result(timeout=20)
    except flowq.RunFailed as failure:
        assert "raise it" in str(failure), failure
    else:
        assert False
    assert flows.retried.submit(1).result(timeout=20).get_outputs() == ["Next"]
    assert flows.nested.submit("go").result(timeout=20).get_outputs() == ["Qux"]
    agent = Agent(OpenTelemetryChatClient(ScriptedChatClient(["Hello"])), name="greeter")
    assert asyncio.run(agent.run("Hi")).text == "Hello"
    flush_telemetry()
"""


@pytest.fixture
def run_locally(folder):
    return lambda code, env=(): run_script(LOCAL + code, {probe.FOLDER: str(folder)} | dict(env))


def test_logfire_in_a_client_and_a_prefork_worker_gets_the_whole_trace(fleet, collector):
    env = collector.env("http/protobuf")
    imports = {"FLOWQ_IMPORTS": "tests.telemetry.with_logfire,tests.telemetry.flows"}
    worker = fleet.start_worker("-Q", "flowq,other", "-P", "prefork", "-c", "1", env=env | imports)
    code = """
        from tests.telemetry import with_logfire, flows
        with span("GET /order"):
            run = flows.diamond.submit("go")
        run.result(timeout=20)
        print(run.trace_id)
    """
    client = run_script(code, fleet.env | env)
    trace = Trace(collector, client.stdout.strip(), 13)
    assert worker.stop() == 0

    assert trace.tree() - DIAMOND == Counter(
        [("GET /order", None), ("workflow.session", "GET /order")]
    )
    assert trace.senders(trace.step("Qux")) == ["Bar", "Baz"]
    assert collector.points("flowq.step.duration", executor="Qux")
    assert "Traceback" not in worker.log() + client.stderr


def test_logfire_traces_a_model_call_and_still_traces_once_it_is_configured_again(run_locally):
    code = """
import logfire
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
for _ in range(2):
    kept = SimpleSpanProcessor(exporter := InMemorySpanExporter())
    logfire.configure(send_to_logfire=False, console=False, additional_span_processors=[kept])
    with flowq.local():
        run_a_bit_of_everything()
    names = {span.name for span in exporter.get_finished_spans()}
    assert {"workflow.build", "workflow.session", "invoke_agent greeter", "chat"} <= names, names
"""
    assert "telemetry is lost" not in run_locally(code).stderr


def test_a_provider_that_picks_its_own_ids_gets_one_trace_with_every_parent_and_link(run_locally):
    code = """
provider = use(foreign.Provider())
with flowq.local():
    trace_id = diamond()
names = {span.id: span.name for span in provider.spans if span.trace_id == trace_id}
assert provider.measurements > 0
print(json.dumps([
    (span.name, span.parent and names[span.parent], [names[id] for id in span.linked])
    for span in provider.spans
]))
"""
    spans = json.loads(run_locally(code).stdout)
    flattened = [
        (name, parent if name == "message.send" else "workflow.submit")
        for name, parent in DIAMOND.elements()
    ]
    assert Counter((name, parent) for name, parent, _ in spans) == Counter(
        [("workflow.submit", 0), *flattened]
    )
    assert ["executor.process Qux", "workflow.submit", ["message.send"] * 2] in spans


def test_no_method_of_a_provider_can_fail_a_build_a_submit_a_run_or_a_model_call(run_locally):
    code = """
with flowq.local():
    for method in (
        "get_tracer start_span get_span_context is_recording set_attribute set_status add_event "
        "end get_meter create add force_flush"
    ).split():
        use(foreign.Provider(broken=method))
        run_a_bit_of_everything()
"""
    assert run_locally(code).stderr.count("Some telemetry is lost") == 1


def test_a_sampler_processor_or_source_of_ids_that_raises_costs_a_run_no_span(run_locally):
    code = """
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

class Broken:
    def __getattr__(self, name):
        raise RuntimeError(name)

def raising(hook):
    return type("Raising", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})()

for options, processor in [
    ({"sampler": Broken()}, SpanProcessor()),
    ({"id_generator": Broken()}, SpanProcessor()),
    ({}, raising("on_start")),
    ({}, raising("on_end")),
]:
    provider = use(TracerProvider(shutdown_on_exit=False, **options))
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    provider.add_span_processor(processor)
    with flowq.local():
        trace_id = diamond()
        run_a_bit_of_everything()
    print(sum(span.context.trace_id == trace_id for span in exporter.get_finished_spans()))
"""
    assert run_locally(code).stdout.split() == ["12"] * 4


def test_a_provider_that_is_switched_off_and_odd_baggage_fail_no_run(run_locally):
    code = """
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
with flowq.local():
    for provider in (trace.NoOpTracerProvider(), TracerProvider(), object()):
        use(provider)
        for value in ("\\udc80", flows.Unprintable()):
            context.attach(baggage.set_baggage("odd", value))
            print(diamond())
"""
    assert len(set(run_locally(code, {"OTEL_SDK_DISABLED": "true"}).stdout.split())) == 6


def test_celerys_instrumentation_turned_on_late_spares_steps_and_doubles_no_task(
    collector, run_locally
):
    code = """
from opentelemetry.instrumentation.celery import CeleryInstrumentor
with flowq.local():
    CeleryInstrumentor().instrument()
    flows.sending.submit("go").result(timeout=20)
    flows.submit_diamond.delay().get(timeout=20)
"""
    run_locally(code, collector.env())
    tasks = Counter((span.name, span.scope) for span in collector.spans if "/" in span.name)
    assert tasks == {
        (f"{action}/submit_diamond", "opentelemetry.instrumentation.celery"): 2
        for action in ("apply_async", "run")
    }
