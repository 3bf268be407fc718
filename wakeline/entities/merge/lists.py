"""What one side of a merge did to each item of a list, and how far that is known.

Only an entity has an identity. An edited value cannot be told from a new one in its place, nor a value from its equal.
A diff may guess, but a merge that guesses puts an edit on the wrong item.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wakeline.entities.merge.align import align, part_keys, same_kind
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import CONTAINERS, SEQUENCES, Node, Value, children_of, fingerprint, tag_of


class Trace(NamedTuple):
    """One side's list against the base. The sets hold positions in the base, and never those of entities."""

    sources: list[int | None]
    """For each item, its likeliest position in the base."""
    touched: set[int]
    """The items that this side changed or removed, or may have."""
    located: set[int]
    """Those of them for which nothing else in the list could be the replacement."""
    recognised: set[int]
    """Those of them that are known to be the same item still, so that edits inside can be combined."""


def trace(base: Value, value: Value) -> Trace:
    """Follow the items of a list or tuple into an edited one."""
    before, after = base[1], value[1]
    sources = _sources(base, value)
    ends = {source: at for at, source in enumerate(sources) if source is not None}
    plain = [at for at, item in enumerate(before) if type(item) is not Node]
    changed = {at for at in plain if at not in ends or after[ends[at]] != before[at]}
    new = {
        at for at, source in enumerate(sources) if type(after[at]) is not Node and (source is None or source in changed)
    }
    in_place = all(ends.get(at) == at for at in plain)
    steady = in_place and len(before) == len(after)
    edited = changed & ends.keys()
    recognised = {at for at in edited if steady and _only_grew(before[at], after[at])}
    recognised |= _holding_the_same(before, after, {at: ends[at] for at in edited})
    if not new or (len(new) == len(changed) == len(edited) == 1):
        located = changed
    else:
        located = recognised | {at for at in changed if steady and tag_of(before[at]) not in CONTAINERS}
    if in_place:
        return Trace(sources, changed, located, recognised)
    # [100, 100] becomes [90, 100, 100] by an insertion, but also by an edit and an append.
    prints = {at: fingerprint(before[at]) for at in plain}
    counts = Counter(prints.values())
    suspects = {
        prints[at]
        for at in plain
        if at in changed
        or ((counts[prints[at]] > 1 or _is_number(before[at])) and ends[at] != at and {at, ends[at] - 1} & new)
    }
    return Trace(sources, {at for at in plain if prints[at] in suspects}, located, recognised)


def _sources(base: Value, value: Value) -> list[int | None]:
    before, after = base[1], value[1]
    sources = align(before, after).sources
    if len(after) < len(before) or children_of(base) or children_of(value):
        return sources
    matched = sum(source is not None and before[source] == after[at] for at, source in enumerate(sources))
    staying = sum(old == new for old, new in zip(before, after, strict=False))
    if staying >= max(matched, 1) or (tag_of(value) == "tuple" and len(after) == len(before)):
        return [at if at < len(before) else None for at in range(len(after))]
    return sources


def _is_number(value: Value) -> bool:
    return type(value) is int or tag_of(value) in ("int", "float", "decimal", "bool")


def _only_grew(old: Value, new: Value) -> bool:
    """Whether all of a value is still there, where it was."""
    if old == new or not same_kind(old, new):
        return bool(old == new)
    if tag_of(old) in SEQUENCES:
        return bool(old[1] == new[1][: len(old[1])])
    parts = dict(zip(part_keys(new), entries(new), strict=True))
    olds = zip(part_keys(old), entries(old), strict=True)
    return all(key in parts and _only_grew(item, parts[key][1]) for key, (_, item) in olds)


def _holding_the_same(before: Sequence[Value], after: Sequence[Value], ends: dict[int, int]) -> set[int]:
    """The edited items that the entities in them identify: some stayed, and none came from or went to another item."""
    if not ends:
        return set()
    was, now = ({child: at for at, item in enumerate(side) for child in children_of(item)} for side in (before, after))
    return {
        start
        for start, end in ends.items()
        if {now[child] for child in children_of(before[start]) if child in now} == {end}
        and {was[child] for child in children_of(after[end]) if child in was} == {start}
    }
