"""pydantic's types, which are read, written and described by pydantic's own rules.

pydantic is imported only once one of them has been met.
"""

import json
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from flowq.errors import InvalidInput
from flowq.values.codec.format import HIDDEN
from flowq.values.codec.serializers import guarded_fields
from flowq.values.hints import is_model
from flowq.values.json.exactness import for_pydantic
from flowq.values.json.forms import Schema, lineage


def is_record(cls: type) -> bool:
    """True for a model and for a pydantic dataclass, but not for a plain dataclass below one."""
    return is_model(cls) or "__pydantic_validator__" in vars(cls)


def is_pydantics(cls: type) -> bool:
    """Also true for the types that pydantic defines, such as SecretStr, HttpUrl and EmailStr."""
    return is_record(cls) or any(
        name.startswith(("pydantic.", "pydantic_core.", "pydantic_extra_types."))
        for name in lineage(cls)
    )


@lru_cache(maxsize=1024)
def adapter_for(member: Any) -> Any:
    """None if pydantic cannot read the type, as it cannot a `Secret` with no argument."""
    from pydantic import TypeAdapter

    try:
        adapter = TypeAdapter(member)
        dict(adapter.core_schema)  # A deferred schema is built, or fails, on first use.
    except (TypeError, NameError, RuntimeError, ImportError):
        return None
    return adapter


def read(data: Any, adapter: Any, path: str) -> Any:
    from pydantic import ValidationError

    data, is_json = for_pydantic(data, adapter.core_schema, path)
    try:
        return adapter.validate_json(json.dumps(data)) if is_json else adapter.validate_python(data)
    except ValidationError as error:
        # Raised outside this block, as pydantic's own error quotes the input, secrets and all.
        problems = " ".join(_problem(path, each) for each in error.errors())
    raise InvalidInput(problems)


def _problem(path: str, problem: Any) -> str:
    steps = (f"[{at}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
    return f"{path}{''.join(steps)}: {problem['msg']}."


def write(value: Any, fields: tuple[str, ...]) -> Any:
    """What the class's serializers give. Where they fail, as on an array, the field itself."""
    try:
        return _dump(value)
    except Exception:
        cls: type = type(value)
    guarded = guarded_fields(cls, fields)
    if getattr(cls, "__pydantic_root_model__", False):
        return HIDDEN if guarded else value.root
    return dict(_field_by_field(value, fields, guarded))


def _dump(value: Any, include: set[str] | None = None) -> Any:
    # A warning would quote the value.
    return value.__pydantic_serializer__.to_python(
        value, mode="json", by_alias=True, include=include, warnings=False
    )


def _field_by_field(
    value: Any, fields: tuple[str, ...], guarded: tuple[str, ...]
) -> Iterator[tuple[str, Any]]:
    cls = type(value)
    declared = cls.model_fields if is_model(cls) else cls.__pydantic_fields__
    extras = getattr(value, "__pydantic_extra__", None) or {}
    unguarded = () if guarded == fields else {*fields, *extras} - {*guarded}
    for name in (*fields, *extras, *cls.__pydantic_decorators__.computed_fields):
        try:
            shown = dict.copy(_dump(value, {name}))
        except Exception:
            key = getattr(declared.get(name), "serialization_alias", None) or name
            shown = {key: getattr(value, name, None) if name in unguarded else HIDDEN}
        yield from shown.items()


def schema_of(adapter: Any, definitions: str) -> Schema:
    """`definitions` points to where the schema's own `$defs` will be."""
    schema: Schema = adapter.json_schema(
        ref_template=definitions + "/{model}", schema_generator=_generator()
    )
    return schema


def _with_marks(schema: Schema, cls: type, attribute: str) -> Schema:
    """Tells a reader that lacks the class two things about a field.

    `x-masked` is on one that only the class's own serializers may show, and `x-names` has the
    other names of one with an alias.
    """
    declared = getattr(cls, attribute, {})
    guarded = guarded_fields(cls, tuple(declared))
    if "properties" not in schema:
        return schema | {"x-masked": True} if guarded else schema
    properties, shown = schema["properties"], set()
    for name, field in declared.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        names = [it for it in (*aliases, name, field.serialization_alias) if isinstance(it, str)]
        key = next((it for it in names if it in properties), None)
        if key and (others := sorted({*names} - {key})):
            properties[key]["x-names"] = others
        if name not in guarded:
            shown.add(key)
    for key in properties.keys() - shown if guarded else ():
        properties[key]["x-masked"] = True
        properties[key].pop("default", None)
    return schema


@cache
def _generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    def is_secret(schema: Any) -> bool:
        """Whether there is a secret anywhere in a core schema."""
        if isinstance(schema, dict):
            return is_secret_itself(schema) or any(map(is_secret, schema.values()))
        return isinstance(schema, list | tuple) and any(map(is_secret, schema))

    def is_secret_itself(schema: Any) -> bool:
        serializer = schema.get("serialization")
        function = isinstance(serializer, dict) and serializer.get("function")
        is_own = getattr(function, "__module__", None) == "pydantic.types"
        return is_own and "secret" in getattr(function, "__qualname__", "").lower()

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def json_or_python_schema(self, schema: Any) -> Schema:
            # pydantic marks SecretStr and SecretBytes, but not Secret[T].
            mark = {"writeOnly": True, "format": "password"} if is_secret_itself(schema) else {}
            return super().json_or_python_schema(schema) | mark

        def model_schema(self, schema: Any) -> Schema:
            return _with_marks(super().model_schema(schema), schema["cls"], "model_fields")

        def dataclass_schema(self, schema: Any) -> Schema:
            described = super().dataclass_schema(schema)
            return _with_marks(described, schema["cls"], "__pydantic_fields__")

        def default_schema(self, schema: Any) -> Schema:
            if is_secret(schema["schema"]):
                return self.generate_inner(schema["schema"])
            return super().default_schema(schema)

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            # A validator function may take anything. No JSON is an instance of a class.
            return {} if schema["type"] == "function-plain" else {"not": {}}

    return Generator
