"""`flowq demo --ui`, from a folder that has no workflows."""

import signal

import psutil

from tests.support.fleet import eventually, is_alive
from tests.ui import servers


def test_the_demo_has_failures_waits_questions_and_a_chat_and_leaves_nothing_running(fleet):
    with servers.command(fleet, "demo", "--ui") as (process, link, output):
        address, _, token = link.partition("/?token=")
        with servers.client(f"{address}/api", headers={"Authorization": f"Bearer {token}"}) as api:
            wanted = ["error=CardDeclined", "waiting_for=signal", "workflow=chat&status=idle"]
            wanted += [f"workflow={name}&waiting_for=person" for name in ("orders", "documents")]
            for query in wanted:
                eventually(lambda query=query: api.get(f"/runs?{query}").json(), 60, output)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    eventually(lambda: not any(is_alive(child.pid) for child in children))
    assert len(children) >= 3 and "Traceback" not in output()
    assert fleet.redis.client.dbsize() == 0
