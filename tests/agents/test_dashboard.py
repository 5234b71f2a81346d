from contextlib import suppress

import pytest

from flowq import RunFailed
from tests.agents import nodes
from tests.agents.calls import model_env
from tests.agents.model_server import Reply, refusal
from tests.support.ports import free_port
from tests.support.prometheus import Prometheus


@pytest.mark.parametrize("flags", [[], ["-P", "prefork", "-c", "2"]], ids=["default", "prefork"])
def test_every_query_has_data_once_prometheus_scrapes_a_worker(fleet, server, flags):
    def respond(request):
        return refusal(400) if request["messages"][-1]["content"] == "fail" else Reply("A coat.")

    def traffic():
        for prompt in ["succeed", "fail"]:
            with suppress(RunFailed):
                nodes.plain.submit(prompt, stream=True).result(timeout=30)

    server.respond = respond
    port = free_port()
    metrics = {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
    with Prometheus([f"127.0.0.1:{port}"]) as prometheus:
        fleet.start_worker(*flags, "-I", nodes.__name__, env=model_env(server.url) | metrics)
        prometheus.check_dashboard("agents.json", meanwhile=traffic)
        [(labels, _)] = prometheus.query(
            'gen_ai_client_operation_duration_seconds_count{error_type!=""}'
        )
    assert (labels["gen_ai_request_model"], labels["error_type"]) == ("tiny", "ModelRefused")
