"""An agent node's conversation: what enters it, and how it reads to the node's model."""

from collections.abc import Iterable
from dataclasses import replace

from flowq.agents.messages import AgentExecutorResponse, Message, as_messages
from flowq.values.codec import GrowingList

Input = str | Message | AgentExecutorResponse


def messages_in(inputs: Iterable[Input]) -> list[Message]:
    said: list[str | Message] = []
    for each in inputs:
        said += each.full_conversation if isinstance(each, AgentExecutorResponse) else [each]
    return as_messages(said)


def extended(conversation: list[Message], messages: list[Message], step_key: str) -> list[Message]:
    """Add the messages that are new. A loop or a join brings the same ones again."""
    start = len(conversation)
    numbered = (
        replace(message, message_id=message.message_id or f"{step_key}:{number}")
        for number, message in enumerate(messages, start)
    )
    return GrowingList(dict.fromkeys([*conversation, *numbered]))


def as_heard_by(executor_id: str, conversation: list[Message]) -> list[Message]:
    """Make other agents' words a user's, by name, and leave out their tool calls.

    A model takes any assistant message for its own, and would continue it rather than answer.
    """
    heard = []
    for message in conversation:
        if message.author_name in (None, executor_id) or message.role in ("system", "user"):
            heard.append(message)
        elif message.role == "assistant" and not message.tool_calls:
            heard.append(Message("user", f"{message.author_name}: {message.text}"))
    return heard
