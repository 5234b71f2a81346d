"""Imports the user's workflows, for `celery worker` and `celery beat`."""

from typing import Any

from celery.loaders.app import AppLoader

from flowq import settings
from flowq.graph.catalog import Catalog, collecting
from flowq.worker.discovery import configured_modules, import_workflows


class Loader(AppLoader):
    catalog = Catalog()
    """What this process serves. Inside `flowq.local()` it stays empty, and runs pin their own."""

    def import_default_modules(self) -> Any:
        if settings.current().private:
            return super().import_default_modules()
        with collecting() as found:
            import_workflows(configured_modules())
            # Second, since `workers/` may set `imports` or call `autodiscover_tasks()`.
            imported = super().import_default_modules()
        self.catalog = Catalog(found)
        return imported

    def include(self, modules: list[str]) -> None:
        """Serve what these modules build as well."""
        self.catalog = Catalog(import_workflows(modules, submodules=False))
