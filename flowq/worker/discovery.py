"""Finds and imports the user's workflows, for workers and for the command line."""

import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowq.errors import InvalidWorkflow
from flowq.graph.catalog import collecting
from flowq.graph.graph import Graph

DEFAULT_PACKAGE = "workers"


def configured_modules() -> list[str]:
    if named := os.environ.get("FLOWQ_IMPORTS", "").replace(",", " ").split():
        return named
    is_there = Path(DEFAULT_PACKAGE).is_dir() or Path(f"{DEFAULT_PACKAGE}.py").is_file()
    return [DEFAULT_PACKAGE] if is_there else []


def import_workflows(modules: list[str], *, submodules: bool = True) -> list[Graph]:
    """Import the modules, and return every workflow that has been built."""
    with collecting() as found, _importing_from_here():
        _set_up_django()
        for name in modules:
            _import(name, submodules)
    return found


def _set_up_django() -> None:
    """A module that imports models cannot be imported before this."""
    if settings := os.environ.get("DJANGO_SETTINGS_MODULE"):
        try:
            from django import apps, setup

            if not apps.apps.ready:
                setup()
        except Exception as error:
            raise InvalidWorkflow(
                f"Cannot set Django up with DJANGO_SETTINGS_MODULE={settings}. Fix or unset it.\n"
                f"{type(error).__name__}: {error}"
            ) from None


@contextmanager
def _importing_from_here() -> Iterator[None]:
    here = os.getcwd()
    sys.path.insert(0, here)
    try:
        yield
    finally:
        if here in sys.path:
            sys.path.remove(here)


def _import(name: str, submodules: bool) -> None:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        own = [
            f
            for f in traceback.extract_tb(error.__traceback__)[1:]
            if "importlib" not in f.filename
        ]
        report = "".join(traceback.format_list(own) + traceback.format_exception_only(error))
        raise InvalidWorkflow(
            f"Cannot import the module {name!r}. Fix it, or set FLOWQ_IMPORTS to the modules that "
            f"build your workflows.\n{report.rstrip()}"
        ) from None
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if submodules and inner.name != "__main__":
            _import(f"{name}.{inner.name}", submodules)
