"""An agent as a node of a workflow."""

from dataclasses import replace
from typing import Never, Unpack

from flowq.agents.agent import Agent
from flowq.agents.conversation import Input, as_heard_by, extended, messages_in
from flowq.agents.errors import TRANSIENT, ModelError
from flowq.agents.messages import AgentExecutorResponse, Message
from flowq.agents.step import Step
from flowq.engine.context import WorkflowContext
from flowq.errors import InvalidWorkflow, RetryAfter
from flowq.graph.executors import Executor, ExecutorOptions
from flowq.graph.handlers import handler
from flowq.graph.options import Retry

_DEFAULT_RETRY = Retry(5, on=TRANSIENT)


class AgentExecutor(Executor):
    """Runs one turn of `agent` for each message, and sends an `AgentExecutorResponse`.

    The conversation is its state in the run; as a mapper it starts afresh for each item.
    Each reply and tool result is recorded as it comes, and a later attempt goes on from there. In
    a run started with `stream=True`, text reaches readers as "data" events that hold an
    `AgentResponseUpdate`.

    Args:
        id: Defaults to the agent's name.
        options: `queue`, `timeout`, `retry` and `limit`, as for any executor.
    """

    def __init__(
        self, agent: Agent, id: str | None = None, **options: Unpack[ExecutorOptions]
    ) -> None:
        if not isinstance(agent, Agent):
            raise InvalidWorkflow(
                f"AgentExecutor got a {type(agent).__name__}, but needs an Agent: "
                "AgentExecutor(Agent(client))."
            )
        id = agent.name if id is None else id
        if id is None:
            raise InvalidWorkflow(
                "An agent in a workflow needs an id that every process agrees on. Pass "
                "Agent(name=) or AgentExecutor(id=)."
            )
        options["retry"] = options.get("retry") or _DEFAULT_RETRY
        super().__init__(id, **options)
        self.agent = agent
        self.conversation: list[Message] = []

    @handler
    async def take_turn(
        self, message: Input | list[Input], ctx: WorkflowContext[Never, Never]
    ) -> AgentExecutorResponse:
        incoming = messages_in(message if isinstance(message, list) else [message])
        before = extended(self.conversation, incoming, f"{ctx.idempotency_key}:in")
        try:
            with Step.of(ctx) as step:
                listener = step.report_text if step.is_streaming else None
                response = await self.agent.respond(as_heard_by(self.id, before), step, listener)
        except ModelError as refusal:
            if refusal.retry_after is None:
                raise
            raise RetryAfter(refusal.retry_after, str(refusal)) from None
        own = [replace(each, author_name=self.id) for each in response.messages]
        after = extended(before, own, f"{ctx.idempotency_key}:out")
        if not ctx.is_mapping():
            self.conversation = after
        return AgentExecutorResponse(
            self.id, replace(response, messages=after[len(before) :]), after
        )
