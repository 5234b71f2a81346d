"""Steers many runs at once: cancels, resumes, deletes or releases them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from flowq.client.async_run import AsyncRun
from flowq.errors import Conflict, NotFound
from flowq.store import Store
from flowq.views.listing import LIVE, STOPPED, RunQuery, RunSummary, all_runs
from flowq.views.shapes import Need, served_shapes, unmet_needs

_AT_ONCE = 200

Refusal = Conflict | NotFound


@dataclass(frozen=True)
class Action:
    verb: str
    done: str
    statuses: Sequence[str]
    """Those that a run can have for it."""
    default_statuses: Sequence[str]
    """Those that a filter takes if it names none."""
    apply: Callable[[AsyncRun, str | None, str | None], Awaitable[None]]
    """Takes the run, who does it, and why."""


async def _cancel(run: AsyncRun, by: str | None, reason: str | None) -> None:
    await run.cancel(reason, by=by)
    after = await Store.shared().reads.watch(run.id)
    if after.has_ended and after.stopped != "cancelled":
        raise Conflict(f"Cannot cancel run {run.id!r}: it has already {after.status}.")


_ENDED = ("completed", *STOPPED)

CANCEL = Action("cancel", "cancelled", LIVE, LIVE, _cancel)
RESUME = Action("resume", "resumed", STOPPED, ["failed"], lambda run, by, _: run.resume(by=by))
DELETE = Action("delete", "deleted", _ENDED, _ENDED, lambda run, *_: run.delete())


async def chosen(action: Action, query: RunQuery) -> list[RunSummary]:
    """The runs that a filter picks for that action, oldest first."""
    query = replace(query, statuses=query.statuses or action.default_statuses)
    return [run async for run in all_runs(Store.shared(), query)][::-1]


async def steer(
    action: Action, run_ids: Iterable[str], *, by: str | None = None, reason: str | None = None
) -> AsyncIterator[tuple[str, Refusal | None]]:
    """Gives each run's id as it is done, with the refusal if there was one."""

    async def apply(run_id: str) -> tuple[str, Refusal | None]:
        try:
            await action.apply(AsyncRun(run_id), by, reason)
        except (Conflict, NotFound) as refusal:
            return run_id, refusal
        return run_id, None

    distinct = list(dict.fromkeys(run_ids))
    for first in range(0, len(distinct), _AT_ONCE):
        for outcome in await asyncio.gather(*map(apply, distinct[first : first + _AT_ONCE])):
            yield outcome


async def release(store: Store, workflow: str, version: int | None = None) -> list[Need]:
    """Let the live workers take the runs that wait for a shape which none of them has."""
    survey = await store.fleet.survey()
    versions = {number for name, number in served_shapes(survey) if name == workflow}
    if version is not None:
        versions &= {version}
    if not versions:
        which = "" if version is None else f", version {version}"
        raise Conflict(
            f"No live worker serves workflow {workflow!r}{which}, so none could take its runs. "
            "Start one first."
        )
    gone = [it for it in await unmet_needs(store, survey, workflow) if it.version in versions]
    for need in gone:
        await store.fleet.release_shape(*need)
    return gone
