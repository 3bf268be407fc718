"""The tree view of an entity."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, reduce
from typing import Self

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import NodeLocation, entries, entry
from wakeline.entities.values.node import Node, Value, tag_of
from wakeline.entities.values.paths import Segment, pointer, spelled
from wakeline.errors import NotFound


class ContainerKind(StrEnum):
    """What holds a child in its parent."""

    DIRECT = "direct"
    LIST = "list"
    TUPLE = "tuple"
    SET = "set"
    DICT = "dict"


def _kind(holder: Value) -> ContainerKind:
    tag = str(tag_of(holder))
    return ContainerKind({"model": "direct", "frozenset": "set"}.get(tag, tag))


def _containers(value: Value) -> Iterator[ContainerKind]:
    for _, item in entries(value):
        if type(item) is Node:
            yield _kind(value)
        else:
            yield from _containers(item)


def container_of(place: NodeLocation) -> ContainerKind:
    """The innermost container that holds a child."""
    assert place.parent is not None
    return _kind(reduce(entry, place.step[:-1], place.parent.node.data))


def _edges(parent: NodeLocation) -> Iterator[tuple[NodeLocation, NodeLocation, ContainerKind]]:
    for place, kind in zip(parent.children(), _containers(parent.node.data), strict=True):
        yield parent, place, kind
        yield from _edges(place)


@dataclass(frozen=True, slots=True)
class EntityEdge:
    """How a parent holds a child. `path` is the JSON Pointer between them, which also tells nested containers apart."""

    parent: Entity
    child: Entity
    field: str
    container: ContainerKind
    index: int | None
    key: str | None
    path: str


@dataclass(frozen=True)
class EntityTree:
    """An entity with all the entities inside it, parents before their children."""

    root: Entity
    nodes: list[Entity]
    edges: list[EntityEdge]

    @classmethod
    def of(cls, root: Entity) -> Self:
        """The tree as the objects are now. Raises `Invalid` for a cycle."""
        require_entity(root)
        tree_encoder = TreeEncoder(Catalog(open=True), validate=False)
        top = NodeLocation(tree_encoder.node(root))
        objects = {
            id(tree_encoder.node(entity)): entity for group in tree_encoder.objects().values() for entity in group
        }
        edges = []
        for above, place, kind in _edges(top):
            index, key = _index_and_key(kind, place.step[-1])
            parent, child = objects[id(above.node)], objects[id(place.node)]
            edges.append(EntityEdge(parent, child, str(place.step[0]), kind, index, key, pointer(place.step)))
        return cls(root, [root, *(edge.child for edge in edges)], edges)

    @cached_property
    def _parents(self) -> dict[str, Entity]:
        return {edge.child.lineage_id: edge.parent for edge in reversed(self.edges)}

    def ancestry(self, entity: Entity) -> list[Entity]:
        """An entity, its parent, and so on up to the root. Raises `NotFound` if it is not in the tree."""
        if entity.lineage_id not in self._parents and entity.lineage_id != self.root.lineage_id:
            raise NotFound(f"{type(entity).__name__} {entity.lineage_id} is not in this tree")
        line = [entity]
        while line[-1].lineage_id != self.root.lineage_id:
            line.append(self._parents[line[-1].lineage_id])
        return line

    def to_mermaid(self) -> str:
        """A Mermaid flowchart of the tree."""
        names = {id(node): f"n{number}" for number, node in enumerate(self.nodes)}
        lines = [f'{names[id(n)]}["{_plain(type(n).__name__)} {n.lineage_id[:8]}"]' for n in self.nodes]
        for edge in self.edges:
            label = spelled(edge.field, [part for part in (edge.index, edge.key) if part is not None])
            lines.append(f'{names[id(edge.parent)]} -->|"{_plain(label)}"| {names[id(edge.child)]}')
        return "\n    ".join(["flowchart TD", *lines])


def _index_and_key(kind: ContainerKind, segment: Segment) -> tuple[int | None, str | None]:
    if kind is ContainerKind.DICT:
        return None, str(segment)
    return (int(segment) if kind in (ContainerKind.LIST, ContainerKind.TUPLE) else None), None


def _plain(text: str) -> str:
    """Text that Mermaid cannot take for syntax or markup."""
    return "".join(char if char.isalnum() or char in "_.[] " else f"#{ord(char)};" for char in text)
