"""This module finds the items that both sides of a merge inserted at one place in a list."""

from collections import defaultdict, deque
from collections.abc import Hashable, Set
from typing import NamedTuple

from wakeline.entities.merge.line_diff import matches
from wakeline.entities.merge.lists import Parts
from wakeline.entities.values.node import Node, fingerprint


class EqualInsertions(NamedTuple):
    """The parts of a list, keyed so that an item which both sides inserted has one key."""

    keys: set[Hashable]
    """The keys of those items, which are the keys that our side has for them."""
    their_parts: Parts
    base_order: list[Hashable]
    """The keys of the base, with those items in their places, so that other insertions are ordered around them."""


def equal_insertions(base: Parts, ours: Parts, theirs: Parts, separators: Set[Hashable]) -> EqualInsertions | None:
    """Pair the equal items that both sides inserted between the same unchanged items.

    One of the `separators`, such as a blank line, is paired only as a part of an equal run: two different paragraphs
    each keep their own. Return None if one side inserted an item that the other seems to have written over an old one.
    """
    anchors = {key for key, (_, item) in base.items() if all(_has(side, key, item) for side in (ours, theirs))}
    our_gaps, their_gaps = _gaps(ours, anchors), _gaps(theirs, anchors)
    our_key_of: dict[Hashable, Hashable] = {}
    paired_before: dict[Hashable, list[Hashable]] = {}
    for anchor in our_gaps.keys() & their_gaps.keys():
        our_new, our_edited = _written(base, ours, our_gaps[anchor])
        their_new, their_edited = _written(base, theirs, their_gaps[anchor])
        if (our_edited.intersection(their_new.values()) | their_edited.intersection(our_new.values())) - separators:
            return None
        pairs = _pairs(list(our_new.values()), list(their_new.values()), separators)
        our_keys, their_keys = list(our_new), list(their_new)
        our_key_of |= {their_keys[their_at]: our_keys[our_at] for our_at, their_at in pairs.items()}
        paired_before[anchor] = [our_keys[our_at] for our_at in sorted(pairs)]
    order: list[Hashable] = []
    for key in base:
        order += [*paired_before.get(key, ()), key]
    order += paired_before.get(None, ())
    their_parts = {our_key_of.get(key, key): part for key, part in theirs.items()}
    return EqualInsertions(set(our_key_of.values()), their_parts, order)


def _has(side: Parts, key: Hashable, item: object) -> bool:
    return key in side and side[key][1] == item


def _gaps(side: Parts, anchors: Set[Hashable]) -> dict[Hashable, list[Hashable]]:
    """Return the runs of a side's keys between the anchors, each under the anchor that follows it, or under None."""
    gaps: dict[Hashable, list[Hashable]] = {}
    run: list[Hashable] = []
    for key in side:
        if key not in anchors:
            run.append(key)
        elif run:
            gaps[key] = run
            run = []
    gaps[None] = run
    return gaps


def _written(base: Parts, side: Parts, keys: list[Hashable]) -> tuple[dict[Hashable, Hashable], set[Hashable]]:
    """Return the fingerprints of the new plain items among a side's `keys`, by key, and those of the edited items."""
    new = {key: fingerprint(side[key][1]) for key in keys if key not in base and type(key) is not Node}
    edited = {fingerprint(side[key][1]) for key in keys if key in base and base[key][1] != side[key][1]}
    return new, edited


def _pairs(ours: list[Hashable], theirs: list[Hashable], separators: Set[Hashable]) -> dict[int, int]:
    """Return the position in `theirs` of each item of `ours` that both insertions have."""
    if set(ours).isdisjoint(theirs):
        return {}
    runs = matches(ours, theirs)
    one_contains_the_other = sum(run.size for run in runs) == min(len(ours), len(theirs))
    pairs: dict[int, int] = {}
    for our_at, their_at, size in runs:
        if one_contains_the_other or not all(item in separators for item in ours[our_at : our_at + size]):
            pairs |= {our_at + step: their_at + step for step in range(size)}
    # The same items may also come in another order.
    taken = set(pairs.values())
    unpaired: dict[Hashable, deque[int]] = defaultdict(deque)
    for at, item in enumerate(theirs):
        if at not in taken and item not in separators:
            unpaired[item].append(at)
    for at, item in enumerate(ours):
        if at not in pairs and unpaired[item]:
            pairs[at] = unpaired[item].popleft()
    return pairs
