"""What a run has done, from one pass over its log that takes about as long for any size of run."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowq.store import Store
from flowq.store.records import Entry, Snapshot, text
from flowq.views.drawing.progress import Path
from flowq.views.events import WorkflowEvent
from flowq.views.glimpse import glimpse_of
from flowq.views.timeline import Timeline

FIRST_EVENTS, LAST_EVENTS = 1200, 3000

_TOOL_STATES = {"tool_invoked": "running", "tool_completed": "completed", "tool_failed": "failed"}


class Deed(NamedTuple):
    """Something that was done to the run from outside, or a worker's refusal of an answer."""

    position: int
    time: float
    action: str
    by: str | None
    subject: str | None
    why: str | None = None


@dataclass
class Utterance:
    """A stretch of an agent's text, or one of its tool calls."""

    position: int
    author: str
    attempt: tuple[Any, ...]
    turn_id: str | None
    """Set if a child run said it, which can be while another turn moves."""
    text: str = ""
    tool: str | None = None
    call_id: str | None = None
    state: str = ""


@dataclass
class Story:
    path: Path = field(default_factory=Path)
    timeline: Timeline = field(default_factory=Timeline)
    deeds: list[Deed] = field(default_factory=list)
    utterances: list[Utterance] = field(default_factory=list)
    skipped: int = 0
    """How many events in the middle of a long log were not read."""
    first_step: int | None = None
    """The first that it ran itself."""
    last_time: float = 0

    def add(self, event: WorkflowEvent, entry: Entry) -> None:
        self.path.add(event)
        self.timeline.add(event)
        detail, when = entry.detail, (event.id, event.timestamp)
        if event.type == "executor_invoked":
            self.first_step = self.first_step or event.step_id
        elif event.type == "action":
            action, by, subject = (text(detail, it) for it in (b"action", b"by", b"subject"))
            self.deeds.append(Deed(*when, action or "", by, subject))
        elif event.type == "signal":
            self.deeds.append(Deed(*when, "signal", text(detail, b"by"), text(detail, b"name")))
        elif event.type == "answer_refused":
            self.deeds.append(Deed(*when, "refuse", None, event.request_id, event.data))
        elif event.type == "executor_failed":
            # The next attempt writes its text again.
            failed = (event.child_run_id, event.step_id, event.attempt)
            self.utterances = [it for it in self.utterances if it.attempt != failed or it.tool]

    def hear(self, event: WorkflowEvent, data: Any) -> None:
        if not isinstance(data, dict) or "author_name" not in data:
            return
        author = str(data["author_name"] or event.executor_id)
        attempt = (event.child_run_id, event.step_id, event.attempt)
        new = Utterance(event.id, author, attempt, event.turn_id)
        own = (it for it in reversed(self.utterances) if it.attempt == new.attempt)
        if event.type == "data":
            last = next(own, None)
            going_on = last if last and not last.tool and last.author == author else new
            going_on.text += str(data.get("text", ""))
        else:
            new.tool, new.call_id = str(data.get("name")), str(data.get("call_id"))
            going_on = next((it for it in own if it.call_id == new.call_id), new)
            going_on.text, going_on.state = str(data.get("arguments")), _TOOL_STATES[event.type]
        if going_on is new:
            self.utterances.append(new)


async def _entries(store: Store, run_id: str, wanted: range) -> AsyncIterator[tuple[int, Entry]]:
    after = wanted.start
    while after < wanted.stop:
        _, packed = await store.reads.follow(run_id, after)
        for position, each in zip(range(after + 1, wanted.stop + 1), packed, strict=False):
            yield position, Entry.read(each)
        after = after + len(packed) if packed else wanted.stop


async def story_of(store: Store, snapshot: Snapshot) -> Story:
    story, run_id, total = Story(), snapshot.run_id, snapshot.events
    story.skipped = max(total - FIRST_EVENTS - LAST_EVENTS, 0)
    first = min(FIRST_EVENTS, total)
    for part in (range(first), range(first + story.skipped, total)):
        if story.skipped:  # An attempt that began before the gap may have ended within it.
            story.timeline = Timeline()
            story.path.forget_attempts()
        async for position, entry in _entries(store, run_id, part):
            event = WorkflowEvent.from_entry(run_id, position, entry)
            story.last_time = entry.time
            if not entry.is_users:
                story.add(event, entry)
            elif entry.type == "data" or entry.type in _TOOL_STATES:
                story.hear(event, (await glimpse_of(store, entry.value)).data)
    return story


async def maker_of(store: Store, run: Snapshot) -> str | None:
    """Who submitted or forked it, if they said."""
    _, packed = await store.reads.follow(run.run_id, 0, most=4)
    actions = (it for it in map(Entry.read, packed) if it.type == "action" and not it.is_users)
    names = (it.detail for it in actions if it.detail[b"action"] in (b"submit", b"fork"))
    return text(next(names, {}), b"by")
