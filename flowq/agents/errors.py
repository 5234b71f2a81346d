"""How calls to models and tools fail. A class's name is the `error.type` of its span and metric."""

import traceback

from flowq.errors import FlowqError

_LONGEST_RETRY_AFTER = 86400


class ModelError(FlowqError):
    """A model gave no usable answer.

    `status` is the HTTP status, if that is what went wrong. `retry_after` is how many seconds the
    server asked the caller to wait, if it did.
    """

    def __init__(
        self, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after and min(max(retry_after, 0), _LONGEST_RETRY_AFTER)


class ModelNotConfigured(ModelError):
    """The client lacks a model, an address or a key. No request was made."""


class ModelRefused(ModelError):
    """The server rejected the key or the request, or the model declined to answer."""


class ModelRateLimited(ModelError):
    """The server answered 429."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, 429, retry_after)


class ModelUnavailable(ModelError):
    """The server cannot be reached, answered 5xx, or broke off its reply."""


class ModelTimeout(ModelError, TimeoutError):
    """The server was silent for longer than the client's `timeout`."""


class InvalidReply(ModelError):
    """The reply is no chat completion, ran out of tokens, or does not fit `response_format`."""


class TooManyToolRounds(ModelError):
    """The model kept calling tools past the agent's `max_tool_rounds`."""


TRANSIENT = (ModelRateLimited, ModelUnavailable, ModelTimeout)
"""The failures that may pass by themselves, and that a node therefore retries by default."""

STANDS_FOR = "_flowq_stands_for"
"""On another library's exception, this attribute holds the one of flowq's that it amounts to."""


class ToolError(FlowqError):
    """Raise this in a tool to tell the model why. Of other exceptions it gets only the type."""


class UnknownTool(ToolError):
    """The model called a tool that the agent does not have."""


class InvalidToolArguments(ToolError):
    """The model's arguments do not fit the tool's parameters."""


class InvalidToolResult(ToolError):
    """The tool ran, but what it returned cannot be written whole as JSON."""


def error_for_status(
    server: str, status: int, words: str, retry_after: float | None = None
) -> ModelError:
    """The error for an HTTP status. `words` are the server's own, as `quote` gives them."""
    if status == 401:
        # Servers quote a part of the key here, which no replacement would find.
        return ModelRefused(
            f"{server} rejected the API key (401). Check OPENAI_API_KEY, or your provider's key.",
            status,
        )
    message = f"{server} answered {status}: {words}"
    if status == 429:
        return ModelRateLimited(message, retry_after)
    if status >= 500 or status == 408:
        return ModelUnavailable(message, status, retry_after)
    return ModelRefused(message, status)


def quote(said: object, *secrets: str) -> str:
    """What a server said about an error: short, escaped, and without the secrets."""
    text = str(said.get("message", said) if isinstance(said, dict) else said)
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return repr(text[:500])


def place_of(error: BaseException) -> str:
    """The file and line that raised it, which give away nothing that its text holds."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{frame.f_code.co_filename}:{line}"
