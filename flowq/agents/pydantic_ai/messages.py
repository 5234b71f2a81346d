"""flowq's messages as pydantic-ai's, and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_ai import messages as native

from flowq.agents.conversation import Input as TextInput
from flowq.agents.conversation import as_heard_by, messages_in
from flowq.agents.messages import Message, ToolCall
from flowq.errors import InvalidInput

_Link = native.ImageUrl | native.AudioUrl | native.DocumentUrl | native.VideoUrl
File = native.BinaryContent | native.UploadedFile | _Link
Input = TextInput | File | BaseModel


@dataclass
class Incoming:
    """What a message to the node adds to its conversation."""

    earlier: list[native.ModelMessage]
    """All up to the last message that is not a user's, such as examples of answers."""
    prompt: list[native.UserContent]
    message_ids: list[str]


def read_input(inputs: Sequence[Input], executor_id: str, heard: Collection[str]) -> Incoming:
    """A loop or a join brings some messages again. Those whose ids are in `heard` are left out."""
    if not inputs:
        raise InvalidInput("The list of messages is empty, but a model needs at least one.")
    incoming = Incoming([], [], [])
    for each in inputs:
        if isinstance(each, File):
            incoming.prompt.append(each)
            continue
        for message in messages_in(
            [each.model_dump_json() if isinstance(each, BaseModel) else each]
        ):
            if id := message.message_id:
                if id in heard or id in incoming.message_ids:
                    continue
                incoming.message_ids.append(id)
            for said in as_heard_by(executor_id, [message]):
                _add(said, incoming)
    return incoming


def _add(message: Message, incoming: Incoming) -> None:
    if message.role not in ("system", "assistant"):
        incoming.prompt.append(message.text)
        return
    if incoming.prompt:
        incoming.earlier.append(native.ModelRequest([native.UserPromptPart(incoming.prompt)]))
        incoming.prompt = []
    if message.role == "system":
        incoming.earlier.append(native.ModelRequest([native.SystemPromptPart(message.text)]))
    else:
        incoming.earlier.append(native.ModelResponse([native.TextPart(message.text)]))


def as_reply(response: native.ModelResponse) -> Message:
    calls = (
        ToolCall(call.tool_name, call.args_as_json_str(), call.tool_call_id)
        for call in response.tool_calls
    )
    return Message("assistant", response.text or "", tuple(calls))


def as_text_messages(messages: Sequence[native.ModelMessage]) -> list[Message]:
    """The words of a request, for a span that captures content. Files are left out."""
    said = []
    for message in messages:
        if isinstance(message, native.ModelResponse):
            said.append(as_reply(message))
            continue
        for part in message.parts:
            match part:
                case native.SystemPromptPart():
                    said.append(Message("system", part.content))
                case native.UserPromptPart():
                    items = [part.content] if isinstance(part.content, str) else part.content
                    said += [Message("user", item) for item in items if isinstance(item, str)]
                case native.ToolReturnPart():
                    said.append(Message("tool", part.model_response_str(), (), part.tool_call_id))
    instructions = getattr(messages[-1], "instructions", None)
    return [Message("system", instructions), *said] if instructions else said
