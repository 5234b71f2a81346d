"""Format 1's records as the moves that `lua/migration/` applies. Nothing here does I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowq.store.effects import map_items
from flowq.store.packing import Item, Record, item, parcel, unpack
from flowq.store.schema import Event

Move = dict[str, Any]

_EVENTS = {event.name.encode(): event.value for event in Event if event <= Event.executor_failed}
_ERROR = ("type", "message", "traceback", "executor")


def event(text: bytes) -> Move:
    time, kind, executor, step, attempt, payload, old = unpack(text)
    detail: dict[str, Any] | None = None
    match kind:
        case b"status":
            detail = {"status": old}
        case b"failed" | b"executor_failed":
            detail = {"error": dict(zip(_ERROR, old, strict=False))}
        case b"request_info":
            detail = {"id": old[0], "type": old[1]}
        case b"map_started":
            detail = {"mapper": old[0], "count": old[1]}
        case b"executor_invoked":
            detail = {"worker": old[0], "sources": old[1]}
            if payload:
                is_list, detail["past"] = _recording("input", payload)
                detail["role"], payload = "join" if is_list else None, False
        case b"executor_completed":
            # Nobody knows what it did to shared state, so a fork must assume that it changed it.
            detail = {"map": old or None, "role": "item" if old else None}
            detail |= {"predates_history": True, "changed_state": True}
            if payload:
                detail["past"], payload = _recording("produced", payload)[1], False
    entry = [_EVENTS.get(kind, kind), time, step, attempt, executor, payload and item(payload)]
    return {"kind": "event", "entry": [*entry, detail] if detail else entry}


def _recording(part: str, payload: bytes) -> tuple[bool, dict[str, Any]]:
    is_list, payloads = unpack(payload)
    return is_list, {part: parcel([*map(item, payloads)])}


def in_order(steps: Iterable[Record]) -> Iterator[Record]:
    """Oldest first, except that each follows the one before it in its lane or line."""
    by_number = {step[b"n"]: step for step in steps}
    # A parked step is in a line and may hold a lane. Only the lane's order matters.
    following = {
        n: step.get(b"after" if step[b"place"] in (b"join", b"map", b"turn") else b"behind")
        for n, step in by_number.items()
    }
    for first in sorted(by_number.keys() - following.values()):
        n = first
        while n:
            yield by_number[n]
            n = following[n]


def step(old: Record, values: Sequence[Item], items: Sequence[bytes]) -> Move:
    """`items` are those that a collector's map has yet to open."""
    new = {name.decode(): field for name, field in old.items()}
    more = {}
    if new["place"] == b"request":
        values, new["default"] = values[:1], values[1] if values[1:] else None
    if "notes" in new:
        more["notes"] = [(at, *note) for at, note in enumerate(new.pop("notes"), 1)]
    links = new.pop("links", ())
    # An on_failure step now reads its input from the step that failed.
    has_input = values and "cause" not in new
    new |= parcel(values, links, **more) if has_input else {"values": None}
    if "map" in new:
        book = {name.encode(): it for name, it in map_items(map(item, items)).items()}
        new["map"] = new["map"] | book | {b"page": 1, b"offset": 0}
    return {"kind": "step", "step": new}


def field(name: bytes, text: bytes) -> Move | None:
    """Any other field of a run's hash. Those that the new format has no use for give None."""
    kind, _, rest = name.partition(b":")
    if kind == b"v":
        return {"kind": "value", "field": name, "value": item(text), "writer": "format 1"}
    if kind == b"j":
        key, payload = unpack(text)
        return {"kind": "call", **_place(rest), "key": key, "value": item(payload)}
    if kind == b"t" and b"events" in (turn := unpack(text)):
        return {"kind": "turn", "field": name, "turn": turn}
    return None


def result(name: bytes, text: bytes) -> Move:
    payload, link, error = unpack(text)
    links = [link] if link else None
    return {
        "kind": "result",
        **_place(name),
        "value": item(payload),
        "links": links,
        "error": error,
    }


def _place(name: bytes) -> dict[str, int]:
    step, position = map(int, name.split(b":"))
    return {"step": step, "position": position}
