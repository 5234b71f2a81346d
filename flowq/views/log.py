"""A run's log as it stands, without waiting for more."""

from collections.abc import AsyncIterator

from flowq.store import Store
from flowq.store.records import Entry
from flowq.store.refusals import refusal_error
from flowq.views.events import WorkflowEvent


async def history(store: Store, run_id: str, wanted: range) -> AsyncIterator[WorkflowEvent]:
    """The events at those positions, from 0."""
    after = wanted.start
    while after < wanted.stop:
        _, entries = await store.runs.follow(run_id, after, None)
        if not entries:  # another run has taken the id
            raise refusal_error("no_run", "", "read", run_id)
        for entry in entries[: wanted.stop - after]:
            after += 1
            yield WorkflowEvent.from_entry(run_id, after, Entry.read(entry))
