"""JSON to typed values and back, for the command line."""

import base64
import dataclasses
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from flowq.errors import InvalidInput, UnreadableValue
from flowq.values.codec.format import Tag
from flowq.values.codec.kinds import is_model, kind_of
from flowq.values.codec.standard import key_step
from flowq.values.hints import (
    alternatives,
    field_types,
    is_literal,
    is_typed_dict,
    item_types,
    required_keys,
    split,
)
from flowq.values.types.matching import matcher
from flowq.values.types.names import describe, describe_value

_NUMBER = (int, float)
_NOT_FINITE = ("nan", "inf", "-inf")
_CONVERTED = (Tag.REGISTERED, Tag.URL)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
# For each class: the JSON types that it is read from, how, and the form to suggest.
_SCALARS: dict[type, tuple[tuple[type, ...], Callable[[Any], Any], str]] = {
    NoneType: ((NoneType,), lambda data: None, "null"),
    bool: ((bool,), bool, "true or false"),
    int: ((int,), int, "a whole number"),
    float: (_NUMBER, float, "a number"),
    str: ((str,), str, "a string"),
    bytes: ((str,), lambda data: base64.b64decode(data, validate=True), "base64 text"),
    bytearray: ((str,), lambda data: bytearray(base64.b64decode(data, validate=True)), "base64"),
    complex: ((str, *_NUMBER), complex, 'a string such as "1+2j"'),
    Decimal: ((str, *_NUMBER), lambda data: Decimal(str(data)), 'a string such as "9.99"'),
    datetime: ((str,), datetime.fromisoformat, 'a string such as "2030-01-31T09:00:00Z"'),
    date: ((str,), date.fromisoformat, 'a string such as "2030-01-31"'),
    time: ((str,), time.fromisoformat, 'a string such as "09:00:00"'),
    timedelta: (_NUMBER, lambda data: timedelta(seconds=data), "a number of seconds"),
    ZoneInfo: ((str,), ZoneInfo, 'a string such as "Europe/Paris"'),
    UUID: ((str,), UUID, "a string of 32 hex digits"),
    **{
        cls: ((str,), cls, "a string")
        for cls in (Path, type(Path()), PurePath, PurePosixPath, PureWindowsPath)
    },
}


def to_json(value: Any) -> Any:
    """Return data that `json.dumps` writes as standard JSON, for any carried value."""
    cls = type(value)
    kind = kind_of(cls)
    if value is None or cls in (bool, int, str):
        return value
    if cls is float:
        return value if math.isfinite(value) else str(value)
    if hasattr(cls, "get_secret_value"):
        return str(value)  # Masked.
    if kind and kind.tag in _CONVERTED:
        return to_json(kind.split(value)[0])
    if isinstance(value, Enum):
        return to_json(value.value)
    if is_model(cls):
        return _model_to_json(value)
    if kind and kind.tag in (Tag.DATACLASS, Tag.NAMED_TUPLE):
        return {name: to_json(getattr(value, name)) for name in kind.fields if hasattr(value, name)}
    if isinstance(value, Mapping):
        return {_key_text(to_json(key)): to_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(to_json, value), key=json.dumps)
    if isinstance(value, _COLLECTIONS):
        return [to_json(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    return value.total_seconds() if isinstance(value, timedelta) else str(value)


def _key_text(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _model_to_json(model: Any) -> Any:
    """Not model_dump, which refuses binary data, registered types and sets of models."""
    if model.__pydantic_root_model__:
        return to_json(model.root)
    fields = type(model).model_fields
    shown = {
        field.alias or name: vars(model)[name]
        for name, field in fields.items()
        if name in vars(model) and not field.exclude
    }
    return to_json(shown | (model.model_extra or {}))


def from_json(data: Any, annotation: Any, name: str = "input") -> Any:
    """Turn parsed JSON into a value of the type, or raise InvalidInput with the path."""
    try:
        return _read(data, annotation, name)
    except RecursionError:
        raise InvalidInput(f"{name} is nested too deeply. Flatten it.") from None


def _read(data: Any, annotation: Any, path: str) -> Any:
    # The member that the data is already comes first: in `Decimal | str`, a string stays one.
    members = sorted(alternatives(annotation), key=lambda member: member is not type(data))
    if data is not None and len(members) > 1:
        members = [member for member in members if member is not NoneType]
    problems = []
    for member in members:
        try:
            return _read_member(data, member, path)
        except InvalidInput as problem:
            problems.append(str(problem))
    if len(problems) == 1:
        raise InvalidInput(problems[0])
    raise InvalidInput(" ".join([f"{path} fits no member of {describe(annotation)}.", *problems]))


def _read_member(data: Any, member: Any, path: str) -> Any:
    cls, args = split(member)
    if is_literal(member):
        return _choose(data, args, member, path)
    if member is Any or not isinstance(cls, type):
        return data
    kind = kind_of(cls)
    if cls in _SCALARS:
        return _read_scalar(data, cls, path)
    if kind and kind.tag in _CONVERTED:
        return _construct(lambda: kind.builder(())([data]), cls, path)
    if issubclass(cls, Flag) and type(data) is int:
        return _construct(lambda: cls(data), cls, path)
    if issubclass(cls, Enum):
        named = cls.__members__.get(data) if isinstance(data, str) else None
        is_value = any(to_json(option) == data for option in cls)
        return named if named is not None and not is_value else _choose(data, [*cls], cls, path)
    if is_model(cls):
        return _read_model(data, cls, path)
    if is_typed_dict(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "_field_defaults"):
        return _read_record(data, cls, args, path)
    if isinstance(data, dict) and issubclass(cls, Mapping):
        return _read_mapping(data, cls, item_types(cls, args) or (Any, Any), path)
    if isinstance(data, list) and (made := [c for c in _COLLECTIONS if matcher(cls)(c())]):
        return _read_collection(data, made[0], item_types(cls, args), member, path)
    if matcher(member)(data):
        return data
    raise _mismatch(data, member, path)


def _mismatch(data: Any, member: Any, path: str, form: str = "") -> InvalidInput:
    fix = f": write {form}" if form else ""
    return InvalidInput(f"{path} ({describe_value(data)}) is not a valid {describe(member)}{fix}.")


def _construct(make: Callable[[], Any], cls: type, path: str) -> Any:
    try:
        return make()
    except (ValueError, TypeError, AssertionError, UnreadableValue) as error:
        reason = error.__cause__ if isinstance(error, UnreadableValue) else error
        raise InvalidInput(f"{path} is not a valid {describe(cls)}: {reason}") from error


def _read_scalar(data: Any, cls: type, path: str) -> Any:
    sources, parse, form = _SCALARS[cls]
    if type(data) not in sources and not (cls is float and data in _NOT_FINITE):
        raise _mismatch(data, cls, path, form)
    try:
        return parse(data)
    except (ValueError, ArithmeticError, KeyError, OSError):
        raise _mismatch(data, cls, path, form) from None


def _choose(data: Any, options: Any, member: Any, path: str) -> Any:
    forms = [to_json(option) for option in options]
    for option, form in zip(options, forms, strict=True):
        if form == data and isinstance(form, bool) == isinstance(data, bool):
            return option
    raise _mismatch(data, member, path, f"one of {json.dumps(forms)}")


def _read_model(data: Any, cls: Any, path: str) -> Any:
    try:
        return cls.model_validate_json(json.dumps(data))
    except ValueError as error:
        found = error.errors()  # type: ignore[attr-defined]  # pydantic's ValidationError
    problems = (
        path
        + "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
        + f": {problem['msg']}."
        for problem in found
    )
    raise InvalidInput(" ".join(problems))


def _read_record(data: Any, cls: Any, args: tuple[Any, ...], path: str) -> Any:
    declared = field_types(cls, args)
    if isinstance(data, list) and issubclass(cls, tuple) and len(data) <= len(declared):
        data = dict(zip(declared, data, strict=False))
    if not isinstance(data, dict):
        raise _mismatch(data, cls, path, f"an object with the fields {', '.join(declared)}")
    if unknown := [name for name in data if name not in declared]:
        raise InvalidInput(
            f"{path} has {unknown[0]!r}, but the fields of {describe(cls)} are "
            f"{', '.join(declared)}."
        )
    values = {name: _read(item, declared[name], f"{path}.{name}") for name, item in data.items()}
    if is_typed_dict(cls):
        if missing := sorted(required_keys(cls) - values.keys()):
            raise InvalidInput(f"{path} lacks {missing[0]!r}, which {describe(cls)} requires.")
        return values
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    later = {f.name: values.pop(f.name) for f in fields if not f.init and f.name in values}
    record = _construct(lambda: cls(**values), cls, path)
    for name, value in later.items():
        object.__setattr__(record, name, value)
    return record


def _read_mapping(data: dict[str, Any], cls: type, types: tuple[Any, ...], path: str) -> Any:
    pairs = [
        (_read_key(key, types[0], path), _read(item, types[-1], path + key_step(key)))
        for key, item in data.items()
    ]
    if cls is defaultdict:
        return defaultdict(None, pairs)
    return _construct(
        lambda: (cls if cls in (Counter, OrderedDict) else dict)(dict(pairs)), cls, path
    )


def _read_key(key: str, annotation: Any, path: str) -> Any:
    """A key that is not a string is written as JSON inside one."""
    path = f"The key of {path}{key_step(key)}"
    try:
        return _read(key, annotation, path)
    except InvalidInput as problem:
        try:
            return _read(json.loads(key), annotation, path)
        except json.JSONDecodeError:
            raise problem from None


def _read_collection(data: list[Any], cls: Any, types: Any, member: Any, path: str) -> Any:
    if cls is not tuple or ... in types:
        types = [types[0] if types else Any] * len(data)
    elif len(types) != len(data):
        raise _mismatch(data, member, path, f"an array of {len(types)} items")
    items = [_read(item, types[index], f"{path}[{index}]") for index, item in enumerate(data)]
    return _construct(lambda: cls(items), cls, path)
