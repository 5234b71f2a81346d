"""Reading a run's trace back from a collector."""

from collections import Counter

FLOWS = ["tests.telemetry.flows"]

# Each span's name and its parent's.
DIAMOND = Counter(
    [
        ("workflow.session", None),
        ("workflow_invoke", "workflow.session"),
        *((f"executor.process {id}", "workflow_invoke") for id in ("Foo", "Bar", "Baz", "Qux")),
        *(("message.send", f"executor.process {id}") for id in ("Foo", "Bar", "Baz")),
        ("edge_group.process FanOutEdgeGroup", "workflow_invoke"),
        *[("edge_group.process FanInEdgeGroup", "workflow_invoke")] * 2,
    ]
)


class Trace:
    """Waits until a trace has `size` spans, and none lacks its parent or a link's target."""

    def __init__(self, collector, trace_id, size):
        self.spans = collector.trace(trace_id, until=lambda spans: len(spans) >= size)
        self._by_id = {span.id: span for span in self.spans}
        assert len(self.spans) == len(self._by_id) == size, self.tree()

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def one(self, prefix):
        [span] = self.named(prefix)
        return span

    def step(self, executor_id):
        return self.one(f"executor.process {executor_id}")

    def senders(self, span):
        """The executors whose `message.send` spans this one links to."""
        sends = [self._by_id[link] for link in span.links]
        assert {send.name for send in sends} <= {"message.send"}
        return [send.attributes["message.source_id"] for send in sends]

    def tree(self):
        return Counter((s.name, s.parent and self._by_id[s.parent].name) for s in self.spans)

    def errors(self):
        return {span.name: span.attributes["error.type"] for span in self.spans if span.error}


def start_near_and_far(fleet, env):
    """A worker for the default queue, and one for "other"."""
    workers = [fleet.start_worker("-Q", q, env=env, wait=False) for q in ("flowq", "other")]
    return [fleet.wait_until_serving(worker) for worker in workers]
