"""Reading the fleet and its workflows."""

from dataclasses import asdict

from fastapi import Response

from flowq.ui.access import Gate
from flowq.ui.addresses import Name, root_of
from flowq.ui.api.routing import api_router
from flowq.ui.rendering import json_response
from flowq.views.documents import health_document
from flowq.views.health import examine
from flowq.views.limits import limits_of
from flowq.views.overview import census, pace_of
from flowq.views.registry import served, served_versions

router = api_router("fleet")


@router.get("/openapi.json", include_in_schema=False)
async def describe_api(gate: Gate) -> Response:
    await gate.require("read")
    described = gate.request.app.openapi()
    bearer = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    return json_response(
        described
        | {"servers": [{"url": root_of(gate.request) or "/"}], "security": [{"token": []}, {}]}
        | {"components": described["components"] | bearer}
    )


@router.get("/overview")
async def get_overview(gate: Gate) -> Response:
    """For each workflow: its runs by status, the last hour's submissions, and a usual duration."""
    tenant, documents = (await gate.require("read")).tenant, []
    for workflow, counts in (await census(gate.store, tenant)).counts.items():
        pace = await pace_of(gate.store, workflow, tenant)
        figures = {"submitted_last_hour": sum(pace.submitted), "median_seconds": pace.seconds}
        documents.append({"workflow": workflow, "runs": counts} | figures)
    return json_response(documents)


@router.get("/workflows")
async def list_workflows(gate: Gate) -> Response:
    """Those that live workers serve."""
    await gate.require("read")
    found = await served_versions(gate.store)
    return json_response([{"name": name, "versions": [*each]} for name, each in found.items()])


@router.get("/workflows/{name:path}")
async def get_workflow(gate: Gate, name: Name, version: int | None = None) -> Response:
    """Its executors and edges, and the JSON Schemas of its input and its signals."""
    await gate.require("read")
    workflow = await served(gate.store, name, version)
    outline = workflow.outline
    executors = {
        id: {"input": each["input"], "queue": each["queue"], **each["options"]}
        for id, each in outline["executors"].items()
    }
    edges = [{key: it[key] for key in ("kind", "sources", "sinks")} for it in outline["edges"]]
    return json_response(
        {key: outline[key] for key in ("name", "version", "description", "start")}
        | {"shape": workflow.shape, "executors": executors, "edges": edges}
        | {"input_schema": workflow.input.schema}
        | {"signal_schemas": {name: each.schema for name, each in workflow.signals.items()}}
    )


@router.get("/health")
async def get_health(gate: Gate) -> Response:
    """As `flowq health --json` prints it."""
    await gate.require("read_fleet")
    return json_response(health_document(await examine(gate.store)))


@router.get("/limits")
async def list_limits(gate: Gate) -> Response:
    """Each limit, with the steps that hold its slots and those in its line."""
    await gate.require("read_fleet")
    return json_response([*map(asdict, await limits_of(gate.store))])
