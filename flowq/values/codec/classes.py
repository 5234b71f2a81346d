"""Names a class so that another process can find it among those that it has loaded.

Nothing here reads an attribute in a way that could run code, or imports a module other than those
that `libraries` lists.
"""

import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from flowq.errors import UnreadableValue
from flowq.values.codec import libraries
from flowq.values.codec.standard import unfrozen

_SCRIPTS = ("__main__", "__mp_main__")
# How much of a script's path is sent: enough for its name under a namespace package.
_SCRIPT_FOLDERS = 3

_tokens: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()
_by_token: WeakValueDictionary[bytes, type] = WeakValueDictionary()


class ClassName(NamedTuple):
    # For a script, the dotted end of its path, of which the importable name is some suffix.
    module: str
    qualname: str
    in_script: bool
    # Tells apart, within one process, classes that their name does not lead to.
    token: bytes | None


def name_class(cls: type) -> ClassName:
    cls, token = unfrozen(cls), None
    if _look_up(cls.__module__, cls.__qualname__) is not cls:
        token = _tokens.setdefault(cls, os.urandom(8))
        _by_token[token] = cls
    in_script = cls.__module__ in _SCRIPTS
    return ClassName(
        _script_name() if in_script else cls.__module__, cls.__qualname__, in_script, token
    )


def own_class(name: ClassName) -> type | None:
    """The class that this process knows by that token, if any."""
    return _by_token.get(name.token) if name.token else None


def find_class(name: ClassName) -> type:
    if (own := own_class(name)) is not None:
        return own
    for module in _module_candidates(name):
        if (found := _look_up(module, name.qualname)) is not None:
            return found
    if libraries.load(name.module) and (found := _look_up(name.module, name.qualname)):
        return found
    modules = set(_module_candidates(name))
    namesakes = [
        cls
        for cls in subclasses(object)
        if cls.__qualname__ == name.qualname and cls.__module__ in modules
    ]
    # `dataclass(slots=True)` leaves its first draft of the class behind until it is collected.
    namesakes = [cls for cls in namesakes if "__slots__" in vars(cls)] or namesakes
    if len(namesakes) == 1:
        if name.token:
            _by_token[name.token] = namesakes[0]  # The search takes milliseconds.
        return namesakes[0]
    where = f"the script {name.module.rpartition('.')[2]}" if name.in_script else name.module
    problem = (
        "has defined more than once. Define it at the top level of its module."
        if namesakes
        else "has not loaded. Import its module here; on a worker, add it to FLOWQ_IMPORTS."
    )
    raise UnreadableValue(
        f"The stored value needs the class {name.qualname!r} of {where!r}, which this process "
        f"{problem}"
    )


def subclasses(base: type) -> Iterator[type]:
    """Every loaded class below `base`, once."""
    seen: set[int] = set()
    waiting = [base]
    while waiting:
        cls: type
        for cls in type.__subclasses__(waiting.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                waiting.append(cls)
                yield cls


def _module_candidates(name: ClassName) -> Iterator[str]:
    """The modules that may be the named one in this process, the likeliest first."""
    if not name.in_script:
        yield name.module
        if name.module == "flowq.events":  # Where flowq 0.1 had WorkflowRunState.
            yield "flowq.views.events"
        if f".{_script_name()}".endswith(f".{name.module}"):
            yield from _SCRIPTS
        return
    script, parts = _script_name(), name.module.split(".")
    if script == name.module:
        yield from _SCRIPTS
    yield from (".".join(parts[start:]) for start in range(len(parts)))
    if script.rpartition(".")[2] == parts[-1]:
        yield from _SCRIPTS


def _look_up(module: str, qualname: str) -> type | None:
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        if issubclass(type(found), ModuleType):
            # Not getattr or vars: either makes a lazy module import itself.
            found = object.__getattribute__(found, "__dict__").get(part)
        elif issubclass(type(found), type):
            found = vars(found).get(part)
        else:
            return None
    return unfrozen(found) if issubclass(type(found), type) else None


def _script_name() -> str:
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file = getattr(main, "__file__", None)
    return _dotted_path(file) if file else "__main__"


@lru_cache(maxsize=8)
def _dotted_path(file: str) -> str:
    path = Path(os.path.abspath(file))
    packages = sum((folder / "__init__.py").exists() for folder in path.parents)
    return ".".join([*path.parent.parts[1:][-(packages + _SCRIPT_FOLDERS) :], path.stem])
