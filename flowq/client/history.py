"""A run's log as it stands, without waiting for more."""

from collections.abc import AsyncIterator

from flowq.events import WorkflowEvent
from flowq.store import Store
from flowq.store.records import Entry, Snapshot


async def history(store: Store, snapshot: Snapshot, after: int = 0) -> AsyncIterator[WorkflowEvent]:
    """The events up to the snapshot."""
    run_id = snapshot.meta.run_id
    while after < snapshot.events:
        _, entries = await store.runs.follow(run_id, after, None)
        if not entries:  # another run has taken the id
            return
        for entry in entries[: snapshot.events - after]:
            after += 1
            yield WorkflowEvent.from_entry(run_id, after, Entry.read(entry))
