"""Puts the pages, the API and their guards together as one ASGI app."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from flowq.errors import FlowqError, InvalidInput, brief
from flowq.ui.access import Authorize
from flowq.ui.api import events, fleet, runs, steering
from flowq.ui.errors import error_response
from flowq.ui.live import Changes
from flowq.ui.pages import fleet as fleet_pages
from flowq.ui.pages import lists, run
from flowq.ui.safety import Safety, host_in


def app(authorize: Authorize | None = None, *, hosts: Sequence[str] = ()) -> FastAPI:
    """The UI and its API, to mount under any path. It needs none of the workflows' code.

    Args:
        authorize: Gets the request, the action, and the run if there is one. It returns the
            person's name, or a `Person`, or None to refuse. It may be `def` or `async def`.
        hosts: The names by which browsers reach this server, other than localhost.
    """
    if not callable(authorize):
        raise InvalidInput(
            f"authorize is {brief(authorize)}, but must be a function (request, action, run) that "
            "returns the person's name, or None to refuse. Without it anyone could steer your runs."
        )
    if isinstance(hosts, str) or not all(host_in(it) and not {*"/*"} & {*it} for it in hosts):
        raise InvalidInput(
            f'hosts is {brief(hosts)}, but must be a list of whole names, such as ["example.com"].'
        )
    made = FastAPI(
        title="flowq",
        version=version("flowq"),
        summary="Submit, inspect and steer workflow runs.",
        # FastAPI's own pages for the description load their scripts from another host.
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    made.state.authorize, made.state.changes, made.state.streams = authorize, Changes(), 0
    # A run's id may hold slashes, so the routes that end in one come last.
    for module in (fleet, steering, events, runs, lists, fleet_pages, run):
        made.include_router(module.router)
    made.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (FlowqError, HTTPException, RequestValidationError):
        made.add_exception_handler(kind, error_response)
    made.add_middleware(Safety, hosts=[host_in(each) or "" for each in hosts])
    return made
