"""The app of docs/how-to/fastapi.md, under uvicorn and beside a worker."""

import json
import sys
from contextlib import contextmanager

import httpx2
import pytest

from tests.conftest import short_folder
from tests.support.fleet import Fleet
from tests.support.pages import Page
from tests.support.ports import free_port
from tests.support.programs import serving


@contextmanager
def web_server(fleet, app="api:app", **env):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "uvicorn", app, f"--port={port}"]
    with (
        serving([*command, "--app-dir", fleet.folder], f"{url}/docs", fleet.env | env),
        httpx2.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def fleet():
    with short_folder() as folder, Fleet(folder) as started:
        Page("docs/how-to/fastapi.md").write_files(folder)
        started.start_worker(cwd=folder)
        yield started


@pytest.fixture(scope="module")
def web(fleet):
    with web_server(fleet) as client:
        yield client


def submit(web, order, amount):
    return web.post("/refunds", json={"order": order, "amount": amount})


def answer(web, order, value, request_id="approval"):
    return web.put(f"/refunds/{order}/answers/{request_id}", json=value)


def following(web, order, **headers):
    return streaming(web, f"/refunds/{order}/events", **headers)


@contextmanager
def streaming(web, path, **headers):
    def events(lines):
        fields = {}
        for line in lines:
            name, _, value = line.partition(": ")
            if name:
                fields[name] = json.loads(value) if name == "data" else value
            elif fields:
                yield fields
                fields = {}

    with web.stream("GET", path, headers=headers) as reply:
        yield events(reply.iter_lines())


def test_a_stream_goes_on_through_an_answer_to_the_end(web):
    assert submit(web, "A", 900).status_code == 202
    with following(web, "A") as events:
        asked = next(events)["data"]
        assert asked == {"request_id": "approval", "data": {"order": "A", "amount": 900}}
        assert answer(web, "A", False).status_code == 204
        output, end = events
    assert output["data"]["data"] == "declined A"
    assert end == {"event": "end", "data": {"state": "IDLE"}}


def test_a_reader_that_reconnects_gets_what_it_missed_and_no_more(web):
    submit(web, "B", 900)
    with following(web, "B") as events:
        last = next(events)["id"]
    answer(web, "B", True)
    with following(web, "B", **{"Last-Event-ID": last}) as events:
        assert [event["event"] for event in events] == ["output", "end"]


def test_a_repeated_submission_finds_its_run_and_a_different_one_is_a_409(web):
    assert submit(web, "C", 5).json() == submit(web, "C", 5).json()
    assert submit(web, "C", 6).status_code == 409


def test_an_answer_is_checked_and_taken_once(web):
    submit(web, "D", 900)
    with following(web, "D") as events:
        next(events)
    assert answer(web, "D", True, "no-such-request").status_code == 404
    statuses = [answer(web, "D", value).status_code for value in ("yes", True, True, False)]
    assert statuses == [422, 204, 204, 409]


def test_a_bad_stream_is_refused_before_it_starts(web):
    submit(web, "E", 5)
    assert web.get("/refunds/unknown/events").status_code == 404
    assert web.get("/refunds/E/events", headers={"Last-Event-ID": "-1"}).status_code == 422


def test_without_redis_the_answer_is_a_503_that_hides_its_address(fleet):
    with web_server(fleet, FLOWQ_REDIS_URL=f"unix://{fleet.folder}/absent.sock") as web:
        reply = submit(web, "F", 5)
    assert (reply.status_code, reply.json()) == (503, {"detail": "Try again later."})
