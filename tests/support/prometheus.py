"""A real Prometheus, to check that a dashboard's queries return data.

with Prometheus(["127.0.0.1:9464"]) as prometheus:
    prometheus.check_dashboard("flowq.json", meanwhile=lambda: workflow.submit("x").result())
"""

import json
import math
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

from tests.support.fleet import ROOT, eventually
from tests.support.ports import free_port
from tests.support.programs import fetch, program, serving

DASHBOARDS = ROOT / "deploy/grafana/dashboards"


class Prometheus:
    """Scrapes `targets` ("host:port") five times a second, as the job "flowq".

    With `config`, the text of a configuration file, it follows that instead.
    """

    def __init__(self, targets=(), config=None):
        job = {"job_name": "flowq", "static_configs": [{"targets": list(targets)}]}
        timing = {"scrape_interval": "200ms", "scrape_timeout": "200ms"}
        self._config = config or json.dumps({"global": timing, "scrape_configs": [job]})

    def __enter__(self):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "prometheus.yml").write_text(self._config)
            address = f"127.0.0.1:{free_port()}"
            self.url = f"http://{address}"
            command = [
                program("prometheus"),
                f"--config.file={folder}/prometheus.yml",
                f"--storage.tsdb.path={folder}/data",
                f"--web.listen-address={address}",
                "--log.level=error",
            ]
            stack.enter_context(serving(command, f"{self.url}/-/ready"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def query(self, expression):
        """The `(labels, value)` pairs of an instant query. NaN is no data."""
        reply = json.loads(fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}"))
        pairs = [(row["metric"], float(row["value"][1])) for row in reply["data"]["result"]]
        return [(labels, value) for labels, value in pairs if not math.isnan(value)]

    def check_dashboard(self, name, meanwhile=lambda: None, timeout=40):
        """Wait until every query of a dashboard has returned data.

        A rate needs its counter to move between two scrapes: `meanwhile()` makes the traffic.
        """
        empty = dashboard_queries(name)
        assert empty, f"{name} has no queries"

        def all_answered():
            meanwhile()
            empty[:] = [expression for expression in empty if not self.query(expression)]
            return not empty

        eventually(all_answered, timeout, lambda: "No data for:\n" + "\n".join(empty))


def dashboard_queries(name):
    """Every panel's and variable's query, with Grafana's variables set to "All"."""
    dashboard = json.loads((DASHBOARDS / name).read_text())
    panels = [inner for panel in dashboard["panels"] for inner in [panel, *panel.get("panels", [])]]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    for variable in dashboard.get("templating", {}).get("list", []):
        if found := re.fullmatch(r"label_values\((.+), *(\w+)\)", variable.get("definition", "")):
            queries.append(f'{found[1]} and on ({found[2]}) {{{found[2]}!=""}}')
    queries = [re.sub(r"\$__(rate_interval|interval|range)\b", "1m", query) for query in queries]
    return [re.sub(r"\$\{?[a-z]\w*(:\w+)?\}?", ".*", query) for query in queries]
