"""JSON that the user gives, and stored values as JSON."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import click

from flowq.cli.terminal import shorten
from flowq.errors import InvalidInput, UnreadableValue
from flowq.values.json import to_json
from flowq.views.events import WorkflowEvent

# So that the JSON `-5` is not taken for an option.
TAKES_JSON = {"ignore_unknown_options": True}


def read_json(argument: str) -> Any:
    """The argument is JSON, `@file`, or `-` for standard input."""
    where = "Standard input" if argument == "-" else repr(shorten(argument.removeprefix("@"), 80))
    source: str | bytes = argument
    try:
        if argument == "-":
            source = click.open_file("-", "rb").read()
        elif argument.startswith("@"):
            source = Path(argument[1:]).expanduser().read_bytes()
        return json.loads(source, object_pairs_hook=_object, parse_constant=_refuse_constant)
    except OSError as error:
        raise InvalidInput(f"Cannot read {where}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{where} is not UTF-8 at byte {error.start}. Save it so.") from None
    except RecursionError:
        raise InvalidInput(f"{where} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        hint = " Write text as '\"text\"', and a file as @path." if source is argument else ""
        raise InvalidInput(f"{where} is not valid JSON: {error}.{hint}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} more than once")
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it has no {name}")


def data_of(event: WorkflowEvent) -> Any:
    """An event's data for `json.dumps`, whether or not its classes are loaded."""
    try:
        return to_json(event.data)
    except UnreadableValue:
        return to_json(event.outline())


def as_text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
