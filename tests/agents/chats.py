"""The same chats with each kind of agent."""

from pydantic_ai import UsageLimits

from flowq import Retry, WorkflowBuilder, WorkflowExecutor
from flowq.agents import AgentExecutor
from tests.agents import nodes as own
from tests.agents.calls import get_weather
from tests.agents.pydantic_ai import nodes as theirs

ONCE = Retry(1)
MCP_IF_UP = """
import runpy
from tests.support import probe
if probe.is_open("mcp"):
    runpy.run_module("tests.agents.pydantic_ai.mcp_server")
"""


def chained(name, first, second):
    return WorkflowBuilder(name=name, start_executor=first).add_edge(first, second).build()


CHATS = {
    "ours": own.alone(
        "our chat",
        AgentExecutor(own.agent("a", tools=[get_weather], max_tool_rounds=1), retry=ONCE),
    ),
    "theirs": own.alone(
        "their chat",
        AgentExecutor(theirs.shop, retry=ONCE, usage_limits=UsageLimits(request_limit=2)),
    ),
}
CHAINS = {
    "ours": chained("our chain", own.agent("a"), own.agent("b")),
    "theirs": chained("their chain", own.agent("a"), theirs.agent("b")),
}
with_mcp = own.alone("with mcp", theirs.agent("a", toolsets=[theirs.mcp("-c", MCP_IF_UP)]))
parent = own.alone("parent", WorkflowExecutor(theirs.plain, id="child"))
