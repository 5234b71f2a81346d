"""The web UI and the HTTP API. Needs the extra: `pip install ".[ui]"`."""

from importlib.util import find_spec

if missing := [it for it in ("fastapi", "jinja2", "jsonschema", "pygraphviz") if not find_spec(it)]:
    raise ModuleNotFoundError(
        'flowq.ui needs the "ui" extra. In flowq\'s folder: pip install ".[ui]"', name=missing[0]
    )

from flowq.ui.access import Action, Authorize, Person, read_only
from flowq.ui.application import app
from flowq.views.listing import RunSummary

__all__ = ["Action", "Authorize", "Person", "RunSummary", "app", "read_only"]
