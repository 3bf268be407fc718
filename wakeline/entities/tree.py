"""`EntityTree`, which lists the entities inside an entity and the edges between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import NodeLocation, entries, entry
from wakeline.entities.values.node import Node, Value, tag_of
from wakeline.entities.values.paths import Segment, pointer, python_path
from wakeline.errors import NotFound


class ContainerKind(StrEnum):
    """What holds a child in its parent."""

    DIRECT = "direct"
    LIST = "list"
    TUPLE = "tuple"
    SET = "set"
    DICT = "dict"


def _kind_of(container: Value) -> ContainerKind:
    tag = str(tag_of(container))
    return ContainerKind({"model": "direct", "frozenset": "set"}.get(tag, tag))


def _container_kinds(value: Value) -> Iterator[ContainerKind]:
    """Yield the kind of the innermost container of each child entity in a value, in the order of the children."""
    for _, item in entries(value):
        if type(item) is Node:
            yield _kind_of(value)
        else:
            yield from _container_kinds(item)


def container_of(location: NodeLocation) -> ContainerKind:
    """Return the kind of the innermost container that holds the child entity at a location."""
    assert location.parent is not None
    container = location.parent.node.data
    for segment in location.step[:-1]:
        container = entry(container, segment)
    return _kind_of(container)


def _edges(parent: NodeLocation) -> Iterator[tuple[NodeLocation, NodeLocation, ContainerKind]]:
    """Yield the parent, the child and the kind of container for every edge below an entity, depth first."""
    for child, kind in zip(parent.children(), _container_kinds(parent.node.data), strict=True):
        yield parent, child, kind
        yield from _edges(child)


@dataclass(frozen=True, slots=True)
class EntityEdge:
    """The link from a parent entity to one of its children.

    `path` is the JSON Pointer from the parent to the child. Unlike `index` and `key`, it covers nested containers.
    """

    parent: Entity
    child: Entity
    field: str
    container: ContainerKind
    index: int | None
    key: str | None
    path: str


@dataclass(frozen=True)
class EntityTree:
    """An entity with all the entities inside it. `nodes` lists parents before their children."""

    root: Entity
    nodes: list[Entity]
    edges: list[EntityEdge]

    @classmethod
    def of(cls, root: Entity) -> Self:
        """Return the tree under `root` as its objects are now. Raise `Invalid` if they form a cycle."""
        require_entity(root)
        encoder = TreeEncoder(Catalog(open=True), validate=False)
        top = NodeLocation(encoder.node(root))
        objects = {id(encoder.node(entity)): entity for group in encoder.objects().values() for entity in group}
        edges = []
        for above, below, kind in _edges(top):
            index, key = _index_and_key(kind, below.step[-1])
            parent, child = objects[id(above.node)], objects[id(below.node)]
            edges.append(EntityEdge(parent, child, str(below.step[0]), kind, index, key, pointer(below.step)))
        return cls(root, [root, *(edge.child for edge in edges)], edges)

    @cached_property
    def _parents(self) -> dict[str, Entity]:
        return {edge.child.lineage_id: edge.parent for edge in reversed(self.edges)}

    def ancestry(self, entity: Entity) -> list[Entity]:
        """Return an entity, its parent, and so on up to the root. Raise `NotFound` if the tree lacks the entity."""
        if entity.lineage_id not in self._parents and entity.lineage_id != self.root.lineage_id:
            raise NotFound(f"{type(entity).__name__} {entity.lineage_id} is not in this tree")
        ancestry = [entity]
        while ancestry[-1].lineage_id != self.root.lineage_id:
            ancestry.append(self._parents[ancestry[-1].lineage_id])
        return ancestry

    def to_mermaid(self) -> str:
        """Return the tree as the text of a Mermaid flowchart."""
        names = {id(node): f"n{number}" for number, node in enumerate(self.nodes)}
        lines = [f'{names[id(node)]}["{_escaped(type(node).__name__)} {node.lineage_id[:8]}"]' for node in self.nodes]
        for edge in self.edges:
            label = python_path(edge.field, [part for part in (edge.index, edge.key) if part is not None])
            lines.append(f'{names[id(edge.parent)]} -->|"{_escaped(label)}"| {names[id(edge.child)]}')
        return "\n    ".join(["flowchart TD", *lines])


def _index_and_key(kind: ContainerKind, segment: Segment) -> tuple[int | None, str | None]:
    if kind is ContainerKind.DICT:
        return None, str(segment)
    if kind in (ContainerKind.LIST, ContainerKind.TUPLE):
        return int(segment), None
    return None, None


def _escaped(text: str) -> str:
    """Escape every character that Mermaid could read as syntax or markup."""
    return "".join(char if char.isalnum() or char in "_.[] " else f"#{ord(char)};" for char in text)
