"""Values as JSON, for display."""

import json
import math
from collections.abc import Collection, Mapping, Set
from enum import Enum
from typing import Any

from flowq.values.codec.format import MASK, Tag
from flowq.values.codec.kinds import is_secret, kind_of
from flowq.values.json import libraries, models
from flowq.values.json.forms import form_of, lineage


def to_json(value: Any) -> Any:
    """Return data that `json.dumps` writes as standard JSON, for any carried value.

    Secrets are masked, and a pydantic class is written by its own serializers.
    """
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if cls is float:
        return value if math.isfinite(value) else str(value)
    if cls is list:
        return list(map(to_json, value))
    if isinstance(value, Mapping) and not is_secret(cls) and not _is_registered(cls):
        return _mapping(value)
    return to_json(_simpler(value))


def _is_registered(cls: type) -> bool:
    return (kind := kind_of(cls)) is not None and kind.tag is Tag.REGISTERED


def _simpler(value: Any) -> Any:
    """The value one step nearer to JSON."""
    cls: type = type(value)
    kind = kind_of(cls)
    if is_secret(cls):
        return MASK
    if kind and kind.tag in (Tag.REGISTERED, Tag.URL):
        return kind.split(value)[0]
    if isinstance(value, Enum):
        return value.value
    if models.is_record(cls):
        return models.write(value, kind.fields if kind else ())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if kind and kind.tag is Tag.DATACLASS:
        return {name: getattr(value, name) for name in kind.fields if hasattr(value, name)}
    names = lineage(cls)
    if "numpy.ndarray" in names or "numpy.generic" in names:
        return libraries.write_array(value)
    if form := form_of(cls):
        return form.write(value)
    if "pandas.Index" in names or "pandas.ExtensionArray" in names:
        return libraries.cells(value)
    if hasattr(cls, "to_pylist"):
        return value.to_pylist()
    if isinstance(value, Set):
        return sorted(map(to_json, value), key=json.dumps)
    # A range can be longer than memory.
    return list(value) if isinstance(value, Collection) and cls is not range else str(value)


def _mapping(value: Mapping[Any, Any]) -> Any:
    pairs = [[to_json(key), to_json(item)] for key, item in value.items()]
    written = {key_text(key): item for key, item in pairs}
    # As an object, {1: "a", "1": "b"} would lose an item.
    return written if len(written) == len(pairs) else pairs


def key_text(key: Any) -> str:
    """A key that is not a string is written as JSON inside one."""
    return key if isinstance(key, str) else json.dumps(key)
