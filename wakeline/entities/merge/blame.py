"""Who set each value of a version. A version carries its own marks, so blame never walks the history.

A mark mirrors the value that it describes, and only as deep as the answers differ:

    commit id                                   that commit set all of the value
    [commit id, [ecs id, pointer]]              and took it from that source
    [commit id, source or None, rest, parts]    it last changed something inside; `parts` holds marks by path
                                                segment, and any other part has the mark `rest`

Child entities carry their own marks, which is how blame follows them when they move.
"""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from wakeline.entities.merge.align import pairs, same_kind
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import (
    ABSENT,
    CONTAINERS,
    Children,
    Node,
    Value,
    children_of,
    fingerprint,
    only_nodes,
    tag_of,
)
from wakeline.entities.values.paths import Segment, pointer
from wakeline.entities.values.sharing import lineage_of

Mark = Any


class Source(NamedTuple):
    """Where a value was copied from: a version, and a JSON Pointer into it."""

    ecs_id: str
    path: str


def commit_of(mark: Mark) -> str:
    """The commit that last changed anything in the marked value."""
    return str(mark if isinstance(mark, str) else mark[0])


def source_of(mark: Mark) -> Source | None:
    """Where the marked value came from, if it was copied."""
    return None if isinstance(mark, str) or mark[1] is None else Source(*mark[1])


def part_mark(mark: Mark, segment: Segment) -> Mark:
    """The mark of one part of a marked container."""
    if not isinstance(mark, str) and len(mark) == 4:
        if str(segment) in mark[3]:
            return mark[3][str(segment)]
        mark = mark[2]
    if isinstance(mark, str):
        return mark
    return [mark[0], [mark[1][0], mark[1][1] + pointer([segment])]]


class Marked(NamedTuple):
    """A value with its mark."""

    value: Value = ABSENT
    mark: Mark = None

    def parts(self, edited: Value) -> dict[Segment, "Marked"]:
        """The parts of this value, by the segment that each has in an edited one."""
        if not same_kind(self.value, edited):
            return {}
        if type(edited) is dict and type(self.value) is dict:
            return {name: Marked(old, part_mark(self.mark, name)) for name, old in self.value.items() if name in edited}
        return {
            pair.new_segment: Marked(pair.old, part_mark(self.mark, pair.old_segment))
            for pair in pairs(self.value, edited)
            if pair.new_segment is not None and pair.old_segment is not None
        }


NOTHING = Marked()


@dataclass(frozen=True)
class BlameBuilder:
    """Works out the marks of the versions in one commit."""

    commit_id: str
    sources: Mapping[Hashable, Source]
    """The values that reached the commit through references, by fingerprint."""
    touched: Set[str]
    """The lineages in which the commit changes anything."""

    def mark(self, value: Value, old: Marked = NOTHING, donor: Marked = NOTHING, origin: Source | None = None) -> Mark:
        """The mark of a value that replaces `old`. What equals the `donor`, a clone's original or a branch's
        version, takes the donor's mark."""
        # An entity's own fields come here only if something in them has changed.
        if type(value) is not dict and value == old.value and self.touched.isdisjoint(map(lineage_of, _held(value))):
            return old.mark
        donated = value == donor.value
        # Parts that are as they were keep their marks, which can be newer than the donor's.
        if donated and not same_kind(old.value, value):
            return donor.mark
        if origin is None and self.sources and type(value) is not dict:
            origin = self.sources.get(fingerprint(value))
        commit_id, origin = (commit_of(donor.mark), source_of(donor.mark)) if donated else (self.commit_id, origin)
        whole = [commit_id, list(origin)] if origin else commit_id
        plain = old is NOTHING and donor is NOTHING and (origin or not self.sources)
        if plain or (tag := tag_of(value)) not in CONTAINERS or (tag != "model" and only_nodes(value[-1])):
            return whole
        olds, donors = old.parts(value), donor.parts(value)
        rest = whole if not olds else old.mark if isinstance(old.mark, str) or len(old.mark) == 2 else old.mark[2]
        parts = {}
        for segment, part in entries(value):
            if type(part) is not Node:
                inner = origin and Source(origin.ecs_id, origin.path + pointer([segment]))
                mark = self.mark(part, olds.get(segment, NOTHING), donors.get(segment, NOTHING), inner)
                if mark != part_mark(rest, segment):
                    parts[str(segment)] = mark
        return [commit_id, origin and list(origin), rest, parts] if parts or rest != whole else whole


def _held(value: Value) -> Iterable[Node]:
    return value[-1] if type(value) is list and type(value[-1]) is Children else children_of(value)


def renamed(mark: Mark, old: Mapping[str, Value], new: Mapping[str, Value]) -> Mark:
    """An entity's mark after an upgrade: a new field with the value of one that is gone takes over its mark."""
    if isinstance(mark, str) or len(mark) == 2:
        return mark
    gone = {fingerprint(value): name for name, value in old.items() if name not in new}
    moved = {name: gone.get(fingerprint(value)) for name, value in new.items() if name not in old}
    return [*mark[:3], mark[3] | {name: part_mark(mark, was) for name, was in moved.items() if was is not None}]
