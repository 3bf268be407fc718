"""The three-way merge behind concurrent edits, late approvals, reverts and branches.

`current` is what is there now and `incoming` is the edit that arrives. Both started from `base`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, FieldError
from wakeline.entities.codec.render import Hidden
from wakeline.entities.codec.validation import revalidated
from wakeline.entities.merge.align import part_keys, same_kind
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.merge.lists import Trace, trace
from wakeline.entities.merge.weave import keyed_parts, weave
from wakeline.entities.values.locations import NodeLocation, places
from wakeline.entities.values.node import (
    ABSENT,
    SEQUENCES,
    SETS,
    Forest,
    Node,
    Value,
    canonical,
    children_of,
    fingerprint,
    map_children,
    tag_of,
)
from wakeline.entities.values.paths import Path, spelled


class Merged(NamedTuple):
    """The merged roots, or None if a conflict stands in the way, with every conflict that was met."""

    roots: dict[str, Node] | None
    conflicts: list[Conflict]


def merge_trees(
    base: Forest,
    current: Forest,
    incoming: Forest,
    catalog: Catalog,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    *,
    removals_agree: bool = False,
) -> Merged:
    """Merge sets of roots at once, so that an entity is followed from one root to another.

    Removing one thing on both sides is a conflict, as two buyers of the last ticket would agree. `removals_agree`
    waives that, for undoing an addition that is already gone.
    """
    merger = _Merger(_Side(base), _Side(current), _Side(incoming), catalog, policy, removals_agree)
    conflicts = merger.moves()
    pinned = {conflict.lineage_id for conflict in conflicts}
    roots = merger.run(pinned)
    conflicts += [conflict for conflict in merger.conflicts if conflict.lineage_id not in pinned]
    # Settling one conflict can strand or double an entity that was moved. Those stay where the winner has them.
    while strays := merger.strays() - pinned:
        unexplained = sorted(filter(merger.holds_itself, strays) if conflicts else strays)
        conflicts += [merger.about(each, "was moved in ways that do not fit together") for each in unexplained]
        pinned |= strays
        roots = merger.run(pinned)
    if conflicts and policy is ConflictPolicy.FAIL:
        return Merged(None, conflicts)
    faults = [merger.about(each, "cannot be given one place") for each in sorted(merger.strays())]
    faults = faults or merger.invalid(roots)
    return Merged(None if faults else roots, conflicts + faults)


class _Side:
    def __init__(self, forest: Forest) -> None:
        self.roots = ["dict", list(forest), list(forest.values())]
        self.places = places(forest.values())
        self.contested: set[str] = set()
        """Entities that count as changed here, so that their removal on the other side is a conflict."""

    def node(self, lineage_id: str) -> Value:
        return self.places[lineage_id].node if lineage_id in self.places else ABSENT

    def location(self, lineage_id: str) -> tuple[str, ...] | None:
        return self.places[lineage_id].location if lineage_id in self.places else None

    def kept(self, base: Value, value: Value) -> bool:
        """Whether this side left a value as it was."""
        return bool(base == value) and not (
            self.contested and any(n.lineage_id in self.contested for n in children_of(value))
        )


class _Merger:
    def __init__(
        self, base: _Side, ours: _Side, theirs: _Side, catalog: Catalog, policy: ConflictPolicy, removals_agree: bool
    ) -> None:
        self.base, self.ours, self.theirs = base, ours, theirs
        self.winner, self.loser = (theirs, ours) if policy is ConflictPolicy.OVERWRITE else (ours, theirs)
        self.catalog, self.hidden, self.removals_agree = catalog, Hidden(catalog), removals_agree
        self.conflicts: list[Conflict] = []
        self.pinned: set[str] = set()
        self.placed: set[str] = set()
        self.doubled: set[str] = set()
        self.combined: set[str] = set()
        for side, other in ((ours, theirs), (theirs, ours)):
            for lineage_id in (base.places.keys() & side.places.keys()) - other.places.keys():
                if side.node(lineage_id).data != base.node(lineage_id).data:
                    place: NodeLocation | None = side.places[lineage_id]
                    while place and place.node.lineage_id not in other.places:
                        side.contested.add(place.node.lineage_id)
                        place = place.parent

    def place(self, lineage_id: str) -> NodeLocation:
        return next(
            side.places[lineage_id] for side in (self.ours, self.base, self.theirs) if lineage_id in side.places
        )

    def about(self, lineage_id: str, reason: str) -> Conflict:
        nodes = (side.node(lineage_id) for side in (self.base, self.ours, self.theirs))
        return Conflict._at(self.place(lineage_id), (), reason, *nodes, hidden=self.hidden)

    def moves(self) -> list[Conflict]:
        """The conflicts over entities that each side took somewhere else."""
        found = []
        for lineage_id, was in self.base.places.items():
            if self.ours.node(lineage_id) is not ABSENT or self.theirs.node(lineage_id) is not ABSENT:
                ends = {self.ours.location(lineage_id), self.theirs.location(lineage_id)}
                if len(ends) == 2 and was.location not in ends:
                    both = (
                        "was moved on one side and removed on the other" if None in ends else "was moved to two places"
                    )
                    found.append(self.about(lineage_id, both))
        return found

    def holds_itself(self, lineage_id: str) -> bool:
        """Whether the moves of both sides together would put an entity inside itself."""
        at, seen = lineage_id, set()
        while at not in seen:
            seen.add(at)
            ours = self.ours.location(at)
            if not (location := self.theirs.location(at) if ours == self.base.location(at) else ours):
                return False
            at = location[0]
        return at == lineage_id

    def run(self, pinned: set[str]) -> dict[str, Node]:
        self.conflicts, self.pinned, self.placed, self.doubled, self.combined = [], pinned, set(), set(), set()
        self.winner.contested |= pinned
        ours, theirs = (self.unpinned(side, side.roots) for side in (self.ours, self.theirs))
        roots = self.value(self.base.roots, ours, theirs, None, ())
        return {node.lineage_id: self.node(node) for node in roots[2]}

    def strays(self) -> set[str]:
        """Entities that the last run placed twice, or nowhere though no side removed them."""
        wanted = self.winner.places.keys() & self.loser.places.keys()
        return self.doubled | (wanted - self.placed)

    def unpinned(self, side: _Side, value: Value) -> Value:
        if side is self.winner or not self.pinned:
            return value
        return map_children(value, lambda node: ABSENT if node.lineage_id in self.pinned else node)

    def node(self, slot: Node) -> Node:
        lineage_id = slot.lineage_id
        if lineage_id in self.placed:
            self.doubled.add(lineage_id)
            return slot
        self.placed.add(lineage_id)
        base, ours, theirs = (side.node(lineage_id) for side in (self.base, self.ours, self.theirs))
        if ours is ABSENT or theirs is ABSENT:
            data = self.unpinned(self.ours if theirs is ABSENT else self.theirs, slot.data)
        elif base is ABSENT:
            self.conflicts.append(self.about(lineage_id, "was added on both sides"))
            data = self.winner.node(lineage_id).data
        else:
            mine, yours = self.unpinned(self.ours, ours.data), self.unpinned(self.theirs, theirs.data)
            data = self.value(base.data, mine, yours, self.ours.places[lineage_id], ())
        if children := children_of(data):
            data = map_children(data, self.node)
            children = children_of(data)
        sides: list[Node] = [node for node in (ours, theirs) if node is not ABSENT]
        if whole := next((node for node in sides if node.holds(data, children)), None):
            return whole
        self.combined.add(lineage_id)
        return sides[0].edited(data)

    def value(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        if self.theirs.kept(base, theirs):
            return ours
        if self.ours.kept(base, ours):
            return theirs
        if same_kind(base, ours) and same_kind(base, theirs):
            return self.container(base, ours, theirs, owner, path)
        if ours == theirs and self.agreed(base, ours):
            return ours
        return self.conflict(base, ours, theirs, owner, path)

    def agreed(self, base: Value, both: Value) -> bool:
        """Whether the same change on both sides is only an entity that stays, or that both moved."""
        if type(base) is Node and base != both:
            alive = base.lineage_id in self.ours.places or base.lineage_id in self.theirs.places
            return alive or self.removals_agree
        return type(both) is Node or (both is ABSENT and self.removals_agree)

    def conflict(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        gone = [value is ABSENT or (value is None and type(base) is Node) for value in (ours, theirs)]
        reason = ["was changed on both sides", "was changed on one side and removed on the other"][any(gone)]
        reason = "was removed on both sides" if all(gone) else reason
        # What took an entity's place is at stake too, and only the values of the place show it.
        replaced = any(not left and value != base for left, value in zip(gone, (ours, theirs), strict=True))
        if type(base) is Node and ((any(gone) and not replaced) or owner is None):
            self.conflicts.append(self.about(base.lineage_id, reason))
        else:
            assert owner is not None
            self.conflicts.append(Conflict._at(owner, path, reason, base, ours, theirs, hidden=self.hidden))
        return ours if self.winner is self.ours else theirs

    def container(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        tag = tag_of(base)
        sources: list[Sequence[int | None]] = [(), (), ()]
        guessed: set[int] = set()
        if tag in SEQUENCES:
            left, right = trace(base, ours), trace(base, theirs)
            sources = [range(len(base[1])), left.sources, right.sources]
            guessed = self.guessed(base[1], left, right)
            if not guessed <= left.located & right.located:  # Settled item by item, one could be lost or doubled.
                return self.conflict(base, ours, theirs, owner, path)
        old, mine, yours = map(keyed_parts, (base, ours, theirs), sources, ("base", "ours", "theirs"))
        order, clash = weave(list(old), list(mine), list(yours), ours_win=self.winner is self.ours)
        if clash and tag in SEQUENCES and owner:
            reason = "was reordered in two ways"
            self.conflicts.append(Conflict._at(owner, path, reason, base, ours, theirs, hidden=self.hidden))
        merged = {}
        for key in [*order, *(key for key in old if key not in mine and key not in yours)]:
            segment = (mine.get(key) or old.get(key) or yours[key])[0]
            values = [parts[key][1] if key in parts else ABSENT for parts in (old, mine, yours)]
            settle = self.conflict if key in guessed else self.value
            if (value := settle(values[0], values[1], values[2], owner, (*path, segment))) is not ABSENT:
                merged[key] = value
        if tag == "model":
            return merged if type(base) is dict else [tag, base[1], merged]
        if tag == "dict":
            keys = {key: raw for side in (ours, theirs) for key, raw in zip(part_keys(side), side[1], strict=True)}
            return [tag, [keys[key] for key in merged], list(merged.values())]
        return [tag, sorted(merged.values(), key=canonical) if tag in SETS else list(merged.values())]

    def guessed(self, items: list[Value], ours: Trace, theirs: Trace) -> set[int]:
        """The items of a list that both sides may have changed, and that are not known to be the same item on both."""
        found = (ours.touched & theirs.touched) - (ours.recognised & theirs.recognised)
        if not self.removals_agree:
            return found
        gone = {fingerprint(items[at]) for at in found.difference(ours.sources, theirs.sources)}
        return {at for at in found if fingerprint(items[at]) not in gone}

    def invalid(self, roots: Forest) -> list[Conflict]:
        """The conflicts over entities that neither side had as they are now, and that fail their validators."""
        for place in reversed(places(roots.values()).values()):
            if place.node.lineage_id in self.combined:
                try:
                    revalidated(Decoder(self.catalog).entity(place.node))
                except FieldError as field_error:
                    where = spelled(place.node.type, field_error.path)
                    return [
                        self.about(
                            place.node.lineage_id, f"would be invalid with both edits ({where}: {field_error.reason})"
                        )
                    ]
        return []
