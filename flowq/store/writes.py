"""The shapes that Python hands to the scripts. Each script's header says what it does with them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NotRequired, Required, TypedDict

from flowq.store.keys import escape
from flowq.store.scripts import packer

Value = bytes | int
"""A payload, or the number of a large one that the run has stored."""

_PAGE_ITEMS = 64
_PAGE_BYTES = 32 * 1024


def executor_site(executor_id: str) -> str:
    return f"x:{executor_id}"


def group_site(group_id: str, source_id: str) -> str:
    return f"g:{group_id}:{source_id}"


@lru_cache(maxsize=1024)
def queue_name(queue: str) -> str:
    return escape(queue)


class NewMap(TypedDict):
    count: int
    window: int
    collect: bool
    item: "NewStep"


class NewStep(TypedDict, total=False):
    site: Required[str]
    queue: Required[str]
    values: list[int]
    """Positions in the commit's payloads, from 1."""
    role: str
    sources: Sequence[str]
    links: list[str]
    notes: list[Any]
    laps: int
    delay: float
    map: NewMap


class Batch(TypedDict):
    join: str
    target: NewStep
    values: list[int]
    links: list[str]
    laps: int


class NewRequest(TypedDict):
    id: str
    step: NewStep
    payload: bytes
    response_type: bytes
    timeout: float | None
    default: bytes | None


class Commit(TypedDict, total=False):
    lease: tuple[str, str, bytes]
    payloads: Sequence[Value]
    steps: list[NewStep]
    events: list[tuple[str, bytes | None]]
    attributes: bytes
    writes: list[tuple[str, bytes, int | bool]]
    requests: list[NewRequest]
    maps: list[tuple[NewStep, list[bytes]]]
    batch: Batch
    result: tuple[bytes, str | None]


class PlannedJoin(TypedDict):
    target: str
    sources: Sequence[str]
    sites: list[str]
    reachable: bool


class Plan(TypedDict, total=False):
    """The little that the scripts need to know of a workflow. Each run stores its own."""

    start: NewStep
    takes: bytes
    """For a session: the type of its input, which any process may check a turn against."""
    on_failure: NewStep
    joins: dict[str, PlannedJoin]
    feeds: dict[str, list[str]]


class Start(TypedDict):
    id: str
    flow: str
    nonce: str
    meta: bytes
    plan: bytes
    digest: bytes
    retention: float
    step: NewStep
    payload: bytes
    reachable: NotRequired[bool]
    record: NotRequired[bool]
    idle_timeout: NotRequired[float]
    inbox: NotRequired[str]
    check_memory: NotRequired[bool]


def pack_plan(plan: Plan) -> bytes:
    packed: bytes = packer().pack(plan)
    return packed


def paginate(items: Iterable[bytes]) -> Iterator[bytes]:
    """A map's items in pages, so that opening the next one never reads them all."""
    pack = packer().pack
    page: list[bytes] = []
    size = 0
    for item in items:
        if page and (len(page) == _PAGE_ITEMS or size + len(item) > _PAGE_BYTES):
            yield pack(page)
            page, size = [], 0
        page.append(item)
        size += len(item)
    if page:
        yield pack(page)
