"""The interface between an agent and a model."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, runtime_checkable

from pydantic import BaseModel, ValidationError

from flowq.agents.messages import ChatResponse, ChatResponseUpdate, Prompt


@dataclass(frozen=True)
class ToolSchema:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class ChatOptions(TypedDict, total=False):
    """Settings of one request. `OpenAIChatClient` sends any further key to the server as it is."""

    model: str
    temperature: float
    top_p: float
    max_tokens: int
    seed: int
    stop: list[str]
    tools: Sequence[ToolSchema]
    tool_choice: str | dict[str, Any]
    response_format: type[BaseModel]


@runtime_checkable
class ChatClient(Protocol):
    """Anything that answers a conversation: a model's API, or middleware around another client.

    Telemetry also reads the attributes `model`, `provider_name`, `server_address` and
    `server_port` where a client has them, and follows `inner` through middleware.
    """

    async def get_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> ChatResponse: ...

    def get_streaming_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatResponseUpdate, None]: ...


def layers(client: ChatClient) -> list[ChatClient]:
    """The client and those that it wraps, outermost first."""
    inner = getattr(client, "inner", None)
    return [client, *layers(inner)] if isinstance(inner, ChatClient) else [client]


def mismatches(error: ValidationError) -> str:
    """Say where a model's JSON breaks its schema, without quoting the values."""
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in error.errors()
    )
