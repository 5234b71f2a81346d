"""What agents and models say to each other. All of it can be sent between executors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from flowq.errors import InvalidInput

Role = Literal["system", "user", "assistant", "tool"]
_ROLES = get_args(Role)


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool. `arguments` is its own text, which ought to be JSON."""

    name: str
    arguments: str = "{}"
    id: str = ""
    extra: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """The server's own fields, such as a thought signature. They go back to it with the call."""


@dataclass(frozen=True)
class Message:
    """One entry of a conversation."""

    role: Role
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """On a tool's result: the call that it answers."""
    author_name: str | None = None
    """The agent, or in a workflow the executor, whose turn produced the message."""
    message_id: str | None = None
    """Given by the first agent node to see the message, so that no node hears it twice."""
    extra: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """The server's own fields, such as the model's reasoning. They go back to it as they came."""

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InvalidInput(f"A message's role is {self.role!r}, but must be one of {_ROLES}.")
        if not isinstance(self.text, str):
            raise InvalidInput(
                f"A message's text is a {type(self.text).__name__}, but must be a str, "
                "as in Message('user', 'Hello')."
            )


Prompt = str | Message | Sequence[str | Message]


def as_messages(prompt: Prompt) -> list[Message]:
    """Read each string as a message from the user."""
    parts: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt]
    if not parts:
        raise InvalidInput("The list of messages is empty, but a model needs at least one.")
    return [part if isinstance(part, Message) else Message("user", part) for part in parts]


@dataclass(frozen=True)
class Usage:
    """Tokens, as the server counted them."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class ChatResponseUpdate:
    """One chunk of a streamed reply. Text comes in pieces; a tool call comes whole."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    finish_reason: str | None = None
    model: str | None = None
    response_id: str | None = None
    extra: dict[str, Any] = field(default_factory=dict, hash=False, repr=False)
    """The whole message's `extra`, on one chunk."""


@dataclass(frozen=True)
class ChatResponse:
    """One reply of a model. `usage` is None if the server reported none."""

    message: Message
    usage: Usage | None = None
    finish_reason: str | None = None
    model: str | None = None
    response_id: str | None = None

    @property
    def text(self) -> str:
        return self.message.text

    @classmethod
    def from_updates(cls, updates: Sequence[ChatResponseUpdate]) -> Self:
        """Put a streamed reply together."""

        def last(name: str) -> Any:
            return next(filter(None, (getattr(each, name) for each in reversed(updates))), None)

        text = "".join(update.text for update in updates)
        calls = tuple(call for update in updates for call in update.tool_calls)
        message = Message("assistant", text, calls, extra=last("extra") or {})
        return cls(
            message, last("usage"), last("finish_reason"), last("model"), last("response_id")
        )


@dataclass(frozen=True)
class AgentResponseUpdate:
    """A piece of an agent's text, as the model wrote it."""

    text: str
    author_name: str | None = None


@dataclass(frozen=True)
class ToolUpdate:
    """The data of a `tool_invoked`, `tool_completed` or `tool_failed` event."""

    name: str
    arguments: str
    """The model's own text, which ought to be JSON."""
    call_id: str
    author_name: str | None = None
    error_type: str | None = None
    """For `tool_failed`: the class of the exception. Its text is left out."""


@dataclass(frozen=True)
class AgentResponse:
    """One turn of an agent."""

    messages: list[Message]
    """What the turn added: the model's replies and the tools' results, with the answer last."""
    usage: Usage | None = None
    """The sum over the turn's replies, or None if the server left any of them uncounted."""
    value: Any = None
    """The answer as an instance of `response_format`."""
    finish_reason: str | None = None
    """Why the answer ended: "length" means that it was cut at `max_tokens`."""

    @property
    def text(self) -> str:
        return self.messages[-1].text


@dataclass(frozen=True)
class AgentExecutorResponse:
    """What an agent node sends on: its turn, and the conversation up to and including it."""

    executor_id: str
    agent_response: AgentResponse
    full_conversation: list[Message]

    @property
    def text(self) -> str:
        return self.agent_response.text

    @property
    def value(self) -> Any:
        return self.agent_response.value
