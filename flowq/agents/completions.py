"""The JSON of the chat completions protocol, to and from flowq's messages.

The SDK's own reply classes check nothing and are slow to build, so replies are read into these.
"""

import re
import uuid
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from flowq.agents.client import ChatOptions, mismatches
from flowq.agents.errors import InvalidReply, ModelUnavailable
from flowq.agents.messages import (
    ChatResponse,
    ChatResponseUpdate,
    Message,
    ToolCall,
    Usage,
)

_NO_CHOICES = "The model's reply has no choices. Check that base_url serves chat completions."


def request_body(model: str, messages: list[Message], options: ChatOptions) -> dict[str, Any]:
    body: dict[str, Any] = {**options, "model": model, "messages": [*map(_write, messages)]}
    if tools := body.pop("tools", None):
        body["tools"] = [{"type": "function", "function": vars(tool)} for tool in tools]
    if shape := options.get("response_format"):
        schema = openai.pydantic_function_tool(shape)["function"]["parameters"]
        name = re.sub(r"[^A-Za-z0-9_]", "_", shape.__name__)[:64]
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": name, "schema": schema, "strict": True},
        }
    return body


def _write(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        written["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return written


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _Call(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Content(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None

    @property
    def text(self) -> str:
        return self.content or self.refusal or ""


class _Choice(BaseModel):
    message: _Content | None = None
    delta: _Content | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Reply(BaseModel):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None

    @property
    def tokens(self) -> Usage | None:
        usage = self.usage
        if usage is None or usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        return Usage(usage.prompt_tokens, usage.completion_tokens)


def _read(data: object) -> _Reply:
    try:
        return _Reply.model_validate(data)
    except ValidationError as error:
        raise InvalidReply(
            f"The server's reply is not a chat completion ({mismatches(error)}). Check base_url."
        ) from None


def _join_call(pieces: list[_Call]) -> ToolCall:
    return ToolCall(
        name=next((piece.function.name for piece in pieces if piece.function.name), ""),
        arguments="".join(piece.function.arguments or "" for piece in pieces) or "{}",
        id=pieces[0].id or f"call_{uuid.uuid4().hex}",
    )


def read_response(data: object) -> ChatResponse:
    reply = _read(data)
    if not reply.choices or (content := reply.choices[0].message) is None:
        raise InvalidReply(_NO_CHOICES)
    calls = tuple(_join_call([call]) for call in content.tool_calls or ())
    message = Message("assistant", content.text, calls)
    return ChatResponse(
        message, reply.tokens, reply.choices[0].finish_reason, reply.model, reply.id
    )


class StreamReader:
    """Turns each chunk into an update, holding back tool calls until their last piece."""

    def __init__(self) -> None:
        self._calls: list[list[_Call]] = []
        self._begun = False
        self._finished = False

    def read(self, data: object) -> ChatResponseUpdate:
        chunk = _read(data)
        text, finish_reason = "", None
        calls: tuple[ToolCall, ...] = ()
        if chunk.choices:
            self._begun = True
            finish_reason = chunk.choices[0].finish_reason
            if delta := chunk.choices[0].delta:
                text = delta.text
                for piece in delta.tool_calls or ():
                    self._add(piece)
        if finish_reason:
            self._finished = True
            calls, self._calls = tuple(map(_join_call, self._calls)), []
        return ChatResponseUpdate(text, calls, chunk.tokens, finish_reason, chunk.model, chunk.id)

    def _add(self, piece: _Call) -> None:
        # Some servers give every call the same index, or none, so a new id starts a call too.
        for pieces in reversed(self._calls):
            if pieces[0].index == piece.index and (not piece.id or piece.id == pieces[0].id):
                pieces.append(piece)
                return
        self._calls.append([piece])

    def end(self) -> None:
        """Refuse a stream that stopped early: the SDK takes any clean close for the end."""
        if not self._begun:
            raise InvalidReply(_NO_CHOICES)
        if not self._finished:
            raise ModelUnavailable("The server ended the stream before the reply was finished.")
