"""The chat of `flowq demo --ui`: an agent with a tool, on a scripted model that writes slowly."""

import asyncio
import json
from collections.abc import AsyncGenerator

from flowq import WorkflowBuilder, executor
from flowq.agents import Agent, AgentExecutor, ChatOptions, ScriptedChatClient
from flowq.agents.messages import (
    ChatResponse,
    ChatResponseUpdate,
    Message,
    Prompt,
    ToolCall,
    Usage,
    as_messages,
)

_WORD_SECONDS = 0.08


def track_parcel(query: str) -> str:
    """Say where the customer's parcel is."""
    return "at the local depot, and due tomorrow before noon"


class Script:
    """Looks the parcel up, whatever it is asked, and then reports what it found."""

    provider_name = model = "scripted"

    def _client(self, prompt: Prompt) -> ScriptedChatClient:
        messages = as_messages(prompt)
        last, heard = messages[-1], sum(len(each.text.split()) for each in messages)
        call = ToolCall("track_parcel", json.dumps({"query": last.text}), f"call_{len(messages)}")
        reply = Message("assistant", "", (call,))
        if last.role == "tool":
            reply = Message(
                "assistant",
                f"I have looked it up. Your parcel is {last.text}. The courier will send you a "
                "message an hour before. Is there anything else that I can do for you?",
            )
        usage = Usage(heard, len(reply.text.split()) + 1)
        return ScriptedChatClient([ChatResponse(reply, usage, model=self.model)])

    async def get_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> ChatResponse:
        return await self._client(messages).get_response(messages)

    async def get_streaming_response(
        self, messages: Prompt, *, options: ChatOptions | None = None
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        async for update in self._client(messages).get_streaming_response(messages):
            await asyncio.sleep(_WORD_SECONDS)
            yield update


@executor
async def listen(message: str) -> str:
    return message.strip()


chat = (
    WorkflowBuilder(
        name="chat",
        start_executor=listen,
        description="A support agent with a tool. Submit it as a session to talk to it.",
    )
    .add_edge(listen, AgentExecutor(Agent(Script(), name="support", tools=track_parcel)))
    .build()
)
