"""The diff of two sets of trees, as a list of changes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from wakeline.entities.codec.render import HiddenEntities, render, render_at
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.align import pairs, same_kind
from wakeline.entities.merge.hunks import TextHunk, hunks_between
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Node, Value, children_of
from wakeline.entities.values.paths import Path, pointer
from wakeline.entities.values.scalars import MASK


class ChangeKind(StrEnum):
    """What happened to a value or an entity."""

    ADDED = "added"
    REMOVED = "removed"
    MODIFIED = "modified"
    MOVED = "moved"


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between two trees: a value or entity that was added, removed, modified or moved.

    Paths are JSON Pointers from the root. `path` points into the later tree, or into the earlier tree for a removal.
    `from_path` is set for a move, and points into the earlier tree.
    """

    kind: ChangeKind
    lineage_id: str
    """The entity that was added, removed or moved, or else the entity whose own value changed."""
    type: str
    root_id: str
    path: str
    from_path: str | None = None
    before: Any = None
    after: Any = None

    @property
    def hunks(self) -> list[TextHunk]:
        """The changed lines and words of a text. The list is empty for any other value, a masked value and a move."""
        # The hunks are made from the values as they are shown, so they can reveal nothing more.
        before = "" if self.before is None else self.before
        after = "" if self.after is None else self.after
        if not (isinstance(before, str) and isinstance(after, str)):
            return []
        if self.kind is ChangeKind.MOVED or MASK in (before, after):
            return []
        return hunks_between(before, after)


Locations = dict[str, NodeLocation]


def unshared_locations(before: Iterable[Node], after: Iterable[Node]) -> tuple[Locations, Locations]:
    """Return the locations of the entities in `before` and in `after`, without entering subtrees that both share."""
    old: Locations = {}
    new: Locations = {}

    def next_level(level: list[NodeLocation], other: Locations) -> list[NodeLocation]:
        def shared(node: Node) -> bool:
            return node.lineage_id in other and node.is_version(other[node.lineage_id].node)

        parents = (location for location in level if location.node.children and not shared(location.node))
        return [child for parent in parents for child in parent.children()]

    old_level, new_level = list(map(NodeLocation, before)), list(map(NodeLocation, after))
    while old_level or new_level:
        old.update((location.node.lineage_id, location) for location in old_level)
        new.update((location.node.lineage_id, location) for location in new_level)
        old_level, new_level = next_level(old_level, new), next_level(new_level, old)
    return old, new


def diff_trees(before: Iterable[Node], after: Iterable[Node], visibility: Visibility) -> list[Change]:
    """Return the changes that a reader sees from the roots `before` to the roots `after`, matching entities by lineage.

    All that changed inside a hidden field is one change of that field, with masks for its values.
    """
    old, new = unshared_locations(map(visibility.pruned, before), map(visibility.pruned, after))
    changes = []
    masked = set()
    for change in _Diff(old, new, visibility).changes():
        if change.kind is ChangeKind.MODIFIED and change.before == change.after == MASK:
            if (change.lineage_id, change.path) in masked:
                continue
            masked.add((change.lineage_id, change.path))
        changes.append(change)
    return changes


class _Side(NamedTuple):
    """A value before or after a change, with the location of its entity and the value's path from the root."""

    location: NodeLocation
    path: Path
    value: Value

    def as_json(self, hidden: HiddenEntities) -> Any:
        """Return the value as JSON for a reader, or a mask if the value is in a hidden entity or is one."""
        location, value = self.location, self.value
        if type(value) is Node:
            if value is not location.node:
                location = NodeLocation(value, location)
            return MASK if location in hidden else render(value, hidden.visibility)
        if location in hidden:
            return MASK
        return render_at(location.node, self.path[len(location.path) :], value, hidden.visibility)

    def at_hidden_field(self, hidden: HiddenEntities) -> "_Side | None":
        """Return a mask at the field that holds this value and that the root's JSON leaves out, or None."""
        length = hidden.left_out_after(self.location.root, self.path)
        if length is None:
            return None
        location = self.location
        while location.parent and len(location.path) >= length:
            location = location.parent
        return _Side(location, self.path[:length], MASK)


class _Diff:
    """A comparison of two sets of trees, given the locations of the entities that may differ."""

    def __init__(self, old: Locations, new: Locations, visibility: Visibility) -> None:
        self.old, self.new = old, new
        self.hidden = HiddenEntities(visibility)

    def changes(self) -> Iterator[Change]:
        """Yield every change: first the removed roots, then the changes in each entity of the new trees."""
        for location in self.old.values():
            if location.parent is None:
                yield from self.removed(location, (), location.node)
        for lineage_id, new in self.new.items():
            old = self.old.get(lineage_id)
            if new.parent is None and (old is None or old.parent):
                yield from self.added(new, (), new.node)
            if old and old.node is not new.node:
                yield from self.compare(old, old.path, old.node.data, new, new.path, new.node.data)

    def change(self, kind: ChangeKind, old: _Side | None, new: _Side | None) -> Change:
        """Build a change from the value before it and the value after it, of which one may be missing."""
        before = old and old.as_json(self.hidden)
        after = new and new.as_json(self.hidden)
        old_field = old.at_hidden_field(self.hidden) if old and before == MASK else None
        new_field = new.at_hidden_field(self.hidden) if new and after == MASK else None
        if bool(old_field) == bool(old) and bool(new_field) == bool(new):
            kind, before, after = ChangeKind.MODIFIED, MASK, MASK
        old, new = old_field or old, new_field or new
        sides = [side for side in (new, old) if side]
        location, path, _ = sides[0]
        entities = [side.value for side in sides if type(side.value) is Node]
        subject = entities[0] if entities else location.node
        from_path = pointer(old.path) if old and kind is ChangeKind.MOVED else None
        root_id = location.root.lineage_id
        return Change(kind, subject.lineage_id, subject.type, root_id, pointer(path), from_path, before, after)

    def compare(
        self, old_owner: NodeLocation, old_path: Path, old: Value, new_owner: NodeLocation, new_path: Path, new: Value
    ) -> Iterator[Change]:
        """Yield the changes between two values of one entity, without looking inside its child entities."""
        if old == new:
            return
        if same_kind(old, new):
            for pair in pairs(old, new):
                came_from = old_path if pair.old_segment is None else (*old_path, pair.old_segment)
                goes_to = new_path if pair.new_segment is None else (*new_path, pair.new_segment)
                if pair.moved:
                    before, after = _Side(old_owner, came_from, pair.old), _Side(new_owner, goes_to, pair.new)
                    yield self.change(ChangeKind.MOVED, before, after)
                yield from self.compare(old_owner, came_from, pair.old, new_owner, goes_to, pair.new)
        elif old is ABSENT or new is ABSENT or type(old) is Node or type(new) is Node:
            # When a field goes from None to an entity or back, the None is not reported as removed or added.
            if old is not ABSENT and (old is not None or new is ABSENT):
                yield from self.removed(old_owner, old_path, old)
            if new is not ABSENT and (new is not None or old is ABSENT):
                yield from self.added(new_owner, new_path, new)
        else:
            yield self.change(ChangeKind.MODIFIED, _Side(old_owner, old_path, old), _Side(new_owner, new_path, new))
            yield from self.moves_into(new)

    def removed(self, owner: NodeLocation, path: Path, value: Value) -> Iterator[Change]:
        """Yield the removal of a value, unless the value is an entity that only moved."""
        if type(value) is not Node or value.lineage_id not in self.new:
            yield self.change(ChangeKind.REMOVED, _Side(owner, path, value), None)

    def added(self, owner: NodeLocation, path: Path, value: Value) -> Iterator[Change]:
        """Yield the addition of a value. An entity that existed before, whether it is the value or in it, is a move."""
        if type(value) is not Node or value.lineage_id not in self.old:
            yield self.change(ChangeKind.ADDED, None, _Side(owner, path, value))
        yield from self.moves_into(value)

    def moves_into(self, value: Value) -> Iterator[Change]:
        """Yield a move for each entity in a newly written value that already existed in the old trees."""
        for node in children_of(value):
            if old := self.old.get(node.lineage_id):
                new = self.new[node.lineage_id]
                yield self.change(ChangeKind.MOVED, _Side(old, old.path, old.node), _Side(new, new.path, node))
            else:
                yield from self.moves_into(node.data)
