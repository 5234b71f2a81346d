"""Checks JSON against a registered schema, and finds the parts of it that are secret."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable

from flowq.errors import InvalidInput
from flowq.values.json import from_json
from flowq.values.json.stored import Path, spell

Schema = dict[str, Any]

EXAMPLES = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00",
    "decimal": "9.99",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}

_MOST_PROBLEMS = 20
_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
# jsonschema's own messages quote the value, which may be a password.
_RULES = {
    "minimum": "Must be {} or more.",
    "maximum": "Must be {} or less.",
    "exclusiveMinimum": "Must be more than {}.",
    "exclusiveMaximum": "Must be less than {}.",
    "minLength": "Must have at least {} characters.",
    "maxLength": "Must have at most {} characters.",
    "minItems": "Must have at least {} items.",
    "maxItems": "Must have at most {} items.",
    "pattern": "Must match the pattern {}.",
    "const": "Must be {!r}.",
    "enum": "Must be one of {!r}.",
    "uniqueItems": "Must have no item twice.",
}


class Problem(NamedTuple):
    path: Path
    """From the top of the request's body."""
    message: str


class Misfit(InvalidInput):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        named = (f"{spell('', it.path).lstrip('.') or 'body'}: {it.message}" for it in problems)
        super().__init__(" ".join(named))

    @classmethod
    def from_message(cls, message: str, name: str) -> "Misfit":
        """The errors of `from_json` begin with the path of the part that they are about."""
        found = re.match(rf"{name}((?:\.\w+|\[\d+\])*)(: (?:Value error, )?)?", message)
        steps = re.findall(r"\w+", found[1] if found else "")
        path = (name, *(int(step) if step.isdecimal() else step for step in steps))
        return cls([Problem(path, message[found.end() :] if found and found[2] else message)])


def _is_read_as(cls: type) -> Callable[[object], bool]:
    return lambda data: not isinstance(data, str) or from_json(data, cls) is not None


_FORMATS = FormatChecker(())
for _format, _cls in zip(EXAMPLES, (date, datetime, time, Decimal, UUID), strict=True):
    _FORMATS.checks(_format, InvalidInput)(_is_read_as(_cls))


def check(data: Any, schema: Schema, at: Path, kept: Collection[Path] = ()) -> None:
    """Raises `Misfit`. The `kept` parts stand for stored values, and are not checked."""
    # With a registry of its own, the validator fetches nothing that a schema refers to.
    validator = Draft202012Validator(schema, format_checker=_FORMATS, registry=Registry())
    problems: list[Problem] = []
    # What only pydantic can read, such as a pattern in its own dialect, is left to the worker.
    with suppress(re.error, Unresolvable, OverflowError, RecursionError):
        found = (it for error in validator.iter_errors(data) for it in _problems(error, kept))
        problems += islice(found, _MOST_PROBLEMS)
    if problems:
        raise Misfit([Problem((*at, *path), message) for path, message in dict.fromkeys(problems)])


def _problems(error: ValidationError, kept: Collection[Path]) -> Iterator[Problem]:
    path, rule = tuple(error.absolute_path), str(error.validator)
    bound: Any = error.validator_value
    instance: Any = error.instance
    # In floats, 0.07 is no multiple of 0.01, so that rule is the worker's too.
    if rule == "multipleOf" or any(path[:length] in kept for length in range(len(path) + 1)):
        return
    if error.context:
        yield from _of_nearest_alternative(error, kept)
    elif rule == "required":
        yield from (Problem((*path, it), "Is required.") for it in bound if it not in instance)
    elif rule == "additionalProperties" and isinstance(error.schema, dict):
        known = error.schema.get("properties", {})
        advice = f"Is not a field. The fields are {', '.join(known)}."
        yield from (Problem((*path, it), advice) for it in instance if it not in known)
    elif rule == "type":
        yield Problem(path, _must_be([bound] if isinstance(bound, str) else bound))
    elif rule == "format":
        yield Problem(path, f"Must be written like {EXAMPLES[bound]}.")
    elif rule == "pattern" and "inf" in bound:  # A float, which also takes "nan" and "inf".
        yield Problem(path, _must_be(["number"]))
    else:
        yield Problem(path, _RULES.get(rule, "Does not fit its type.").format(bound))


def _must_be(types: Sequence[str]) -> str:
    return f"Must be {' or '.join(dict.fromkeys(_TYPES[each] for each in types))}."


def _of_nearest_alternative(error: ValidationError, kept: Collection[Path]) -> list[Problem]:
    alternatives: dict[Any, list[Problem]] = {}
    for each in error.context or ():
        alternatives.setdefault(each.relative_schema_path[0], []).extend(_problems(each, kept))
    others = {
        each.relative_schema_path[0]
        for each in error.context or ()
        if each.validator == "const" or (each.validator == "type" and not each.relative_path)
    }
    nearest = min(alternatives, key=lambda index: (index in others, len(alternatives[index])))
    return alternatives[nearest]


def resolved(schema: Any, root: Schema) -> Schema:
    """With its reference followed, if it has one."""
    if not isinstance(schema, dict):
        return {}
    if not str(schema.get("$ref", "")).startswith("#/"):
        return schema
    target: Any = root
    for name in schema["$ref"][2:].split("/"):
        target = target.get(name, {})
    return dict(target) | {key: each for key, each in schema.items() if key != "$ref"}


def alternatives_of(schema: Any, root: Schema, levels: int = 8) -> list[Schema]:
    schema = resolved(schema, root)
    members = schema.get("anyOf") or schema.get("oneOf")
    if not members or not levels:
        return [schema]
    return [it for member in members for it in alternatives_of(member, root, levels - 1)]


def is_masked(schema: Schema) -> bool:
    return bool(schema.get("writeOnly") or schema.get("x-masked"))


def masked_paths(data: Any, root: Schema) -> set[Path]:
    """In a union, what any of the alternatives would mask."""
    found: set[Path] = set()
    ahead: list[tuple[Path, Any, list[Any]]] = [((), data, [root])]
    while ahead:
        path, part, schemas = ahead.pop()
        members = [it for schema in schemas for it in alternatives_of(schema, root)]
        if part is not None and any(is_masked(resolved(it, root)) for it in (*schemas, *members)):
            found.add(path)
        elif members and isinstance(part, dict | list):
            for key, item in part.items() if isinstance(part, dict) else enumerate(part):
                inner = [it for member in members if (it := _inside(member, key))]
                ahead.append(((*path, key), item, inner))
    return found


def _inside(schema: Schema, key: str | int) -> Any:
    if isinstance(key, int):
        return [*schema.get("prefixItems", [])[key : key + 1], schema.get("items")][0]
    properties = schema.get("properties", {})
    return properties.get(_property_for(key, [schema]), schema.get("additionalProperties"))


def _property_for(key: str, members: Sequence[Schema]) -> str:
    properties = [it for member in members for it in member.get("properties", {}).items()]
    if any(name == key for name, _ in properties):
        return key
    return next((name for name, it in properties if key in _other_names(it)), key)


def _other_names(schema: Any) -> Sequence[str]:
    return schema.get("x-names", ()) if isinstance(schema, dict) else ()


def with_aliases(data: Any, root: Schema) -> Any:
    """A stored record shows its fields by name, but its class reads them by alias."""

    def renamed(part: Any, schemas: list[Any]) -> Any:
        members = [it for schema in schemas for it in alternatives_of(schema, root)]

        def inside(key: str | int) -> Any:
            return renamed(part[key], [it for member in members if (it := _inside(member, key))])

        if members and isinstance(part, list):
            return [*map(inside, range(len(part)))]
        if not (members and isinstance(part, dict)):
            return part
        made: dict[str, Any] = {}
        for key in part:
            alias = _property_for(key, members)
            made[key if alias in part or alias in made else alias] = inside(key)
        return made

    return renamed(data, [root])
