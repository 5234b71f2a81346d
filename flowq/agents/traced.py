"""The middleware that gives any chat client spans and metrics."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider
from opentelemetry.util.genai import types as otel
from opentelemetry.util.genai.handler import TelemetryHandler
from opentelemetry.util.genai.invocation import AgentInvocation, InferenceInvocation

from flowq.agents.client import ChatClient, ChatOptions, layers
from flowq.agents.messages import (
    AgentResponse,
    ChatResponse,
    ChatResponseUpdate,
    Message,
    Prompt,
    as_messages,
)
from flowq.errors import InvalidInput
from flowq.telemetry.genai import genai_handler, recording


class OpenTelemetryChatClient:
    """Adds a `chat {model}` span and the `gen_ai.client.*` histograms to each call of `inner`.

    The span nests under the caller's current one, in a workflow or not. An agent that is given
    this client uses the same settings for its own span and its tools'.

    Args:
        source_name: The instrumentation scope.
        enable_sensitive_data: Put prompts, replies, tool arguments and error texts on spans.
            Defaults to `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`, and without that off.
        tracer_provider, meter_provider: Default to the process's own.
    """

    __flowq_shared__ = True

    def __init__(
        self,
        inner: ChatClient,
        *,
        source_name: str = "flowq",
        enable_sensitive_data: bool | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        if not isinstance(inner, ChatClient) or isinstance(inner, type):
            raise InvalidInput(
                f"A {type(inner).__name__} is not a chat client, which has get_response and "
                "get_streaming_response. Pass one such as OpenAIChatClient()."
            )
        self.inner = inner
        self._layers = layers(inner)
        self._settings = source_name, enable_sensitive_data, tracer_provider, meter_provider

    @property
    def telemetry(self) -> TelemetryHandler:
        return genai_handler(*self._settings)

    @property
    def model(self) -> str | None:
        model: str | None = self._described("model")
        return model

    async def get_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> ChatResponse:
        messages = as_messages(messages)
        with recording(self._start(messages, options or {})) as call:
            response = await self.inner.get_response(messages, options=options)
            describe_reply(call, response)
            return response

    async def get_streaming_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        messages = as_messages(messages)
        updates: list[ChatResponseUpdate] = []
        with recording(self._start(messages, options or {})) as call:
            call.request_stream = True
            # The span is current only while `inner` runs: the reader's own spans stay outside it.
            call.suspend()
            async with aclosing(self.inner.get_streaming_response(messages, options=options)) as it:
                while True:
                    with call.activate():
                        update = await anext(it, None)
                    if update is None:
                        break
                    if update.model:
                        call.response_model_name = update.model
                    call.record_stream_chunk()
                    updates.append(update)
                    yield update
            describe_reply(call, ChatResponse.from_updates(updates))

    def _described(self, name: str) -> Any:
        return next(filter(None, (getattr(layer, name, None) for layer in self._layers)), None)

    def _start(self, messages: list[Message], options: ChatOptions) -> InferenceInvocation:
        call = self.telemetry.inference(
            self._described("provider_name") or type(self._layers[-1]).__name__,
            request_model=options.get("model", self.model),
            server_address=self._described("server_address"),
            server_port=self._described("server_port"),
        )
        describe_request(call, messages, options)
        return call


def describe_request(
    span: InferenceInvocation | AgentInvocation, messages: Sequence[Message], options: ChatOptions
) -> None:
    span.temperature = options.get("temperature")
    span.top_p = options.get("top_p")
    span.max_tokens = options.get("max_tokens")
    span.seed = options.get("seed")
    span.stop_sequences = options.get("stop")
    span.output_type = "json" if "response_format" in options else None
    if span.should_capture_content:
        span.input_messages = [otel.InputMessage(each.role, _parts(each)) for each in messages]
        span.tool_definitions = [
            otel.FunctionToolDefinition(tool.name, tool.description, tool.parameters)
            for tool in options.get("tools", ())
        ]


def describe_answer(
    span: InferenceInvocation | AgentInvocation,
    answer: Message,
    response: ChatResponse | AgentResponse,
) -> None:
    if response.usage:
        span.input_tokens = response.usage.input_tokens
        span.output_tokens = response.usage.output_tokens
    if response.finish_reason:
        span.finish_reasons = [response.finish_reason]
    if span.should_capture_content:
        span.output_messages = [
            otel.OutputMessage(answer.role, _parts(answer), response.finish_reason)
        ]


def describe_reply(call: InferenceInvocation, response: ChatResponse) -> None:
    call.response_model_name = response.model
    call.response_id = response.response_id
    describe_answer(call, response.message, response)


def _parts(message: Message) -> list[otel.MessagePart]:
    if message.role == "tool":
        return [otel.ToolCallResponsePart(message.text, message.tool_call_id)]
    calls = [otel.ToolCallRequestPart(c.arguments, c.name, c.id) for c in message.tool_calls]
    return [otel.TextPart(message.text), *calls] if message.text else [*calls]
