"""Long lists, stored by columns.

Ten thousand records become one list per field. Those can be checked, packed and rebuilt by loops
that run in C, and each is arranged again in its turn. A list takes one of four forms:

    [TABLE, marker, *columns]    values of one kind: a column for each of their parts
    [REPEATED, picks, values]    few distinct values, and which of them each item is
    [LISTS, lengths, items]      short lists, end to end
    [MIXED, picks, *groups]      values of several kinds, and which group each is next in

The form depends only on the items, so equal lists have equal bytes.
"""

from collections.abc import Callable, Sequence
from itertools import chain, compress, islice, repeat
from operator import eq
from typing import Any, NamedTuple

from flowq.values.codec.format import NATIVE, Columns, Kind, Tag
from flowq.values.codec.kinds import kind_of

# The digest sorts the parts of the first three, and the encoder checks each registered value.
# A growing list's items must stay together.
_ONE_BY_ONE = (Tag.DICT, Tag.SET, Tag.FROZENSET, Tag.REGISTERED, Tag.GROWING_LIST)
_MOST_GROUPS = 8
_SHORT_LIST = 16
_MOST_JOINED_ITEMS = 2_000_000


class Table(NamedTuple):
    tag: Tag
    columns: Columns
    # How many levels of nesting lie between the list's items and those of its columns.
    levels: int
    kind: Kind | None = None


def arrange(items: list[Any]) -> Table | None:
    """The list by columns, or None if it is better left as it is."""
    groups = {cls: _group(cls) for cls in dict.fromkeys(map(type, items))}
    distinct = list(dict.fromkeys(groups.values()))
    if len(distinct) > 1:
        numbers = {cls: distinct.index(group) for cls, group in groups.items()}
        return _mixed(items, numbers, len(distinct))
    (group,) = distinct
    if isinstance(group, Kind):
        return (group.repeats and _repeated(items, group)) or _table(items, group)
    return _lists(items) if group is list else None


def _group(cls: type) -> Kind | type | None:
    if cls in NATIVE:
        return list if cls is list else None
    kind = kind_of(cls)
    return kind if kind and kind.tag not in _ONE_BY_ONE else None


def _table(items: list[Any], kind: Kind) -> Table | None:
    columns = kind.split_all(items)
    if columns is None:
        rows = list(map(kind.split, items))
        widths = set(map(len, rows))
        # Rows as wide as the list is long are quicker one by one.
        if len(widths) > 1 or widths.pop() >= len(rows):
            return None
        columns = list(map(list, zip(*rows, strict=True)))
    return Table(Tag.TABLE, columns, 1, kind) if columns else None


def _repeated(items: list[Any], kind: Kind) -> Table | None:
    # By their parts, since equality may overlook some of those, as it does a zone's name.
    numbers: dict[tuple[Any, ...], int] = {}
    values: list[Any] = []
    picks: dict[int, int] = {}
    for identity, item in dict(zip(map(id, items), items, strict=True)).items():
        picks[identity] = numbers.setdefault(tuple(kind.split(item)), len(values))
        if len(numbers) > len(values):
            values.append(item)
    if len(values) == len(items):
        return None
    return Table(Tag.REPEATED, [list(map(picks.__getitem__, map(id, items))), values], 0)


def _lists(items: list[list[Any]]) -> Table | None:
    lengths = list(map(len, items))
    if sum(lengths) > min(_SHORT_LIST * len(items), _MOST_JOINED_ITEMS):
        return None
    return Table(Tag.LISTS, [lengths, list(chain.from_iterable(items))], 1)


def _mixed(items: list[Any], numbers: dict[type, int], count: int) -> Table | None:
    if count > _MOST_GROUPS:
        return None
    picks = list(map(numbers.__getitem__, map(type, items)))
    groups = [list(compress(items, map(eq, picks, repeat(number)))) for number in range(count)]
    return Table(Tag.MIXED, [picks, *groups], 0)


def check_columns(columns: Sequence[Any]) -> None:
    if set(map(type, columns)) != {list} or len(set(map(len, columns))) != 1:
        raise ValueError("a table needs lists of one length")


def _build_repeated(parts: Columns) -> list[Any]:
    picks, values = parts
    check_columns([picks])
    return list(map(values.__getitem__, picks))


def _build_lists(parts: Columns) -> list[Any]:
    lengths, items = parts
    check_columns([lengths])
    if type(items) is not list or sum(lengths) != len(items):
        raise ValueError("the lengths do not add up")
    return list(map(list, map(islice, repeat(iter(items)), lengths)))


def _build_mixed(parts: Columns) -> list[Any]:
    picks, *groups = parts
    check_columns([picks])
    items = list(map(next, map(list(map(iter, groups)).__getitem__, picks)))
    if not len(items) == len(picks) == sum(map(len, groups)):
        raise ValueError("the groups do not add up")
    return items


BUILDERS: dict[Tag, Callable[[Columns], list[Any]]] = {
    Tag.REPEATED: _build_repeated,
    Tag.LISTS: _build_lists,
    Tag.MIXED: _build_mixed,
}
