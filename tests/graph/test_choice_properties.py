"""Random types against an oracle, to which a type is the set of its values in a small world."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import pytest

from flowq import InvalidWorkflow
from flowq.values.types import matcher, may_match
from flowq.values.types.subtyping import intersection, is_subtype
from tests.graph.builders import handling, starting, takes

T = TypeVar("T")


@dataclass
class Doc:
    pass


@dataclass
class Pdf(Doc):
    pass


@dataclass
class Box(Generic[T]):
    item: T


ATOMS = [None, True, 1, 2, 0.5, "a", "b", "other", Doc(), Pdf()]
WORLD = [
    *ATOMS,
    *map(Box, ATOMS),
    *(kind(each) for n in range(3) for each in product(ATOMS, repeat=n) for kind in (list, tuple)),
]


class Declared(NamedTuple):
    annotation: Any
    has: Any
    """The oracle's own test of a value, written from what the type means."""

    def values(self):
        return {n for n, value in enumerate(WORLD) if self.has(value)}


def of_classes(annotation, *classes):
    return Declared(annotation, lambda value: type(value) in classes)


def one_of(*values):
    return Declared(Literal[values], lambda value: repr(value) in map(repr, values))


SIMPLE = [
    of_classes(type(None), type(None)),
    of_classes(bool, bool),
    of_classes(int, int, bool),
    of_classes(float, float, int, bool),
    of_classes(str, str),
    of_classes(Doc, Doc, Pdf),
    of_classes(Pdf, Pdf),
    one_of(1),
    one_of("a"),
    one_of("a", "b"),
]


def sometimes_a_union(rng, draw):
    one, other = draw(rng), draw(rng)
    if rng.random() < 0.7:
        return one
    return Declared(one.annotation | other.annotation, lambda v: one.has(v) or other.has(v))


def random_member(rng):
    (a, is_a), (b, is_b) = (sometimes_a_union(rng, lambda rng: rng.choice(SIMPLE)) for _ in "ab")
    return rng.choice(
        [
            *rng.sample(SIMPLE, 2),
            Declared(Box[a], lambda v: type(v) is Box and is_a(v.item)),
            Declared(list[a], lambda v: type(v) is list and all(map(is_a, v))),
            Declared(tuple[a, ...], lambda v: type(v) is tuple and all(map(is_a, v))),
            Declared(
                tuple[a, b],
                lambda v: type(v) is tuple and len(v) == 2 and is_a(v[0]) and is_b(v[1]),
            ),
            Declared(
                Sequence[a],
                lambda v: (
                    is_a("other")
                    if type(v) is str
                    else type(v) in (list, tuple) and all(map(is_a, v))
                ),
            ),
        ]
    )


def passing(annotation):
    return {n for n, value in enumerate(WORLD) if matcher(annotation)(value)}


def not_empty(values):
    return {n for n in values if WORLD[n] not in ([], ())}


@pytest.mark.parametrize("seed", range(3))
def test_types_relate_as_their_sets_of_values_do(seed):
    rng = random.Random(seed)
    for _ in range(150):
        one, other = random_member(rng), random_member(rng)
        ours, theirs, pair = one.values(), other.values(), (one.annotation, other.annotation)
        assert passing(one.annotation) == ours, pair
        assert is_subtype(*pair) == (ours <= theirs), pair
        assert passing(intersection(*pair)) == ours & theirs, pair
        assert may_match(*pair) == bool(not_empty(ours & theirs)), pair


@pytest.mark.parametrize("seed", range(3))
def test_handlers_and_targets_are_chosen_as_the_oracle_chooses(seed):
    rng, built = random.Random(seed), 0
    for _ in range(100):
        types = [sometimes_a_union(rng, random_member) for _ in range(rng.randint(2, 4))]
        declared, sets = [each.annotation for each in types], [each.values() for each in types]
        fitting = [[i for i, each in enumerate(sets) if n in each] for n in range(len(WORLD))]
        narrowest = [[i for i in fit if not any(sets[j] < sets[i] for j in fit)] for fit in fitting]
        try:
            node = starting(handling(*declared)).build().start_node
        except InvalidWorkflow:
            is_tied = not_empty({n for n, best in enumerate(narrowest) if len(best) > 1})
            assert is_tied or any(a == b for a, b in combinations(sets, 2)), declared
            continue
        built += 1
        backwards = starting(handling(*declared[::-1])).build().start_node
        source = takes("source", Any, Any)
        targets = [takes(str(i), each) for i, each in enumerate(declared)]
        fan_out = starting(source).add_fan_out_edges(source, targets).build()
        [outlet] = fan_out.start_node.outlets.values()
        for value, fit, best in zip(WORLD, fitting, narrowest, strict=True):
            assert list(map(int, outlet.takers(value, None))) == fit, (declared, value)
            chosen = node.handler_for((value,))
            assert node.takes(value) == bool(chosen) == bool(fit), (declared, value)
            if fit:
                assert chosen.function(None, value) in best, (declared, value)
            if fit and value not in ([], ()):
                assert backwards.handler_for((value,)).takes == chosen.takes, (declared, value)
    assert 40 < built < 100
