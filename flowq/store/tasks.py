"""The Celery tasks of the user's own app that steps wait for. See `lua/model/tasks.lua`."""

from typing import Any, NamedTuple, Self

import msgpack

from flowq.store.link import Link
from flowq.store.packing import Record, unpack
from flowq.store.records import Step, Ticket
from flowq.store.refusals import accepted
from flowq.store.steps import LeaseLost


class Task(NamedTuple):
    """What one step has sent: a task, or a canvas of several."""

    id: str
    generation: int
    ids: list[str]
    result: Any
    """Which of those ids make up the result."""
    is_running: bool = True
    is_revoked: bool = False

    @classmethod
    def read(cls, record: Record) -> Self:
        ids, result = msgpack.unpackb(record[b"handle"])
        flags = b"running" in record, b"revoked" in record
        return cls(record[b"id"].decode(), record[b"generation"], ids, result, *flags)

    @classmethod
    def of(cls, step: Step) -> Self | None:
        return cls.read(step.fields[b"task"]) if b"task" in step.fields else None


class Tasks:
    """A `node` is a workflow as keys spell it, a colon, and the id of one of its executors."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def _call(self, operation: str, **arguments: Any) -> Any:
        return accepted(await self._link.work.call(operation, arguments), "follow a Celery task")

    async def note(self, ticket: Ticket, task: Task) -> bool:
        """Returns whether the task may be sent. If not, the lease has ended."""
        handle = msgpack.packb([task.ids, task.result])
        record = {"id": task.id, "generation": task.generation, "handle": handle}
        ticket.is_announced = True
        ticket.settled = not await self._call("note_task", lease=ticket.lease, task=record)
        return not ticket.settled

    async def wait(self, ticket: Ticket) -> None:
        if not await self._call("await_task", lease=ticket.lease):
            raise LeaseLost(ticket)
        ticket.settled = True

    async def drop(self, ticket: Ticket) -> None:
        await self._call("drop_task", lease=ticket.lease)

    async def claim(self, node: str, worker: str, seconds: float) -> dict[bytes, Task]:
        """The tasks that the node's steps wait for, unless another worker is polling them."""
        if not await self._call("claim_tasks", node=node, worker=worker, lasts=seconds * 1000):
            return {}
        listed = await self._link.scan(self._link.keys("tasks", node))
        return {step: Task.read(unpack(record)) for step, record in listed.items()}

    async def report(self, node: str, step: bytes, task: Task, *, has_ended: bool) -> None:
        """Say that a task has ended, or else that it has been revoked."""
        await self._call("task_news", node=node, ref=step, id=task.id, has_ended=has_ended)
