"""One attempt's reads and writes of its run's shared state."""

import asyncio
from collections.abc import Callable
from typing import Any

from flowq.engine.runtime import Runtime
from flowq.errors import InvalidInput
from flowq.graph.options import check_name
from flowq.store.records import Ticket
from flowq.store.steps import WriteRaced
from flowq.store.writes import Commit
from flowq.threads import blocking
from flowq.values import codec

Update = tuple[Callable[[Any], Any], bytes]


def _encode(key: str, value: Any) -> bytes:
    return codec.encode(value, f"state[{key!r}]")


def _updated(key: str, payload: bytes | None, updates: list[Update]) -> bytes | None:
    for function, default in updates:
        payload = _encode(key, function(codec.decode(payload or default)))
    return payload


class SharedState:
    def __init__(self, runtime: Runtime, ticket: Ticket) -> None:
        self._runtime = runtime
        self._ticket = ticket
        self._read: dict[str, tuple[bytes | None, int]] = {}
        self._written: dict[str, bytes] = {}
        self._updates: dict[str, list[Update]] = {}

    def get(self, key: str, default: Any) -> Any:
        payload = self._written.get(check_name("A state key", key))
        if payload is None:
            # Fetched only when asked for, so state that a step does not read costs it nothing.
            if key not in self._read:
                self._read[key] = blocking(self._fetch_aside(key))
            payload = _updated(key, self._read[key][0], self._updates.get(key, []))
        return default if payload is None else codec.decode(payload)

    async def _fetch_aside(self, key: str) -> tuple[bytes | None, int]:
        return await self._runtime.side_store.steps.shared_state(self._ticket.run, key)

    def set(self, key: str, value: Any) -> None:
        self._written[key] = _encode(check_name("A state key", key), value)
        self._updates.pop(key, None)

    def update(self, key: str, function: Callable[[Any], Any], default: Any) -> None:
        if not callable(function):
            raise InvalidInput(
                f"update_state({key!r}, ...) got a {type(function).__name__}, but needs a function "
                "from the old value to the new one."
            )
        if check_name("A state key", key) in self._written:
            self._written[key] = _encode(key, function(codec.decode(self._written[key])))
        else:
            self._updates.setdefault(key, []).append((function, _encode(key, default)))

    async def commit(self, commit: Commit) -> None:
        """Commit the step with its writes, applying each update to the latest value."""
        steps, ticket = self._runtime.store.steps, self._ticket
        writes = commit["writes"] = [
            (key, payload, self._read[key][1] if key in self._read else False)
            for key, payload in self._written.items()
        ]
        if not self._updates:
            await steps.commit(ticket, commit)
            return
        # Steps in this process take turns, so that they only ever race with other processes.
        async with self._runtime.update_locks.setdefault(ticket.run, asyncio.Lock()):
            while True:
                commit["writes"] = writes + [await self._apply(key) for key in self._updates]
                try:
                    await steps.commit(ticket, commit)
                    return
                except WriteRaced as race:
                    if race.key not in self._updates:
                        raise

    async def _apply(self, key: str) -> tuple[str, bytes, int]:
        payload, version = await self._runtime.store.steps.shared_state(self._ticket.run, key)
        return key, _updated(key, payload, self._updates[key]) or b"", version
