"""A chat client for OpenAI and any server that speaks its chat completions protocol."""

import json
import os
import re
import time
from collections.abc import AsyncGenerator
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import SplitResult, urlsplit

import httpx2
import openai

from flowq.agents.client import ChatOptions
from flowq.agents.completions import StreamReader, read_response, request_body
from flowq.agents.connections import connection_pool
from flowq.agents.errors import (
    InvalidReply,
    ModelError,
    ModelNotConfigured,
    ModelRateLimited,
    ModelRefused,
    ModelTimeout,
    ModelUnavailable,
)
from flowq.agents.messages import ChatResponse, ChatResponseUpdate, Prompt, as_messages
from flowq.errors import InvalidInput, check_seconds

_OPENAI_URL = "https://api.openai.com/v1"
_PATH = "/chat/completions"
_FAILURES = (openai.OpenAIError, httpx2.HTTPError, json.JSONDecodeError, UnicodeDecodeError)
_LONGEST_RETRY_AFTER = 86400


class OpenAIChatClient:
    """Calls a model through the `openai` SDK.

    One call is one request: the SDK's retries are off, so that a node's `retry=` is the only
    policy. What is missing is reported at the first call, so a process that only submits runs
    needs no model and no key.

    Args:
        model: Defaults to `OPENAI_MODEL`.
        base_url: Defaults to `OPENAI_BASE_URL`, then to OpenAI.
        api_key: Defaults to `OPENAI_API_KEY`. A server of your own may need none.
        timeout: Seconds that the server may stay silent, before a reply or between two chunks.
    """

    __flowq_shared__ = True
    provider_name = "openai"

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 600,
    ) -> None:
        self.model = model or os.environ.get("OPENAI_MODEL") or None
        self.base_url = base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL
        self.timeout = check_seconds("The client's timeout", timeout, zero=False)
        url = _check_url(self.base_url)
        self.server_address = url.hostname
        self.server_port = url.port or (443 if url.scheme == "https" else 80)
        self._api_key = _check_key(api_key or os.environ.get("OPENAI_API_KEY", ""))
        self._bound: tuple[httpx2.AsyncClient, openai.AsyncOpenAI] | None = None

    def __repr__(self) -> str:
        return f"OpenAIChatClient({self.model!r}, base_url={self.base_url!r})"

    async def get_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> ChatResponse:
        body = self._body(messages, options or {})
        sdk = await self._sdk()
        try:
            return read_response(await sdk.post(_PATH, body=body, cast_to=object))
        except _FAILURES as error:
            failure = self._explain(error)
        # Raised out here so as not to chain the SDK's exception, which may quote the key.
        raise failure

    async def get_streaming_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        body = {"stream_options": {"include_usage": True}, **self._body(messages, options or {})}
        body["stream"] = True
        sdk = await self._sdk()
        reader = StreamReader()
        try:
            chunks = await sdk.post(
                _PATH, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
            )
            async with chunks:
                async for chunk in chunks:
                    yield reader.read(chunk)
        except _FAILURES as error:
            failure = self._explain(error)
        else:
            reader.end()
            return
        raise failure

    def _body(self, messages: Prompt, options: ChatOptions) -> dict[str, Any]:
        model = options.get("model", self.model)
        if not model or (self.base_url == _OPENAI_URL and not self._api_key):
            raise ModelNotConfigured(
                f"OpenAIChatClient has no {'API key' if model else 'model'}. Where the agent runs, "
                "set OPENAI_MODEL, and OPENAI_API_KEY for OpenAI or OPENAI_BASE_URL for another "
                "server; or pass model=, api_key= and base_url=."
            )
        return request_body(model, as_messages(messages), options)

    async def _sdk(self) -> openai.AsyncOpenAI:
        pool = await connection_pool()
        bound = self._bound
        if bound is None or bound[0] is not pool:
            sdk = openai.AsyncOpenAI(
                base_url=self.base_url,
                api_key=self._api_key or "none",  # The SDK insists on one.
                timeout=httpx2.Timeout(self.timeout, connect=min(self.timeout, 15)),
                max_retries=0,
                http_client=pool,
            )
            bound = self._bound = pool, sdk
        return bound[1]

    def _explain(self, error: Exception) -> ModelError:
        server = f"The model server at {self.server_address}:{self.server_port}"
        if isinstance(error, openai.APITimeoutError | httpx2.TimeoutException):
            return ModelTimeout(
                f"{server} did not answer in time. If the model needs more than "
                f"{self.timeout:g} s, raise OpenAIChatClient(timeout=)."
            )
        if isinstance(error, ValueError):
            return InvalidReply(f"{server} sent a reply that is not JSON. Check base_url.")
        if not isinstance(error, openai.APIStatusError):
            detail = self._quote(error.__cause__ or error)
            return ModelUnavailable(f"{server} could not be reached, or broke off: {detail}")
        status = error.status_code
        if status == 401:
            # Servers quote a part of the key here, which no replacement would find.
            return ModelRefused(f"{server} rejected the API key (401). Check OPENAI_API_KEY.", 401)
        message = f"{server} answered {status}: {self._quote(error)}"
        if status == 429:
            return ModelRateLimited(message, _retry_after(error.response.headers))
        passing = status >= 500 or status == 408
        return (ModelUnavailable if passing else ModelRefused)(message, status)

    def _quote(self, error: BaseException) -> str:
        """The server's own words: short, escaped, and without the key."""
        body = getattr(error, "body", None)
        said = str((body.get("message", body) if isinstance(body, dict) else body) or error)
        if self._api_key:
            said = said.replace(self._api_key, "***")
        return repr(said[:500] or type(error).__name__)


def _check_url(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.password:
            return url
    except ValueError:
        pass
    raise InvalidInput(
        "base_url (or OPENAI_BASE_URL) must be an http or https URL with no password in it, such "
        "as http://localhost:8080/v1. A key goes in api_key= or OPENAI_API_KEY."
    )


def _check_key(api_key: str) -> str:
    # The HTTP library would quote an illegal header in its error.
    if not re.fullmatch(r"[ -~]*", api_key := api_key.strip()):
        raise InvalidInput(
            "api_key (or OPENAI_API_KEY) holds a line break or a character outside ASCII, which "
            "no HTTP header can carry. Copy the key again."
        )
    return api_key


def _retry_after(headers: httpx2.Headers) -> float | None:
    """Read `Retry-After`, which is a number of seconds or a date."""
    value = headers.get("retry-after", "")
    is_number = re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)
    try:
        seconds = (
            float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
