"""The gauges of waiting runs, and deploy/alerts.yml in a real Prometheus."""

import json
import re

from flowq import WorkflowBuilder
from tests.support import operated
from tests.support.fleet import ROOT, Fleet, eventually
from tests.support.ports import free_port
from tests.support.programs import fetch
from tests.support.prometheus import Prometheus
from tests.support.shapes import echo

keyed = WorkflowBuilder(name="keyed", start_executor=echo("only")).build()


def test_each_alert_fires_on_its_cause_and_only_then(folder):
    rules = (ROOT / "deploy/alerts.yml").read_text()
    (folder / "alerts.yml").write_text(re.sub(r"(for:|>) \d+m?\n", r"\1 0\n", rules))
    port = free_port()
    config = (
        (ROOT / "deploy/prometheus.yml")
        .read_text()
        .replace(": 5s", ": 500ms\n  evaluation_interval: 200ms")
        .replace("/etc/prometheus", str(folder))
        .replace('"worker-1:9464", "worker-2:9464"', f'"127.0.0.1:{port}"')
    )
    env = {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
    with Fleet(folder, [__name__]) as fleet, Prometheus(config=config) as prometheus:

        def firing():
            alerts = json.loads(fetch(f"{prometheus.url}/api/v1/alerts"))["data"]["alerts"]
            return {it["labels"]["alertname"]: it["annotations"] for it in alerts}

        def expect(*names):
            eventually(lambda: firing().keys() == set(names), timeout=60, what=firing)

        expect("FlowqNoWorker")
        fleet.start_worker(env=env)
        expect()

        runs = [operated.approval.submit(item) for item in ("tea", "milk")]
        runs += [keyed.submit(1, key="k", delay=3600), keyed.submit(2, key="k")]
        runs.append(operated.unserved.submit(1))
        expect("FlowqQueueIsBehind", "FlowqRunIsHeldUp", "FlowqRunIsForgotten")
        assert "--waiting-for person" in firing()["FlowqRunIsForgotten"]["description"]

        def waiting():
            return {it["kind"]: n for it, n in prometheus.query("flowq_runs_waiting > 0")}

        eventually(lambda: waiting() == {"person": 2, "timer": 1, "key": 1}, what=waiting)
        assert prometheus.query('sum(flowq_runs_live{status="paused"})') == [({}, 2)]

        for run in runs:
            run.cancel()
        expect()
