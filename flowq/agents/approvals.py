"""The question that a tool's need for approval becomes, and its answer."""

from dataclasses import dataclass, field
from typing import Any

from flowq.errors import InvalidInput, brief


@dataclass(frozen=True)
class ToolApprovalRequest:
    """A call that waits for a person. Answer it with a `ToolApproval`."""

    tool: str
    arguments: dict[str, Any]
    parameters: dict[str, Any] = field(repr=False)
    """The JSON Schema that edited arguments must fit."""
    call_id: str = field(repr=False)
    turn_key: str = field(repr=False)
    """Tells the node which of its waiting turns the call belongs to."""
    problem: str | None = None
    """Set when the call is asked about again, because the tool's own validators refused an edit."""


@dataclass(frozen=True)
class ToolApproval:
    """A person's answer to a `ToolApprovalRequest`."""

    approved: bool
    arguments: dict[str, Any] | None = None
    """All the arguments to call the tool with, in place of the model's."""
    reason: str | None = None
    """What the model is told of a denial."""

    def __post_init__(self) -> None:
        for name, kind, wanted in (
            ("approved", bool, "True or False"),
            ("arguments", dict | None, "a dict or None"),
            ("reason", str | None, "text or None"),
        ):
            if not isinstance(value := getattr(self, name), kind):
                raise InvalidInput(
                    f"ToolApproval's {name} is {brief(value)}, but must be {wanted}."
                )

    def __flowq_check_answer__(self, request: object) -> None:
        """`respond` calls this before it stores anything, so a refusal leaves the request open."""
        if self.approved and self.arguments is not None:
            if isinstance(request, ToolApprovalRequest):
                _check_arguments(self.arguments, request)


def _check_arguments(arguments: dict[str, Any], request: ToolApprovalRequest) -> None:
    # These come with the pydantic-ai extra, and only its nodes ask for approval.
    import jsonschema
    import pydantic_core
    import referencing

    kind = jsonschema.validators.validator_for(request.parameters)
    # With a registry of its own, the validator fetches no schema that a tool refers to.
    validator = kind(
        request.parameters, format_checker=kind.FORMAT_CHECKER, registry=referencing.Registry()
    )
    try:
        errors = validator.iter_errors(pydantic_core.to_jsonable_python(arguments))
        problems = [f"{'.'.join(map(str, e.path))}: {e.message}".removeprefix(": ") for e in errors]
    except pydantic_core.PydanticSerializationError:
        problems = ["they hold a value that is not JSON"]
    if problems:
        raise InvalidInput(
            f"The edited arguments do not fit the tool {request.tool!r}: "
            f"{'; '.join(problems):.500}. Give all of its arguments, or leave arguments= out to "
            "approve the model's. The request is still open."
        )
