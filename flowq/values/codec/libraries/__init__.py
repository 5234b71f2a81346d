"""The values of other libraries, one module for each.

A module here imports its library. It is loaded only when one of that library's values is sent,
declared or read, so a program that has none imports none. Each has `KINDS`, by class.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from flowq.errors import UnreadableValue
from flowq.values.codec.format import Build, Kind, Refusal, Split, Tag, TooLarge, container

_STDLIB = (
    *("argparse", "array", "builtins", "collections", "fractions", "http", "ipaddress", "re"),
    *("time", "types"),
)
_THIRD_PARTY = ("arrow", "dateutil", "numpy", "pandas", "pendulum", "pyarrow", "pydantic", "pytz")
# The module for each package. A stored value can cause these to be imported, and nothing else.
_MODULES = {
    **dict.fromkeys(_STDLIB, "stdlib"),
    **{package: package for package in _THIRD_PARTY},
    "pydantic_core": "pydantic",
}


def carried(name: str, split: Split, build: Build, *, nests: bool = False, **options: Any) -> Kind:
    """A library's kind. Its name is stored, so never changes, and begins with its package's."""

    def split_or_refuse(value: Any) -> Sequence[Any]:
        try:
            return split(value)
        except (Refusal, TooLarge):
            raise
        except Exception as error:
            raise Refusal(
                f"is a {name} that flowq cannot take apart ({type(error).__name__}). Send plain "
                "data in its place."
            ) from error

    return container(Tag.LIBRARY, split_or_refuse, build, name=name, nests=nests, **options)


def as_text(name: str, cls: type) -> Kind:
    """The kind of a class that is built from its own `str`."""
    return carried(name, lambda value: [str(value)], lambda parts: cls(str.__str__(*parts)))


def load(module: str) -> dict[type, Kind]:
    """The kinds of the package that `module` is in, if that is listed and installed."""
    package = _package(module)
    return _kinds(_MODULES[package]) if package in _MODULES else {}


def _package(name: str) -> str:
    return name.partition(".")[0]


def _kinds(module: str) -> dict[type, Kind]:
    try:
        kinds: dict[type, Kind] = import_module(f"{__name__}.{module}").KINDS
    except ImportError:
        return {}
    return kinds


def kind_for(cls: type) -> Kind | None:
    kinds = load(str(cls.__module__))
    families = (kinds[base] for base in cls.__mro__ if base in kinds and kinds[base].is_family)
    return kinds.get(cls) or next(families, None)


@cache
def kind_named(name: str) -> Kind:
    kinds = load(name)
    for kind in kinds.values():
        if kind.name == name:
            return kind
    if kinds or _package(name) not in _MODULES:
        problem = "this release of flowq cannot read. Upgrade flowq here"
    else:
        package = "python-dateutil" if _package(name) == "dateutil" else _package(name)
        problem = f"needs a package that this process cannot import. Install {package} here"
    raise UnreadableValue(f"The stored value holds a {name:.80}, which {problem}.")
