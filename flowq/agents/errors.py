"""How a call to a model fails. A class's name is the `error.type` of its span and its metric."""

from flowq.errors import FlowqError


class ModelError(FlowqError):
    """A model gave no usable answer. `status` is the HTTP status, if that is what went wrong."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ModelNotConfigured(ModelError):
    """The client lacks a model, an address or a key. No request was made."""


class ModelRefused(ModelError):
    """The server rejected the key or the request. Asking again will not help."""


class ModelRateLimited(ModelError):
    """The server answered 429. `retry_after` is its `Retry-After` in seconds, if it gave one."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, 429)
        self.retry_after = retry_after


class ModelUnavailable(ModelError):
    """The server cannot be reached, answered 5xx, or broke off its reply."""


class ModelTimeout(ModelError, TimeoutError):
    """The server was silent for longer than the client's `timeout`."""


class InvalidReply(ModelError):
    """The reply is not a chat completion, has no choices, or does not fit `response_format`."""


class TooManyToolRounds(ModelError):
    """The model kept calling tools past the agent's `max_tool_rounds`."""


class UnknownTool(FlowqError):
    """The model called a tool that the agent does not have. Only the model is told."""


class InvalidToolArguments(FlowqError):
    """The model's arguments do not fit the tool's parameters. Only the model is told."""
