"""Keeps every digit of the numbers that pydantic reads.

pydantic parses a JSON number as a float before it looks at the field, which rounds a Decimal and a
long int. So the data is first followed down the type's core schema, and each number that is bound
for one of those is respelled: as a string for a Decimal, and with no point for an int.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from flowq.errors import InvalidInput
from flowq.values.codec.standard import key_step
from flowq.values.json.parsing import JSON_TYPES, exact, is_rounded, plain, whole

Node = Mapping[str, Any]

# Stands for a validator of the user's that sees the data before pydantic does.
_VALIDATOR: Node = {"type": "validator"}


def for_pydantic(data: Any, schema: Node, path: str) -> tuple[Any, bool]:
    """The respelled data, and whether JSON has a form for every part of it."""
    is_json = True
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}

    def respell(data: Any, schemas: list[Node], path: str) -> Any:
        nonlocal is_json
        if type(data) not in JSON_TYPES or (type(data) is dict and set(map(type, data)) - {str}):
            is_json = False
            return plain(data, path)
        if not isinstance(data, float | list | dict):
            return data
        nodes = [node for each in schemas for node in _candidates(each, definitions, data)]
        if isinstance(data, float):
            return _number(data, {node["type"] for node in nodes}, path)
        inside = {
            key: respell(item, [c for n in nodes for c in _inside(n, key)], path + key_step(key))
            for key, item in (data.items() if isinstance(data, dict) else enumerate(data))
        }
        return inside if isinstance(data, dict) else list(inside.values())

    respelled = respell(data, [schema], path)
    return respelled, is_json


def _number(number: float, takers: set[str], path: str) -> Any:
    wants_digits = bool(takers & {"decimal", "fraction"})
    if takers & {"float", "any"} and not (wants_digits and is_rounded(number)):
        return plain(number, path)
    if wants_digits:
        # A union would keep a string as text, and a validator may count on a number.
        if not is_rounded(number) and takers & {"str", "int", "validator"}:
            return float(number)
        if "str" in takers:
            raise InvalidInput(
                f"{path} has more digits than pydantic can read into a field that also takes "
                "text. Declare the field as a Decimal alone."
            )
        return str(exact(number))
    if "int" in takers and (integer := whole(number)) is not None:
        return integer
    if "int" in takers and is_rounded(number):
        raise InvalidInput(f"{path} is not a valid int: write a whole number.")
    return plain(number, path)


def _candidates(node: Node, definitions: Mapping[str, Node], data: Any) -> Iterator[Node]:
    """The schemas that may read the data, with every wrapper and union taken off."""
    inner: list[Node]
    match node:
        case {"type": "definition-ref", "schema_ref": ref} if ref in definitions:
            inner = [definitions[ref]]
        case {"type": "union", "choices": choices}:
            inner = [each[0] if isinstance(each, tuple) else each for each in choices]
        case {"type": "tagged-union", "choices": choices, "discriminator": key}:
            tag = data.get(key) if isinstance(data, dict) and isinstance(key, str) else None
            inner = [each for name, each in choices.items() if name == tag] or [*choices.values()]
        case {"type": "function-before" | "function-wrap", "schema": wrapped}:
            inner = [_VALIDATOR, wrapped]
        case {"schema": wrapped} | {"lax_schema": wrapped} | {"json_schema": wrapped}:
            inner = [wrapped]
        case {"steps": [wrapped, *_]} | {"type": "call", "arguments_schema": wrapped}:
            inner = [wrapped]
        case _:
            yield node
            return
    for each in inner:
        yield from _candidates(each, definitions, data)


def _inside(node: Node, key: str | int) -> Iterator[Node]:
    """The schemas for one item of an array, or one member of an object."""
    match node:
        case {"type": "any" | "validator"}:
            yield node
        case {"type": "alias", "path": [first, *rest], "target": target}:
            if first == key:
                yield {**node, "path": rest} if rest else target
        case {"items_schema": list(items)} if isinstance(key, int):
            yield from items[min(key, node.get("variadic_item_index", key)) :][:1]
        case {"items_schema": items}:
            yield items
        case {"values_schema": values}:
            yield values
        case {"fields": fields} | {"arguments_schema": fields}:
            named = fields if isinstance(fields, dict) else {each["name"]: each for each in fields}
            for position, (name, field) in enumerate(named.items()):
                for path in ([name], [position], *_alias_paths(field)):
                    if path[0] == key:
                        yield from _inside({"type": "alias", "path": path, "target": field}, key)
            if key not in named and "extras_schema" in node:
                yield node["extras_schema"]


def _alias_paths(field: Node) -> list[list[str | int]]:
    match field.get("validation_alias"):
        case str(alias):
            return [[alias]]
        case [list(), *_] as choices:
            return list(choices)
        case [_, *_] as path:
            return [list(path)]
    return []
