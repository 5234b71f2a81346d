"""Reads the replies of the chat completions protocol, in every dialect that servers speak.

The SDK's reply classes check nothing and are slow to build. Its accumulator needs an index on every
piece of a tool call, and joins ids and names that a server repeats. So neither is used.
"""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from flowq.agents.client import mismatches
from flowq.agents.completions import is_json_object
from flowq.agents.errors import InvalidReply, ModelUnavailable
from flowq.agents.finish_reasons import STREAM_ENDED_EARLY, is_whole
from flowq.agents.messages import ChatResponseUpdate, ToolCall, Usage

# Unknown fields that are streamed as text. Any other text that comes again is a repetition.
_PROSE = {"reasoning", "reasoning_content", "summary", "text", "thinking"}


class ReportedError(Exception):
    """The server answered 200, and put an error where the reply should be."""

    def __init__(self, said: object) -> None:
        self.said = said


class _Lenient(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @property
    def unknown(self) -> dict[str, Any]:
        return {name: value for name, value in (self.model_extra or {}).items() if value}


class _Function(_Lenient):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Piece(_Lenient):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Content(_Lenient):
    model_config = ConfigDict(coerce_numbers_to_str=False)

    content: str | list[str | _Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Piece] | None = None
    # These are known, and servers refuse to be sent them.
    role: Any = None
    annotations: Any = None
    audio: Any = None
    function_call: Any = None
    index: Any = None

    @property
    def parts(self) -> list[_Part]:
        given = self.content if isinstance(self.content, list) else [self.content or ""]
        return [_Part(text=each) if isinstance(each, str) else each for each in given]


class _Choice(BaseModel):
    index: int | None = None
    message: _Content | None = None
    delta: _Content | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Reply(_Lenient):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None

    @property
    def tokens(self) -> Usage | None:
        usage = self.usage
        if usage is None or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        return Usage(usage.prompt_tokens, usage.completion_tokens)


@dataclass
class _Call:
    """A tool call, as far as it has come."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
    may_be_an_echo: bool = False
    """It has only the name of the call before it, which some servers repeat on a last piece."""

    def goes_on_with(self, id: str, name: str, arguments: str) -> bool:
        """Whether a piece is part of this call, where its index does not tell."""
        if id and self.id and id != self.id:
            return bool(arguments) and not name and not is_json_object(self.arguments)
        if not name or not self.name:
            return True
        if name == self.name:
            return bool(id) or not is_json_object(self.arguments)
        # Before any arguments, this may be the rest of the name. Half a name can be another tool's.
        return not (self.arguments or self.may_be_an_echo) and (self.index is not None or bool(id))


class ReplyReader:
    """Turns each chunk into an update, and holds back the tool calls until the reply has ended."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._extra: dict[str, Any] = {}
        self._finish_reason: str | None = None
        self._has_begun = False
        self._went_on_after_finishing = False

    def read_whole(self, data: object) -> list[ChatResponseUpdate]:
        return [self.read_chunk(data, is_all=True), self._last_update()]

    def read_chunk(self, data: object, *, is_all: bool = False) -> ChatResponseUpdate:
        reply, text = _validated(data), ""
        if choice := next((c for c in reply.choices or () if is_all or not c.index), None):
            if choice.error:
                raise ReportedError(choice.error)
            if content := (choice.message if is_all else choice.delta):
                self._has_begun = True
                text = self._take(content, is_all)
            self._finish(choice.finish_reason)
        return ChatResponseUpdate(
            text, (), reply.tokens, self._finish_reason, reply.model, reply.id
        )

    def end_stream(self, *, is_done: bool) -> ChatResponseUpdate:
        """`is_done` says whether the server marked the end, which not every server does."""
        last = self._last_update()
        # A proxy that puts a finish reason on every chunk leaves only that mark to go by.
        is_doubtful = self._went_on_after_finishing or not all(c.arguments for c in self._calls)
        if not self._finish_reason or (is_doubtful and not is_done):
            raise ModelUnavailable(STREAM_ENDED_EARLY)
        return last

    def _take(self, content: _Content, is_all: bool) -> str:
        parts = content.parts
        text = "".join(part.text or "" for part in parts if part.type.endswith("text"))
        if (text or content.tool_calls) and self._finish_reason:
            self._went_on_after_finishing = True
        if refusal := content.refusal or "".join(part.refusal or "" for part in parts):
            self._finish("refusal")
        for piece in content.tool_calls or ():
            self._add(piece, is_all)
        self._extra = _merged(self._extra, content.unknown)
        return text or refusal

    def _finish(self, reason: str | None) -> None:
        # A reason that tells of trouble is kept, whatever a later chunk says.
        if reason and (self._finish_reason is None or is_whole(self._finish_reason)):
            self._finish_reason = reason

    def _add(self, piece: _Piece, is_all: bool) -> None:
        function = piece.function or _Function()
        id, name, given = piece.id or "", function.name or "", function.arguments
        arguments = json.dumps(given) if isinstance(given, dict) else given or ""
        # Some servers give every call the same index, or none, and the same goes for ids.
        candidates = [] if is_all else [c for c in self._calls if piece.index in (None, c.index)]
        candidates = [c for c in candidates if id and c.id == id] or candidates
        call = candidates[-1] if candidates else None
        if call is None or not call.goes_on_with(id, name, arguments):
            call = _Call(piece.index, may_be_an_echo=bool(call and not id and name == call.name))
            self._calls.append(call)
        call.id = call.id or id
        call.name += "" if name == call.name else name
        call.arguments += arguments
        call.extra = _merged(call.extra, piece.unknown)

    def _last_update(self) -> ChatResponseUpdate:
        if not self._has_begun:
            raise InvalidReply(
                "The model's reply has no choices. Check that base_url serves chat completions."
            )
        # A call that was cut before its arguments must not look like one that has none.
        no_arguments = "{}" if is_whole(self._finish_reason) else ""
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            if call.arguments or not call.may_be_an_echo:
                id = call.id if call.id and call.id not in calls else f"call_{uuid.uuid4().hex}"
                calls[id] = ToolCall(call.name, call.arguments or no_arguments, id, call.extra)
        return ChatResponseUpdate(tool_calls=tuple(calls.values()), extra=self._extra)


def _validated(data: object) -> _Reply:
    try:
        # Gemini puts an error in a list.
        reply = _Reply.model_validate(data[0] if isinstance(data, list) and data else data)
    except ValidationError as error:
        raise InvalidReply(
            f"The server's reply is not a chat completion ({mismatches(error)}). Check base_url."
        ) from None
    if reply.error or reply.unknown.get("object") == "error":
        raise ReportedError(reply.error or data)
    return reply


def _merged(held: Any, more: Any, name: str = "") -> Any:
    """Add a chunk's share of an unknown field to what the earlier chunks brought."""
    if isinstance(held, dict) and isinstance(more, dict):
        return held | {key: _merged(held.get(key), value, key) for key, value in more.items()}
    if isinstance(held, str) and isinstance(more, str):
        return held if held == more and name not in _PROSE else held + more
    if isinstance(held, list) and isinstance(more, list):
        if held and more and _place(held[-1]) and _place(held[-1]) == _place(more[0]):
            return [*held[:-1], _merged(held[-1], more[0]), *more[1:]]
        return held + more
    return held if more is None else more


def _place(item: object) -> object:
    """What the pieces of one item of a streamed list have in common."""
    return isinstance(item, dict) and "index" in item and (item["index"], item.get("type"))
