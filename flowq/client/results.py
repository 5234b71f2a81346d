"""What a run has produced when it halts."""

from collections.abc import Iterator
from typing import Any

from flowq.errors import RunCancelled
from flowq.store import Store
from flowq.store.records import Entry
from flowq.store.runs import Report
from flowq.threads import blocking
from flowq.values import codec
from flowq.views.events import STATE_OF_STATUS, WorkflowEvent, WorkflowRunState, failure
from flowq.views.log import history


class WorkflowRunResult:
    def __init__(
        self,
        run_id: str,
        status: str,
        outputs: list[Entry],
        requests: list[WorkflowEvent],
        events: range,
    ) -> None:
        self.run_id = run_id
        self._status = status
        self._outputs = outputs
        self._requests = requests
        self._events = events

    def __repr__(self) -> str:
        return f"<WorkflowRunResult {self.run_id!r} {self._status}, {len(self._outputs)} outputs>"

    def __iter__(self) -> Iterator[WorkflowEvent]:
        """The events up to this halt, less `started` and `status`. It blocks to read them."""
        events = blocking(_events_at(self.run_id, self._events))
        return (event for event in events if event.type not in ("started", "status"))

    def status_timeline(self) -> list[WorkflowEvent]:
        """The `status` events up to this halt. It blocks to read them."""
        return [event for event in blocking(_events_at(self.run_id, self._events)) if event.state]

    def get_outputs(self) -> list[Any]:
        """In the order that they were committed."""
        return self._of_kind("output")

    def get_intermediate_outputs(self) -> list[Any]:
        return self._of_kind("intermediate")

    def get_request_info_events(self) -> list[WorkflowEvent]:
        """The requests that the run has paused for."""
        return list(self._requests)

    def get_final_state(self) -> WorkflowRunState:
        return STATE_OF_STATUS[self._status]

    def _of_kind(self, kind: str) -> list[Any]:
        return [codec.decode(e.payload) for e in self._outputs if e.type == kind and e.payload]


async def _events_at(run_id: str, wanted: range) -> list[WorkflowEvent]:
    return [event async for event in history(Store.shared(), run_id, wanted)]


async def pending_requests(store: Store, run_id: str) -> list[WorkflowEvent]:
    found = await store.runs.pending_requests(run_id)
    return [WorkflowEvent.from_entry(run_id, position, entry) for position, entry in found]


async def result_of(
    store: Store, run_id: str, report: Report, *, is_turn: bool
) -> WorkflowRunResult:
    """Raises if the run has failed or was cancelled."""
    snapshot, turn = report.snapshot, report.turn
    status, outputs, events = snapshot.status, range(snapshot.outputs), range(snapshot.events)
    if turn.has_ended:
        status, outputs, events = "idle", range(*turn.outputs), range(*turn.events)
    elif is_turn:
        outputs = outputs[turn.outputs[0] :] if turn.outputs else range(0)
        events = events[turn.events[0] :] if turn.events else range(0)
    if status == "failed" and snapshot.error:
        raise failure(run_id, snapshot.error)
    if status == "cancelled":
        raise RunCancelled(f"Run {run_id!r} was cancelled. resume() continues it.")
    requests = await pending_requests(store, run_id) if status == "paused" else []
    return WorkflowRunResult(
        run_id, status, await store.runs.outputs(run_id, report, outputs), requests, events
    )
