"""Matching the parts of an edited container to the parts of the original."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import ABSENT, CONTAINERS, SEQUENCES, SETS, Node, Value, fingerprint, tag_of
from wakeline.entities.values.paths import Segment

_MAX_COMPARISONS = 2500
"""The most pairs of items to compare in a search for similar items. Beyond it, items count as removed and added."""


def same_kind(before: Value, after: Value) -> bool:
    """Return whether two values are containers of one type, which can be compared part by part."""
    tag = tag_of(before)
    if tag not in CONTAINERS or tag != tag_of(after):
        return False
    return tag != "model" or type(before) is dict or before[1] == after[1]


def longest_rising(numbers: Sequence[int | None]) -> set[int]:
    """Return the positions of a longest strictly rising subsequence of the numbers, skipping each None."""
    # At index n: the lowest number that ends a rising subsequence of length n + 1, and that number's position.
    ends: list[int] = []
    end_positions: list[int] = []
    previous: dict[int, int | None] = {}
    for position, number in enumerate(numbers):
        if number is not None:
            length = bisect_left(ends, number)
            previous[position] = end_positions[length - 1] if length else None
            ends[length : length + 1] = [number]
            end_positions[length : length + 1] = [position]
    positions = set()
    last = end_positions[-1] if ends else None
    while last is not None:
        positions.add(last)
        last = previous[last]
    return positions


class Alignment(NamedTuple):
    """A matching of the items of an edited sequence to the items of the original."""

    sources: list[int | None]
    """For each item of the edited sequence, its position in the original, or None if the item is new."""
    moved: set[int]
    """The positions, in the edited sequence, of the items that left the order which the other items kept."""


def _match_equal(before: Sequence[Hashable], after: Sequence[Hashable]) -> Alignment:
    """Match each key in `after` to the first equal key in `before` that is not matched yet."""
    unmatched: dict[Hashable, deque[int]] = defaultdict(deque)
    for position, key in enumerate(before):
        unmatched[key].append(position)
    sources = [unmatched[key].popleft() if unmatched.get(key) else None for key in after]
    unmoved = longest_rising(sources)
    return Alignment(sources, {at for at, source in enumerate(sources) if source is not None and at not in unmoved})


def align(before: Sequence[Value], after: Sequence[Value]) -> Alignment:
    """Match the items of two lists: entities by lineage, equal values in order, and edited values by position."""
    shortest = min(len(before), len(after))
    start = end = 0
    while start < shortest and (before[start] is after[start] or before[start] == after[start]):
        start += 1
    while end < shortest - start and (before[-1 - end] is after[-1 - end] or before[-1 - end] == after[-1 - end]):
        end += 1
    middle = _align_middle(before[start : len(before) - end], after[start : len(after) - end])
    shifted = [None if source is None else start + source for source in middle.sources]
    sources = [*range(start), *shifted, *range(len(before) - end, len(before))]
    return Alignment(sources, {start + at for at in middle.moved})


def _align_middle(before: Sequence[Value], after: Sequence[Value]) -> Alignment:
    """Match the items of two lists whose common start and common end have been cut off."""
    sources, moved = _match_equal(list(map(fingerprint, before)), list(map(fingerprint, after)))
    if len(before) == len(after) and None in sources and not any(type(item) is Node for item in (*before, *after)):
        # Plain values were edited in place, if that reading leaves as many items alone as any other.
        in_order = len(sources) - sources.count(None) - len(moved)
        if sum(old == new for old, new in zip(before, after, strict=True)) >= in_order:
            return Alignment(list(range(len(after))), set())
    # Between two items that stayed, a plain value that went and a plain value that came may be one edited value.
    matched = set(sources)
    anchors = [(source, at) for at, source in enumerate(sources) if source is not None and at not in moved]
    old_start = new_start = 0
    for old_end, new_end in [*anchors, (len(before), len(after))]:
        removed = [at for at in range(old_start, old_end) if at not in matched and type(before[at]) is not Node]
        added = [at for at in range(new_start, new_end) if sources[at] is None and type(after[at]) is not Node]
        edits: Iterable[tuple[int, int]]
        if len(removed) == len(added):
            edits = zip(removed, added, strict=True)
        else:
            edits = _similar_pairs(before, removed, after, added)
        for old, new in edits:
            sources[new] = old
        old_start, new_start = old_end + 1, new_end + 1
    return Alignment(sources, moved)


def _similar_pairs(
    before: Sequence[Value], removed: list[int], after: Sequence[Value], added: list[int]
) -> Iterator[tuple[int, int]]:
    """Yield, in order, the positions of a removed and an added container that share at least half of their parts."""
    if not 0 < len(removed) * len(added) <= _MAX_COMPARISONS:
        return
    # The positions are negated so that the earliest pair wins a tie.
    share, old, new = max((_overlap(before[i], after[j]), -i, -j) for i in removed for j in added)
    old, new = -old, -new
    if share >= 0.5:
        yield from _similar_pairs(before, [i for i in removed if i < old], after, [j for j in added if j < new])
        yield old, new
        yield from _similar_pairs(before, [i for i in removed if i > old], after, [j for j in added if j > new])


def _overlap(before: Value, after: Value) -> float:
    """Return the share of their parts, from 0 to 1, that two containers have in common."""
    if not same_kind(before, after):
        return 0
    old, new = _part_fingerprints(before), _part_fingerprints(after)
    return len(old & new) / max(len(old), len(new), 1)


def _part_fingerprints(value: Value) -> set[tuple[str | None, Hashable]]:
    """Return the fingerprint of each part of a container, with its field name or dict key. Positions are ignored."""
    return {(segment if isinstance(segment, str) else None, fingerprint(item)) for segment, item in entries(value)}


class Pair(NamedTuple):
    """One part of a container, before and after an edit. A side that lacks the part has `ABSENT` and no segment."""

    old_segment: Segment | None
    old: Value
    new_segment: Segment | None
    new: Value
    moved: bool = False


def part_keys(value: Value) -> list[Hashable]:
    """Return a hashable key for each part of a container: a model's field names, a dict's keys, or a set's members."""
    if tag_of(value) == "model":
        return [name for name, _ in entries(value)]
    return list(map(fingerprint, value[1]))


def pairs(before: Value, after: Value) -> Iterator[Pair]:
    """Yield the matched parts of two containers of the same kind: the removed parts first, then the rest in order."""
    old_parts, new_parts = list(entries(before)), list(entries(after))
    tag = tag_of(after)
    if tag in SEQUENCES:
        sources, moved = align(before[1], after[1])
    else:
        sources, moved = _match_equal(part_keys(before), part_keys(after))
    if tag in SETS or tag == "model":  # Their parts have no order of their own.
        moved = set()
    matched = set(sources)
    for at, part in enumerate(old_parts):
        if at not in matched:
            yield Pair(*part, None, ABSENT)
    for at, (part, source) in enumerate(zip(new_parts, sources, strict=True)):
        if source is None:
            yield Pair(None, ABSENT, *part)
        else:
            yield Pair(*old_parts[source], *part, at in moved)
