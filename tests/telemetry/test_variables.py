"""One bad `OTEL_*` variable is ignored, and the others hold."""

import os

import pytest
from opentelemetry import environment_variables as api_variables
from opentelemetry.sdk import environment_variables as sdk_variables

from flowq.telemetry import faults, variables
from flowq.telemetry.destinations import Destinations
from tests.telemetry.scripts import run_script

ALL_THREE = "logging.basicConfig(); ensure_telemetry(); ensure_telemetry(); emit()"


def received(collector):
    """Whether each signal of `emit()` has arrived."""
    logged = "about work" in [log.body for log in collector.logs]
    return len(collector.spans) == 1, collector.total("flowq.retries") == 1, logged


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(faults, "_quiet_until", {})
    return os.environ


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_METRICS_EXPORTER", "logging"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many"),
        ("OTEL_PROPAGATORS", "b4"),
    ],
)
def test_a_bad_variable_is_named_once_and_all_three_signals_arrive(collector, variable, value):
    done = run_script(f"import flowq; flowq.app; {ALL_THREE}", collector.env() | {variable: value})
    [warning] = [line for line in done.stderr.splitlines() if "about work" not in line]
    assert f"Ignoring {value!r} in {variable}, which must be" in warning
    assert received(collector) == (True, True, True)


@pytest.mark.parametrize(
    ("protocol", "value"),
    [
        ("grpc", "nonsense"),
        ("http/protobuf", "nonsense"),
        ("grpc", "-1"),
        ("grpc", "9" * 400),
        ("grpc", " "),
    ],
    ids=["text", "text by http", "negative", "huge", "blank"],
)
def test_every_standard_variable_can_be_bad_at_once(collector, protocol, value):
    names = {
        name
        for module in (api_variables, sdk_variables)
        for name in vars(module).values()
        if isinstance(name, str)
    }
    # Any text is a host or a file, so these would send the test's telemetry elsewhere.
    places = ("ENDPOINT", "HOST", "CERTIFICATE", "KEY", "INSECURE")
    bad = {name: value for name in names if name.startswith("OTEL_") and not name.endswith(places)}
    assert len(bad) > 50
    chosen = {
        name: collector.env(protocol)[name]
        for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL")
    }
    done = run_script(ALL_THREE, bad | chosen)
    assert received(collector) == (True, True, True), done.stderr


def test_good_values_that_the_sdk_would_raise_on_work(collector):
    good = {"OTEL_EXPORTER_OTLP_COMPRESSION": "none", "OTEL_BSP_MAX_QUEUE_SIZE": "100"}
    done = run_script(
        ALL_THREE, collector.env() | good | {"OTEL_METRICS_EXEMPLAR_FILTER": "ALWAYS_OFF"}
    )
    assert done.stderr == "WARNING:shop:about work\n"
    assert received(collector) == (True, True, True)


def test_an_exporter_or_a_provider_that_cannot_be_loaded_costs_only_itself(collector, folder):
    (about := folder / "broken-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(
        "[opentelemetry_traces_exporter]\nbroken = gone:Exporter\n"
        "[opentelemetry_meter_provider]\nbroken = gone:Provider\n"
    )
    env = {"PYTHONPATH": str(folder), "OTEL_TRACES_EXPORTER": "broken,otlp"}
    env["OTEL_PYTHON_METER_PROVIDER"] = "broken"
    assert "No module named 'gone'" in run_script(ALL_THREE, collector.env() | env).stderr
    assert received(collector) == (True, True, True)


def test_the_good_items_of_a_list_stay_and_no_secret_is_logged(environment, caplog):
    environment |= {
        "OTEL_PROPAGATORS": "tracecontext, b4",
        "OTEL_EXPORTER_OTLP_HEADERS": "team=Shop,Authorization: Bearer canary",
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "http://user:canary@collector:port",
        "OTEL_TRACES_EXPORTER": "jeager,Console",
        "OTEL_EXPORTER_PROMETHEUS_PORT": "70000",
    }
    variables.remove_bad_ones()
    assert {name: environment[name] for name in environment if "OTEL" in name} == {
        "OTEL_PROPAGATORS": "tracecontext",
        "OTEL_EXPORTER_OTLP_HEADERS": "team=Shop",
        "OTEL_TRACES_EXPORTER": "jeager,Console",
    }
    assert Destinations().exporters("traces") == ["console"]
    assert (len(caplog.records), "canary" in caplog.text) == (5, False)
