"""The three-way merge behind concurrent edits, late approvals, reverts and branches.

`current` is the data as it is now, and `incoming` is the edit that arrives. Both started from `base`. Inside the merge
the two are called `ours` and `theirs`. The winner is the side whose value is kept in a conflict.
"""

from dataclasses import replace
from typing import NamedTuple

from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import HiddenEntities
from wakeline.entities.codec.validation import check_merged
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.agreement import ANY_VALUE, Agreement, EqualChange, Place, equal_change
from wakeline.entities.merge.align import part_keys, same_kind
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.merge.list_merge import ListMerge
from wakeline.entities.merge.lists import keyed_parts, matched_parts, merge_order
from wakeline.entities.merge.text import are_texts, merge_text
from wakeline.entities.values.locations import NodeLocation, locations_by_lineage
from wakeline.entities.values.node import (
    ABSENT,
    SEQUENCES,
    Forest,
    Node,
    Value,
    canonical,
    children_of,
    map_children,
    tag_of,
)
from wakeline.entities.values.paths import Path, python_path


class Merged(NamedTuple):
    """The result of a merge: the merged roots, or None if a conflict prevents them, and every conflict that was met."""

    roots: dict[str, Node] | None
    conflicts: list[Conflict]


def merge_trees(
    base: Forest,
    current: Forest,
    incoming: Forest,
    visibility: Visibility,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    agreement: Agreement | None = None,
) -> Merged:
    """Merge two edited sets of roots with their base, all at once, so that an entity is followed between roots.

    Without an `agreement` the sides are concurrent edits, whose equal changes conflict: two buyers must not both get
    the last ticket. A branch merge or an undo passes an agreement, since its sides may have made one change twice.
    The `visibility` affects only how conflicts are shown.
    """
    merger = _Merger(_Side(base), _Side(current), _Side(incoming), visibility, policy, agreement)
    conflicts = merger.move_conflicts()
    pinned = {conflict.lineage_id for conflict in conflicts}
    roots = merger.run(pinned)
    conflicts += [conflict for conflict in merger.conflicts if conflict.lineage_id not in pinned]
    # Settling a conflict can lose or double an entity that was moved. Pin such entities, and merge again.
    while misplaced := merger.misplaced() - pinned:
        unexplained = misplaced
        if conflicts:  # A known conflict accounts for a misplaced entity, unless the moves form a cycle.
            unexplained = set(filter(merger.ends_inside_itself, misplaced))
        for lineage_id in sorted(unexplained):
            conflicts.append(merger.entity_conflict(lineage_id, "was moved in ways that do not fit together"))
        pinned |= misplaced
        roots = merger.run(pinned)
    if conflicts and policy is ConflictPolicy.FAIL:
        return Merged(None, conflicts)
    unsolvable = [merger.entity_conflict(id, "cannot be given one place") for id in sorted(merger.misplaced())]
    if not unsolvable:
        unsolvable = merger.validation_conflicts(roots)
    if unsolvable:  # No policy can settle these.
        return Merged(None, conflicts + unsolvable)
    return Merged(roots, conflicts)


class _Side:
    """One of the three sets of roots in a merge, with the location of each of its entities."""

    def __init__(self, forest: Forest) -> None:
        self.roots = ["dict", list(forest), list(forest.values())]
        """The roots as an encoded dict, so that they merge like any other container."""
        self.locations = locations_by_lineage(forest.values())
        self.contested: set[str] = set()
        """The lineages that count as changed on this side, so that their removal on the other side is a conflict."""

    def node(self, lineage_id: str) -> Value:
        """Return this side's node of an entity, or `ABSENT`."""
        return self.locations[lineage_id].node if lineage_id in self.locations else ABSENT

    def container(self, lineage_id: str) -> tuple[str, ...] | None:
        """Return the parent's lineage and the field that hold an entity: empty for a root, None if it is absent."""
        return self.locations[lineage_id].container_key if lineage_id in self.locations else None

    def left_unchanged(self, base: Value, value: Value) -> bool:
        """Return whether this side's `value` equals `base` and holds no contested entity."""
        if base != value:
            return False
        return not (self.contested and any(child.lineage_id in self.contested for child in children_of(value)))


class _Merger:
    """The state of one three-way merge. `run` can be repeated, with more entities pinned each time."""

    def __init__(
        self,
        base: _Side,
        ours: _Side,
        theirs: _Side,
        visibility: Visibility,
        policy: ConflictPolicy,
        agreement: Agreement | None,
    ) -> None:
        self.base, self.ours, self.theirs = base, ours, theirs
        self.winner, self.loser = (theirs, ours) if policy is ConflictPolicy.OVERWRITE else (ours, theirs)
        self.catalog = visibility.catalog
        self.hidden = HiddenEntities(visibility)
        self.ours_win = self.winner is ours
        self.agreement = agreement
        self.conflicts: list[Conflict] = []
        self.pinned: set[str] = set()
        """The lineages that stay where the winner has them, wherever the loser put them."""
        self.placed: set[str] = set()
        """The lineages that the latest run put into the merged trees."""
        self.doubled: set[str] = set()
        """The lineages that the latest run put into the merged trees more than once."""
        self.combined: set[str] = set()
        """The lineages whose merged node equals neither side's node, and so has never been validated."""
        self._contest_removals(ours, theirs)
        self._contest_removals(theirs, ours)

    def _contest_removals(self, side: _Side, other: _Side) -> None:
        """Mark as contested each entity that `side` edited and `other` removed, and its ancestors that went with it."""
        for lineage_id in (self.base.locations.keys() & side.locations.keys()) - other.locations.keys():
            if side.node(lineage_id).data != self.base.node(lineage_id).data:
                location: NodeLocation | None = side.locations[lineage_id]
                while location and location.node.lineage_id not in other.locations:
                    side.contested.add(location.node.lineage_id)
                    location = location.parent

    def entity_conflict(self, lineage_id: str, reason: str) -> Conflict:
        """Return a conflict over a whole entity, with its path taken from the first of ours, base and theirs."""
        location = (
            self.ours.locations.get(lineage_id)
            or self.base.locations.get(lineage_id)
            or self.theirs.locations[lineage_id]
        )
        nodes = (side.node(lineage_id) for side in (self.base, self.ours, self.theirs))
        return Conflict._at(location, (), reason, *nodes, hidden=self.hidden)

    def move_conflicts(self) -> list[Conflict]:
        """Return a conflict for each entity that one side moved, and the other side moved elsewhere or removed."""
        conflicts = []
        for lineage_id, original in self.base.locations.items():
            destinations = {self.ours.container(lineage_id), self.theirs.container(lineage_id)}
            if len(destinations) == 1 or original.container_key in destinations:
                continue
            if None in destinations:
                conflicts.append(self.entity_conflict(lineage_id, "was moved on one side and removed on the other"))
            else:
                conflicts.append(self.entity_conflict(lineage_id, "was moved to two places"))
        return conflicts

    def ends_inside_itself(self, lineage_id: str) -> bool:
        """Return whether the moves of both sides together would put an entity inside itself."""
        ancestor = lineage_id
        seen = set()
        while ancestor not in seen:
            seen.add(ancestor)
            container = self.ours.container(ancestor)
            if container == self.base.container(ancestor):
                container = self.theirs.container(ancestor)
            if not container:
                return False
            ancestor = container[0]
        return ancestor == lineage_id

    def run(self, pinned: set[str]) -> dict[str, Node]:
        """Merge from the start, leaving the `pinned` lineages where the winner has them, and return the roots."""
        self.conflicts = []
        self.pinned = pinned
        self.placed, self.doubled, self.combined = set(), set(), set()
        self.winner.contested |= pinned
        ours = self.without_pinned(self.ours, self.ours.roots)
        theirs = self.without_pinned(self.theirs, self.theirs.roots)
        roots = self.merge_value(self.base.roots, ours, theirs, None, ())
        return {node.lineage_id: self.merge_node(node) for node in roots[2]}

    def misplaced(self) -> set[str]:
        """Return the lineages that the latest run placed twice, or placed nowhere although both sides have them."""
        on_both_sides = self.winner.locations.keys() & self.loser.locations.keys()
        return self.doubled | (on_both_sides - self.placed)

    def without_pinned(self, side: _Side, value: Value) -> Value:
        """Return a value of the loser with its pinned entities dropped. A value of the winner is returned whole."""
        if side is self.winner or not self.pinned:
            return value
        return map_children(value, lambda node: ABSENT if node.lineage_id in self.pinned else node)

    def merge_node(self, placeholder: Node) -> Node:
        """Return the merged node of an entity, given either side's node for it as a placeholder."""
        lineage_id = placeholder.lineage_id
        if lineage_id in self.placed:
            self.doubled.add(lineage_id)
            return placeholder
        self.placed.add(lineage_id)
        base, ours, theirs = self.base.node(lineage_id), self.ours.node(lineage_id), self.theirs.node(lineage_id)
        if theirs is ABSENT:
            data = self.without_pinned(self.ours, placeholder.data)
        elif ours is ABSENT:
            data = self.without_pinned(self.theirs, placeholder.data)
        elif base is ABSENT:
            self.conflicts.append(self.entity_conflict(lineage_id, "was added on both sides"))
            data = self.winner.node(lineage_id).data
        else:
            our_data = self.without_pinned(self.ours, ours.data)
            their_data = self.without_pinned(self.theirs, theirs.data)
            data = self.merge_value(base.data, our_data, their_data, self.ours.locations[lineage_id], ())
        if children := children_of(data):
            data = map_children(data, self.merge_node)
            children = children_of(data)
        existing: list[Node] = [node for node in (ours, theirs) if node is not ABSENT]
        for node in existing:
            if node.holds(data, children):
                return node
        self.combined.add(lineage_id)
        return existing[0].edited(data)

    def merge_value(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        """Return the merge of one value, which stands at `path` in the entity at `owner`.

        `owner` is None for the dict of roots. Child entities in the result are placeholders for `merge_node`.
        """
        if self.theirs.left_unchanged(base, theirs):
            return ours
        if self.ours.left_unchanged(base, ours):
            return theirs
        if same_kind(base, ours) and same_kind(base, theirs):
            if owner and tag_of(base) in SEQUENCES:
                return ListMerge(self, base, ours, theirs, owner, path).merged()
            return self.merge_container(base, ours, theirs, owner, path)
        if owner and are_texts(base, ours, theirs) and not self.is_identifier(owner, path):
            return self.merge_lines(base, ours, theirs, owner, path)
        if ours == theirs and self.is_agreement(base, ours, owner, path):
            return ours
        return self.settle_conflict(base, ours, theirs, owner, path)

    def is_identifier(self, owner: NodeLocation, path: Path) -> bool:
        """Return whether a value is a key or names an owner. A blend of two such values would name something else."""
        cls = self.catalog.named(owner.node.type)
        return cls is not None and path[0] in (special_fields(cls).key, *special_fields(cls).owners)

    def merge_lines(self, base: str, ours: str, theirs: str, owner: NodeLocation, path: Path) -> str:
        """Merge a text that both sides changed, and record one conflict if any of its lines do conflict."""
        merged = merge_text(base, ours, theirs, ours_win=self.ours_win, equal_edits_agree=self.agreement is not None)
        if merged.conflict_lines:
            self.add_conflict("was changed on both sides", base, ours, theirs, owner, path)
            conflict = self.conflicts[-1]
            if conflict.current == ours:  # The message must tell nothing of a text that is masked.
                first, *more = merged.conflict_lines
                where = f"at line {first}" + (f" and {len(more)} more" if more else "")
                self.conflicts[-1] = replace(conflict, message=f"{conflict.message}, {where}")
        return merged.text

    def is_agreement(self, base: Value, both: Value, owner: NodeLocation | None, path: Path) -> bool:
        """Return whether it is no conflict that both sides turned the value `base` into the same value `both`.

        That holds where an entity stays, arrives, or moves away. Any other change needs the merge's `agreement`.
        """
        if type(base) is Node and base != both:
            if base.lineage_id in self.ours.locations or base.lineage_id in self.theirs.locations:
                return True
        elif type(both) is Node:
            return True
        if self.agreement is None:
            return False
        if owner is None:
            return self.agreement.allows(EqualChange(Place(base.lineage_id, ()), ANY_VALUE, removed=True))
        change = equal_change(Place.at(owner.node.lineage_id, path), base, both)
        return change is not None and self.agreement.allows(change)

    def add_conflict(
        self, reason: str, base: Value, ours: Value, theirs: Value, owner: NodeLocation, path: Path
    ) -> None:
        """Record a conflict over the value at `path` in the entity at `owner`."""
        self.conflicts.append(Conflict._at(owner, path, reason, base, ours, theirs, hidden=self.hidden))

    def settle_conflict(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        """Record a conflict over one value, and return the winner's value."""
        was_entity = type(base) is Node
        remaining = [value for value in (ours, theirs) if not (value is ABSENT or (value is None and was_entity))]
        if not remaining:
            reason = "was removed on both sides"
        elif len(remaining) == 1:
            reason = "was changed on one side and removed on the other"
        else:
            reason = "was changed on both sides"
        # If another value replaced an entity, that value is at stake too. Only a conflict over the field can show it.
        removed = len(remaining) < 2
        replaced = any(value != base for value in remaining)
        if was_entity and ((removed and not replaced) or owner is None):
            self.conflicts.append(self.entity_conflict(base.lineage_id, reason))
        else:
            assert owner is not None
            self.add_conflict(reason, base, ours, theirs, owner, path)
        return ours if self.ours_win else theirs

    def merge_container(self, base: Value, ours: Value, theirs: Value, owner: NodeLocation | None, path: Path) -> Value:
        """Merge a set, dict or model that both sides changed, part by part."""
        tag = tag_of(base)
        base_parts, our_parts, their_parts = keyed_parts(base), keyed_parts(ours), keyed_parts(theirs)
        order, _ = merge_order(list(base_parts), list(our_parts), list(their_parts), ours_win=self.ours_win)
        merged = {}
        for key, segment, parts in matched_parts(order, base_parts, our_parts, their_parts):
            part = self.merge_value(*parts, owner, (*path, segment))
            if part is not ABSENT:
                merged[key] = part
        if tag == "model":
            return merged if type(base) is dict else [tag, base[1], merged]
        if tag == "dict":
            keys = {key: raw for side in (ours, theirs) for key, raw in zip(part_keys(side), side[1], strict=True)}
            return [tag, [keys[key] for key in merged], list(merged.values())]
        return [tag, sorted(merged.values(), key=canonical)]

    def validation_conflicts(self, roots: Forest) -> list[Conflict]:
        """Validate the entities that combine both sides' edits, children first. Return the first failure, if any."""
        for location in reversed(locations_by_lineage(roots.values()).values()):
            node = location.node
            if node.lineage_id in self.combined:
                try:
                    check_merged(node, self.ours.node(node.lineage_id), self.catalog)
                except FieldError as error:
                    reason = f"would be invalid with both edits ({python_path(node.type, error.path)}: {error.reason})"
                    return [self.entity_conflict(node.lineage_id, reason)]
        return []
