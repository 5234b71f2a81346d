"""`import flowq` loads little, so any module may be the first that a program imports."""

import subprocess
import sys

from tests.support.fleet import ROOT

FIRST_IMPORTS = """
import importlib, sys
for name in sys.argv[1:]:
    for loaded in [each for each in sys.modules if each.partition(".")[0] == "flowq"]:
        del sys.modules[loaded]
    importlib.import_module(name)
"""


def test_no_module_of_the_lower_floors_depends_on_being_imported_later():
    floors = [ROOT / "flowq" / name for name in ("values", "graph", "store")]
    paths = [path.relative_to(ROOT) for floor in floors for path in floor.glob("*.py")]
    names = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    subprocess.run([sys.executable, "-c", FIRST_IMPORTS, *names], check=True)
