"""What a client of flowq 0.1.0 does in the tests. `OldRelease.start_client` runs this."""

import json
import sys
from contextlib import suppress
from hashlib import sha1

import flowq
from tests.stored_runs import old_flows as flows
from tests.support import probe

QUESTIONS = [f"{n}?" for n in range(25)]


def events_of(run_id, count):
    """A run's first events, in a form that either release gives."""
    found = []
    for event in flowq.Run(run_id).events():
        data = event.details.error_type if event.details else event.data
        found.append([event.id, event.type, event.executor_id, event.step_id, event.attempt])
        found[-1] += [event.timestamp, event.state, event.request_id, event.worker, event.map_id]
        found[-1] += [list(event.source_executor_ids), sha1(repr(data).encode()).hexdigest()]
        if event.id == count:
            break
    return found


def logs(counts):
    return {id: events_of(id, count) for id, count in json.loads(counts).items()}


def _halt(run):
    with suppress(flowq.RunFailed, flowq.RunCancelled):
        run.result(60)
    return run


def make_runs():
    flows.ordinary.delay()
    flows.laned.submit(["a", "b" * 2000, "c", "d"], run_id="laned")
    flows.retrying.submit("attempt", run_id="retrying")
    flows.delaying.submit(100, run_id="delaying")
    flows.joining.submit([1, 2, 3], run_id="joining")
    flows.reaching.submit([1, 2], run_id="reaching")
    flows.mapping.submit(["x" * n for n in range(1000, 1200)], run_id="mapping")
    flows.keeping.submit(len(flows.HUGE), run_id="huge")
    flows.keeping.submit(3000, run_id="recorded", record=True)
    flows.alerting.submit("fail", run_id="alerting")
    _halt(flows.asking.submit("done", run_id="done: é%"))
    _halt(flows.middle.submit("done", run_id="done parent"))
    _halt(flows.asking.submit("default", run_id="default"))
    flows.limited.submit("slot", run_id="limited")
    _halt(flows.family.submit(QUESTIONS, run_id="family")).respond("ask", "early")
    _halt(flowq.Run("family"))
    _halt(flows.middle.submit("again?", run_id="cancelled")).cancel()
    session = _halt(flows.asking.submit("one", run_id="session", keep_open=True))
    _halt(session.send("two", id="two"))
    _halt(session.send("three?", id="three"))
    session.send("four", id="four")
    session.send("five", id="five")
    _halt(flows.asking.submit("first?", run_id="first turn", keep_open=True))
    _halt(flows.asking.submit("fail", run_id="failed session", keep_open=True))


def submit(workflow, *names):
    for name in names:
        getattr(flows, workflow).submit(name, run_id=name)


def strand(run_id):
    flows.keeping.submit(10, run_id=run_id)


def wait(how, run_id):
    run = flowq.Run(run_id)
    try:
        return run.result(60).get_outputs() if how == "result" else len([*run.events()])
    except flowq.NewerFormat as error:
        return str(error)


def shop_until(gate):
    """Keeps a few orders under way, and returns how many it has submitted."""
    count = 0
    while not probe.is_open(gate):
        runs = [flows.shop.submit(n, run_id=f"order {n}") for n in range(count, count + 8)]
        count += len(runs)
        with suppress(flowq.NewerFormat):
            runs[0].result(60)
    return count


if __name__ == "__main__":
    assert flows.IS_OLD
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
