"""Typed workflow graphs that run on Celery workers over Redis and read as one trace.

`flowq/api.py` lists what there is. It is loaded on first use, so the command line starts quickly.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# Imported now, because a later import of the module of this name would hide the function.
from flowq.local import local as local

if TYPE_CHECKING:
    from flowq.api import *  # noqa: F403
    from flowq.worker.celery import app as app
else:

    def __getattr__(name: str) -> Any:
        # A program that only submits runs need not load Celery.
        if name == "app":
            return import_module("flowq.worker.celery").app
        if name == "__all__":
            return [*import_module("flowq.api").__all__, "app"]
        # Python also asks here for a submodule, before it imports that.
        if name.isidentifier() and not name.startswith("_") and not find_spec(f"flowq.{name}"):
            api = import_module("flowq.api")
            globals().update({each: getattr(api, each) for each in api.__all__})
        if name not in globals():
            raise AttributeError(f"module 'flowq' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
