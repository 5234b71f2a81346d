"""A node's conversation, kept as a list to which each turn adds one entry.

An agent may trim or summarise its history. So an entry says what the whole history became, and
refers by position to the messages that earlier entries hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter


@dataclass(frozen=True)
class Revision:
    parts: list[bytes | tuple[int, int]]
    """Each is a new message as JSON, or the start and stop of a stretch of the previous history."""
    heard: list[str]
    """The ids of the other agents' messages that the turn took in."""


def current(revisions: Sequence[Revision]) -> list[bytes]:
    history: list[bytes] = []
    for revision in revisions:
        previous, history = history, []
        for part in revision.parts:
            history += [part] if isinstance(part, bytes) else previous[slice(*part)]
    return history


def revise(before: list[bytes], after: list[bytes], heard: list[str]) -> Revision:
    positions = {message: position for position, message in enumerate(before)}
    parts: list[bytes | tuple[int, int]] = []
    for message in after:
        at, last = positions.get(message), parts[-1] if parts else None
        if at is None:
            parts.append(message)
        elif isinstance(last, tuple) and last[1] == at:
            parts[-1] = last[0], at + 1
        else:
            parts.append((at, at + 1))
    return Revision(parts, heard)


def dump(messages: Sequence[ModelMessage]) -> list[bytes]:
    """pydantic-ai keeps its JSON readable from release to release, but not its classes' fields."""
    return [ModelMessagesTypeAdapter.dump_json([message])[1:-1] for message in messages]


def load(messages: Sequence[bytes]) -> list[ModelMessage]:
    return ModelMessagesTypeAdapter.validate_json(b"[%s]" % b",".join(messages))
