"""Imports the user's workflows, for `celery worker` and `celery beat`."""

import importlib
import os
import pkgutil
import traceback
from pathlib import Path
from typing import Any

from celery.loaders.app import AppLoader
from celery.utils.imports import cwd_in_path

from flowq import settings
from flowq.errors import InvalidWorkflow
from flowq.graph.catalog import Catalog, collecting
from flowq.graph.graph import Graph

DEFAULT_PACKAGE = "workers"


def configured_modules() -> list[str]:
    if named := os.environ.get("FLOWQ_IMPORTS", "").replace(",", " ").split():
        return named
    is_there = Path(DEFAULT_PACKAGE).is_dir() or Path(f"{DEFAULT_PACKAGE}.py").is_file()
    return [DEFAULT_PACKAGE] if is_there else []


def import_workflows(modules: list[str], *, submodules: bool = True) -> list[Graph]:
    """Import the modules, and return every workflow that has been built."""
    with collecting() as found, cwd_in_path():
        for name in modules:
            _import(name, submodules)
    return found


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


class Loader(AppLoader):
    catalog = Catalog()
    """What this process serves. Inside `flowq.local()` it stays empty, and runs pin their own."""

    def import_default_modules(self) -> Any:
        if settings.current().private:
            return super().import_default_modules()
        with collecting() as found:
            imported = super().import_default_modules()
            import_workflows(configured_modules())
        self.catalog = Catalog(found)
        return imported

    def include(self, modules: list[str]) -> None:
        """Serve what these modules build as well."""
        self.catalog = Catalog(import_workflows(modules, submodules=False))
