"""Every refusal as a plain message: JSON for the API, and a page for a browser."""

from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from flowq.errors import Conflict, FlowqError, InvalidInput, NotFound, Unavailable
from flowq.ui.access import Forbidden
from flowq.ui.checking import Misfit, Problem
from flowq.ui.rendering import json_response, render

_STATUSES = {Forbidden: 403, NotFound: 404, Conflict: 409, InvalidInput: 422, Unavailable: 503}
_TITLES = {
    401: "Sign in",
    403: "Not allowed",
    404: "Not here",
    422: "That does not fit",
    503: "Redis is away",
}
_UNEXPECTED = "Something went wrong in the server. Its log has the details."


def is_api(request: Request) -> bool:
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    return path.startswith("/api/")


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, RequestValidationError):
        # pydantic's own report quotes the input, which may be a password.
        error = Misfit([Problem(it["loc"][1:], f"{it['msg']}.") for it in error.errors()])
    status = next((code for cls, code in _STATUSES.items() if isinstance(error, cls)), 500)
    kind, message = "InternalError", _UNEXPECTED
    if isinstance(error, HTTPException):
        status, message = error.status_code, str(error.detail)
        kind = HTTPStatus(status).phrase.replace(" ", "")
    elif isinstance(error, FlowqError):
        kind = next((it for it in _STATUSES if isinstance(error, it)), type(error)).__name__
        message = str(error)
    problems = error.problems if isinstance(error, Misfit) else []
    return status, {"type": kind, "message": message, "fields": [it._asdict() for it in problems]}


async def error_response(request: Request, error: Exception) -> Response:
    status, described = describe_error(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status < 400:
        return Response(status_code=status, headers=headers)
    if is_api(request):
        return json_response({"error": described}, status, headers)
    page = {
        "title": _TITLES.get(status, HTTPStatus(status).phrase),
        "message": described["message"],
        "status": status,
        "takes_token": 'realm="flowq"' in headers.get("WWW-Authenticate", ""),
    }
    return render(request, "error.html", page, status, headers)
