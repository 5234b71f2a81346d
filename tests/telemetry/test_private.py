"""flowq has no upper bound below OpenTelemetry 2, so only one module may use a private name."""

import ast
import re
from pathlib import Path

import opentelemetry
import pytest

from tests.support.fleet import ROOT
from tests.telemetry.scripts import run_script

PRIVATE = re.compile(r"(?<![A-Za-z0-9_])_[A-Za-z]\w*")
PRYING = {"__globals__", "get_objects", "get_referrers", "_current_frames"}
PUBLIC_IN_PYTHON = {"_asdict", "_fields", "_make", "_replace"}


@pytest.fixture(scope="module")
def theirs():
    """Every private name in the installed OpenTelemetry."""
    files = [file for folder in opentelemetry.__path__ for file in Path(folder).rglob("*.py")]
    return {name for file in files for name in PRIVATE.findall(file.read_text())} - PUBLIC_IN_PYTHON


def borrowed(source, theirs):
    """The private names that a source imports, looks up, or uses without having defined them."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    paths, names = [], set()
    for node in nodes:
        match node:
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                paths += [f"{getattr(node, 'module', '')}.{alias.name}" for alias in aliases]
            case ast.Constant(str(text)) if text.startswith("opentelemetry."):
                paths.append(text)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
            case (
                ast.Attribute(attr=name)
                | ast.keyword(arg=name)
                | ast.Subscript(slice=ast.Constant(name))
                | ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_])
            ):
                names.add(name)
    private_paths = {path for path in paths if "opentelemetry" in path and "._" in path}
    return private_paths | ((names - own) & (theirs | PRYING))


def test_only_one_module_uses_a_private_name_of_opentelemetry(theirs):
    sources = {file: file.read_text() for file in (ROOT / "flowq").rglob("*.py")}
    users = {
        str(file.relative_to(ROOT)): names
        for file, source in sources.items()
        if ("opentelemetry" in source or "telemetry" in file.parts[-2:])
        and (names := borrowed(source, theirs))
    }
    assert list(users) == ["flowq/telemetry/private.py"], users


@pytest.mark.parametrize(
    "source",
    [
        "from opentelemetry.util._once import Once",
        "from opentelemetry.metrics import _Gauge",
        "import opentelemetry._logs",
        "tracer._span_limits",
        "self._provider._resource = resource",
        "self._attributes.copy()",
        "vars(trace)['_TRACER_PROVIDER']",
        "getattr(provider, '_disabled', False)",
        "import_module('opentelemetry.sdk._configuration')",
        "handler.tool('name', _attach_to_context=False)",
        "gc.get_objects()",
    ],
)
def test_each_way_to_use_a_private_name_is_noticed(theirs, source):
    assert borrowed(source, theirs)


def test_without_the_private_names_flowq_still_exports(collector):
    code = """
        from flowq.telemetry import private
        private.allow_another_provider(span)
        private.divert_measurements(object(), print, print)
        private.allow_another_provider = lambda setter: None
        ensure_telemetry()
        emit()
    """
    run_script(code, collector.env())
    assert (len(collector.spans), collector.total("flowq.retries")) == (1, 1)
