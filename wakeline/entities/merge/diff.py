"""What changed between two trees."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import Hidden, render, render_at
from wakeline.entities.merge.align import pairs, same_kind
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
    """One difference. Paths are JSON Pointers from the root, into the earlier tree for what was removed."""

    kind: ChangeKind
    lineage_id: str
    """The entity that was added, removed or moved, or else the one whose own value changed."""
    type: str
    root_id: str
    path: str
    from_path: str | None = None
    before: Any = None
    after: Any = None


Locations = dict[str, NodeLocation]


def differing(before: Iterable[Node], after: Iterable[Node]) -> tuple[Locations, Locations]:
    """The places of the entities on each side, without going into subtrees that the two share."""
    old: Locations = {}
    new: Locations = {}

    def below(level: list[NodeLocation], other: Locations) -> list[NodeLocation]:
        def shared(node: Node) -> bool:
            return node.lineage_id in other and node.is_version(other[node.lineage_id].node)

        return [
            child for place in level if place.node.children and not shared(place.node) for child in place.children()
        ]

    old_level, new_level = [*map(NodeLocation, before)], [*map(NodeLocation, after)]
    while old_level or new_level:
        old.update((place.node.lineage_id, place) for place in old_level)
        new.update((place.node.lineage_id, place) for place in new_level)
        old_level, new_level = below(old_level, new), below(new_level, old)
    return old, new


def diff_trees(before: Iterable[Node], after: Iterable[Node], catalog: Catalog | None = None) -> list[Change]:
    """The changes that lead from some roots to others, with entities matched by lineage."""
    return list(_Diff(*differing(before, after), catalog).changes())


class _Side(NamedTuple):
    """A value before or after a change, with the entity that holds it and its path from the root."""

    place: NodeLocation
    path: Path
    value: Value

    def shown(self, catalog: Catalog | None, hidden: Hidden) -> Any:
        place, value = self.place, self.value
        if type(value) is Node:
            own = place if value is place.node else NodeLocation(value, place)
            return MASK if own in hidden else render(value, catalog)
        return MASK if place in hidden else render_at(place.node, self.path[len(place.path) :], value, catalog)


class _Diff:
    def __init__(self, old: Locations, new: Locations, catalog: Catalog | None) -> None:
        self.old, self.new, self.catalog, self.hidden = old, new, catalog, Hidden(catalog)

    def changes(self) -> Iterator[Change]:
        for was in self.old.values():
            if was.parent is None:
                yield from self.removed(was, (), was.node)
        for lineage_id, now in self.new.items():
            old = self.old.get(lineage_id)
            if now.parent is None and (old is None or old.parent):
                yield from self.added(now, (), now.node)
            if old and old.node is not now.node:
                yield from self.compare(old, old.path, old.node.data, now, now.path, now.node.data)

    def change(self, kind: ChangeKind, old: _Side | None, new: _Side | None) -> Change:
        sides = [side for side in (new, old) if side]
        place, path, _ = sides[0]
        subject = next((side.value for side in sides if type(side.value) is Node), place.node)
        from_path = pointer(old.path) if old and kind is ChangeKind.MOVED else None
        shown = (side and side.shown(self.catalog, self.hidden) for side in (old, new))
        return Change(kind, subject.lineage_id, subject.type, place.root.lineage_id, pointer(path), from_path, *shown)

    def compare(
        self, was: NodeLocation, old_path: Path, old: Value, now: NodeLocation, path: Path, new: Value
    ) -> Iterator[Change]:
        if old == new:
            return
        if same_kind(old, new):
            for pair in pairs(old, new):
                came_from = old_path if pair.old_segment is None else (*old_path, pair.old_segment)
                goes_to = path if pair.new_segment is None else (*path, pair.new_segment)
                if pair.moved:
                    yield self.change(ChangeKind.MOVED, _Side(was, came_from, pair.old), _Side(now, goes_to, pair.new))
                yield from self.compare(was, came_from, pair.old, now, goes_to, pair.new)
        elif old is ABSENT or new is ABSENT or type(old) is Node or type(new) is Node:
            # A field that gains or loses an entity is None otherwise, which is not a change of its own.
            if old is not ABSENT and (old is not None or new is ABSENT):
                yield from self.removed(was, old_path, old)
            if new is not ABSENT and (new is not None or old is ABSENT):
                yield from self.added(now, path, new)
        else:
            yield self.change(ChangeKind.MODIFIED, _Side(was, old_path, old), _Side(now, path, new))
            yield from self.arrivals(new)

    def removed(self, was: NodeLocation, path: Path, value: Value) -> Iterator[Change]:
        if type(value) is not Node or value.lineage_id not in self.new:
            yield self.change(ChangeKind.REMOVED, _Side(was, path, value), None)

    def added(self, now: NodeLocation, path: Path, value: Value) -> Iterator[Change]:
        if type(value) is not Node or value.lineage_id not in self.old:
            yield self.change(ChangeKind.ADDED, None, _Side(now, path, value))
        yield from self.arrivals(value)

    def arrivals(self, value: Value) -> Iterator[Change]:
        """The moves of entities that existed before and are in a value that is new."""
        for node in children_of(value):
            if was := self.old.get(node.lineage_id):
                now = self.new[node.lineage_id]
                yield self.change(ChangeKind.MOVED, _Side(was, was.path, was.node), _Side(now, now.path, node))
            else:
                yield from self.arrivals(node.data)
