"""A chat client for tests."""

import re
from collections.abc import AsyncGenerator, Iterable
from dataclasses import replace

from pydantic import BaseModel

from flowq.agents.client import ChatOptions
from flowq.agents.errors import ModelError
from flowq.agents.messages import (
    ChatResponse,
    ChatResponseUpdate,
    Message,
    Prompt,
    ToolCall,
    as_messages,
)
from flowq.errors import InvalidInput

Reply = str | BaseModel | ToolCall | list[ToolCall] | ChatResponse | Exception


class ScriptedChatClient:
    """Gives the replies in order, one for each request that this process makes.

    A reply is a text, a pydantic model (sent as JSON), a `ToolCall` or a list of them, a whole
    `ChatResponse`, or an exception to raise. Streamed text comes word by word. `requests` holds
    the messages of each request so far.
    """

    __flowq_shared__ = True
    provider_name = "scripted"

    def __init__(self, replies: Iterable[Reply], *, model: str | None = None) -> None:
        script = [replies] if isinstance(replies, str) else replies
        self._replies = [_as_response(reply, number) for number, reply in enumerate(script)]
        self.model = model
        self.requests: list[list[Message]] = []

    async def get_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> ChatResponse:
        self.requests.append(as_messages(messages))
        if len(self.requests) > len(self._replies):
            raise ModelError(
                f"ScriptedChatClient got request {len(self.requests)}, but its script ends after "
                f"{len(self._replies)}. Add a reply."
            )
        reply = self._replies[len(self.requests) - 1]
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def get_streaming_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        reply = await self.get_response(messages, options=options)
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            yield ChatResponseUpdate(word, model=reply.model, response_id=reply.response_id)
        calls, extra = reply.message.tool_calls, reply.message.extra
        yield ChatResponseUpdate("", calls, reply.usage, reply.finish_reason, extra=extra)


def _as_response(reply: Reply, number: int) -> ChatResponse | Exception:
    match reply:
        case ChatResponse() | Exception():
            return reply
        case str():
            return ChatResponse(Message("assistant", reply), finish_reason="stop")
        case BaseModel():
            return _as_response(reply.model_dump_json(by_alias=True), number)
        case ToolCall():
            return _as_response([reply], number)
        case [ToolCall(), *_]:
            calls = tuple(replace(c, id=c.id or f"call_{number}_{i}") for i, c in enumerate(reply))
            return ChatResponse(Message("assistant", "", calls), finish_reason="tool_calls")
    raise InvalidInput(
        f"Reply {number + 1} of the script is a {type(reply).__name__}, but must be a str, a "
        "pydantic model, a ToolCall or a list of them, a ChatResponse or an exception."
    )
