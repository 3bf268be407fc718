"""Which item of an edited container is which of the original."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import ABSENT, CONTAINERS, SEQUENCES, SETS, Node, Value, fingerprint, tag_of
from wakeline.entities.values.paths import Segment

_MOST_COMPARISONS = 2500


def same_kind(before: Value, after: Value) -> bool:
    """Whether two values are containers that can be compared part by part."""
    tag = tag_of(before)
    if tag not in CONTAINERS or tag != tag_of(after):
        return False
    return tag != "model" or type(before) is dict or before[1] == after[1]


def longest_rising(numbers: Sequence[int | None]) -> set[int]:
    """The positions of a longest rising subsequence."""
    ends: list[int] = []
    end_positions: list[int] = []
    previous: dict[int, int | None] = {}
    for position, number in enumerate(numbers):
        if number is not None:
            length = bisect_left(ends, number)
            previous[position] = end_positions[length - 1] if length else None
            ends[length : length + 1], end_positions[length : length + 1] = [number], [position]
    found, last = set(), end_positions[-1] if ends else None
    while last is not None:
        found.add(last)
        last = previous[last]
    return found


class Alignment(NamedTuple):
    """For each item of the edited sequence, its position in the original, and whether it left the common order."""

    sources: list[int | None]
    moved: set[int]


def _match(before: Sequence[Hashable], after: Sequence[Hashable]) -> Alignment:
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for position, key in enumerate(before):
        waiting[key].append(position)
    sources = [waiting[key].popleft() if waiting.get(key) else None for key in after]
    still = longest_rising(sources)
    return Alignment(sources, {at for at, source in enumerate(sources) if source is not None and at not in still})


def align(before: Sequence[Value], after: Sequence[Value]) -> Alignment:
    """Match the items of two lists: entities by lineage, equal values in order, and edited values by position."""
    start, end, shortest = 0, 0, min(len(before), len(after))
    while start < shortest and (before[start] is after[start] or before[start] == after[start]):
        start += 1
    while end < shortest - start and (before[-1 - end] is after[-1 - end] or before[-1 - end] == after[-1 - end]):
        end += 1
    middle = _align_middle(before[start : len(before) - end], after[start : len(after) - end])
    shifted = [None if source is None else start + source for source in middle.sources]
    return Alignment(
        [*range(start), *shifted, *range(len(before) - end, len(before))], {start + i for i in middle.moved}
    )


def _align_middle(before: Sequence[Value], after: Sequence[Value]) -> Alignment:
    found = sources, moved = _match([*map(fingerprint, before)], [*map(fingerprint, after)])
    if len(before) == len(after) and None in sources and not any(type(item) is Node for item in (*before, *after)):
        in_order = len(sources) - sources.count(None) - len(moved)
        if sum(old == new for old, new in zip(before, after, strict=True)) >= in_order:
            return Alignment([*range(len(after))], set())
    taken = set(sources)
    anchors = [(source, at) for at, source in enumerate(sources) if source is not None and at not in moved]
    old_start = new_start = 0
    for old_end, new_end in [*anchors, (len(before), len(after))]:
        gone = [at for at in range(old_start, old_end) if at not in taken and type(before[at]) is not Node]
        come = [at for at in range(new_start, new_end) if sources[at] is None and type(after[at]) is not Node]
        for old, new in zip(gone, come, strict=True) if len(gone) == len(come) else _alike(before, gone, after, come):
            sources[new] = old
        old_start, new_start = old_end + 1, new_end + 1
    return found


def _alike(
    before: Sequence[Value], gone: list[int], after: Sequence[Value], come: list[int]
) -> Iterator[tuple[int, int]]:
    """Pairs, in order, of containers that have at least half of their parts in common."""
    if not 0 < len(gone) * len(come) <= _MOST_COMPARISONS:
        return
    share, old, new = max((_overlap(before[i], after[j]), -i, -j) for i in gone for j in come)
    old, new = -old, -new
    if share >= 0.5:
        yield from _alike(before, [i for i in gone if i < old], after, [j for j in come if j < new])
        yield old, new
        yield from _alike(before, [i for i in gone if i > old], after, [j for j in come if j > new])


def _overlap(before: Value, after: Value) -> float:
    if not same_kind(before, after):
        return 0
    old, new = (
        {(segment if isinstance(segment, str) else None, fingerprint(item)) for segment, item in entries(value)}
        for value in (before, after)
    )
    return len(old & new) / max(len(old), len(new), 1)


class Pair(NamedTuple):
    """One part of a container before and after an edit. A side that lacks it has `ABSENT` and no segment."""

    old_segment: Segment | None
    old: Value
    new_segment: Segment | None
    new: Value
    moved: bool = False


def part_keys(value: Value) -> list[Hashable]:
    """What tells apart the parts of a dict, set or model."""
    if tag_of(value) == "model":
        return [name for name, _ in entries(value)]
    return [*map(fingerprint, value[1])]


def pairs(before: Value, after: Value) -> Iterator[Pair]:
    """The parts of two containers of the same kind, matched up: first those that are gone, then the rest in order."""
    old, new, tag = list(entries(before)), list(entries(after)), tag_of(after)
    sources, moved = align(before[1], after[1]) if tag in SEQUENCES else _match(part_keys(before), part_keys(after))
    if tag in SETS or tag == "model":
        moved = set()
    taken = set(sources)
    yield from (Pair(*part, None, ABSENT) for at, part in enumerate(old) if at not in taken)
    for at, (part, source) in enumerate(zip(new, sources, strict=True)):
        yield Pair(None, ABSENT, *part) if source is None else Pair(*old[source], *part, at in moved)
