"""Whether two declared types can have a value in common."""

from collections.abc import Mapping
from typing import Any

from flowq.values.codec.classes import subclasses
from flowq.values.hints import (
    alternatives,
    field_types,
    generic_model,
    is_literal,
    is_protocol,
    is_typed_dict,
    split,
    union,
)
from flowq.values.types.matching import PROMOTED, item_types, matcher, required_keys

_Open = tuple[tuple[Any, Any], ...]


def may_match(sent: Any, accepted: Any) -> bool:
    """Could `accepted` take some value that is declared `sent`? Empty containers do not count."""
    return _overlap(sent, accepted, ())


def element_type(annotation: Any) -> Any:
    """The type of the items of a list that the annotation accepts, or Never if it accepts none."""
    elements = []
    for member in alternatives(annotation):
        cls, args = split(member)
        if matcher(member)([]):
            items = item_types(cls, args) if isinstance(cls, type) else ()
            elements.append(items[0] if items else Any)
    return Any if Any in elements else union(elements)


def _overlap(sent: Any, accepted: Any, open_pairs: _Open) -> bool:
    if (sent, accepted) in open_pairs:
        return True
    open_pairs = (*open_pairs, (sent, accepted))
    return any(
        _members_overlap(one, other, open_pairs)
        for one in alternatives(sent)
        for other in alternatives(accepted)
    )


def _members_overlap(sent: Any, accepted: Any, open_pairs: _Open) -> bool:
    for literal, other in ((sent, accepted), (accepted, sent)):
        if is_literal(literal):
            return any(map(matcher(other), split(literal)[1]))
    (ours, our_args), (theirs, their_args) = split(sent), split(accepted)
    if Any in (sent, accepted) or not (isinstance(ours, type) and isinstance(theirs, type)):
        return True
    if not _classes_overlap(_runtime_class(ours), _runtime_class(theirs)):
        return False
    pairs = _inner_pairs(ours, our_args, theirs, their_args)
    return pairs is not None and all(_overlap(one, other, open_pairs) for one, other in pairs)


def _runtime_class(cls: type) -> Any:
    return dict if is_typed_dict(cls) else generic_model(cls)[0]


def _classes_overlap(sent: type, accepted: type) -> bool:
    if is_protocol(sent) or is_protocol(accepted):
        return True
    if issubclass(sent, PROMOTED.get(accepted, accepted)):
        return True
    if issubclass(accepted, PROMOTED.get(sent, sent)):
        return True
    return any(
        issubclass(cls, other)
        for base, other in ((sent, accepted), (accepted, sent))
        for cls in subclasses(base)
    )


def _inner_pairs(
    ours: type, our_args: tuple[Any, ...], theirs: type, their_args: tuple[Any, ...]
) -> list[tuple[Any, Any]] | None:
    """The types that must each overlap as well, or None if the shapes differ."""
    if is_typed_dict(ours) or is_typed_dict(theirs):
        needed = {key for cls in (ours, theirs) if is_typed_dict(cls) for key in required_keys(cls)}
        return [(_at(ours, our_args, key), _at(theirs, their_args, key)) for key in needed]
    left, right = item_types(ours, our_args), item_types(theirs, their_args)
    left_fixed, right_fixed = (
        ours is tuple and ... not in left,
        theirs is tuple and ... not in right,
    )
    if left_fixed and right_fixed:
        return list(zip(left, right, strict=True)) if len(left) == len(right) else None
    if not left or not right:
        return []
    if left_fixed or right_fixed:
        return [(a, right[0]) for a in left] if left_fixed else [(left[0], b) for b in right]
    both_mappings = issubclass(ours, Mapping) and issubclass(theirs, Mapping)
    return list(zip(left, right, strict=False))[: 2 if both_mappings else 1]


def _at(cls: type, args: tuple[Any, ...], key: str) -> Any:
    if is_typed_dict(cls):
        return field_types(cls, args).get(key, Any)
    items = item_types(cls, args)
    return items[1] if len(items) == 2 else Any
