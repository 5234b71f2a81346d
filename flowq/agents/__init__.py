"""Models and tools as workflow nodes. Needs the extra: `pip install ".[agents]"`."""

from importlib.util import find_spec

if find_spec("openai") is None:
    raise ModuleNotFoundError(
        'flowq.agents needs the "agents" extra. In flowq\'s folder: pip install ".[agents]"',
        name="openai",
    )

from flowq.agents.agent import Agent
from flowq.agents.approvals import ToolApproval, ToolApprovalRequest
from flowq.agents.client import ChatClient, ChatOptions, ToolSchema
from flowq.agents.errors import (
    InvalidReply,
    ModelError,
    ModelNotConfigured,
    ModelRateLimited,
    ModelRefused,
    ModelTimeout,
    ModelUnavailable,
    ToolError,
    TooManyToolRounds,
)
from flowq.agents.executor import AgentExecutor
from flowq.agents.messages import (
    AgentExecutorResponse,
    AgentResponse,
    AgentResponseUpdate,
    ChatResponse,
    ChatResponseUpdate,
    Message,
    ToolCall,
    ToolUpdate,
    Usage,
)
from flowq.agents.openai_client import OpenAIChatClient
from flowq.agents.scripted import ScriptedChatClient
from flowq.agents.step import ToolContext, tool_context
from flowq.agents.stream import AgentStream
from flowq.agents.traced import OpenTelemetryChatClient

__all__ = [
    "Agent",
    "AgentExecutor",
    "AgentExecutorResponse",
    "AgentResponse",
    "AgentResponseUpdate",
    "AgentStream",
    "ChatClient",
    "ChatOptions",
    "ChatResponse",
    "ChatResponseUpdate",
    "InvalidReply",
    "Message",
    "ModelError",
    "ModelNotConfigured",
    "ModelRateLimited",
    "ModelRefused",
    "ModelTimeout",
    "ModelUnavailable",
    "OpenAIChatClient",
    "OpenTelemetryChatClient",
    "ScriptedChatClient",
    "TooManyToolRounds",
    "ToolApproval",
    "ToolApprovalRequest",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolSchema",
    "ToolUpdate",
    "Usage",
    "tool_context",
]
