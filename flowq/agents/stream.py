"""An agent's turn, read as it is written."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from flowq.agents.messages import AgentResponse, AgentResponseUpdate
from flowq.agents.tool_loop import Listener
from flowq.errors import Conflict


class AgentStream:
    """Iterate for the text as it comes, then await `get_final_response()`.

    The turn starts with the iteration, and is cancelled if the reader leaves early.
    """

    def __init__(self, respond: Callable[[Listener], Coroutine[Any, Any, AgentResponse]]) -> None:
        self._respond = respond
        self._turn: asyncio.Task[AgentResponse] | None = None

    async def __aiter__(self) -> AsyncGenerator[AgentResponseUpdate, None]:
        if self._turn is not None:
            raise Conflict("This stream has been read already. Call agent.run() for a new turn.")
        updates: asyncio.Queue[AgentResponseUpdate | None] = asyncio.Queue()
        # A task has its own context, so the agent's spans never become the reader's.
        self._turn = turn = asyncio.create_task(self._respond(updates.put))
        turn.add_done_callback(lambda _: updates.put_nowait(None))
        try:
            while update := await updates.get():
                yield update
            turn.result()
        finally:
            turn.cancel()
            await asyncio.gather(turn, return_exceptions=True)

    async def get_final_response(self) -> AgentResponse:
        if self._turn is None:
            async for _ in self:
                pass
        if self._turn is None or not self._turn.done() or self._turn.cancelled():
            raise Conflict("The stream was not read to its end, so it has no final response.")
        return self._turn.result()
