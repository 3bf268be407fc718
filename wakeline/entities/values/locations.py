"""TODO."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wakeline.entities.values.node import (
    ABSENT,
    COLLECTIONS,
    Node,
    Value,
    fields_of,
    tag_of,
)
from wakeline.entities.values.paths import Path, Segment, as_index
from wakeline.entities.values.scalars import BY_TAG


class NodeLocation(NamedTuple):
    """Where a node stands in a tree."""

    node: Node
    parent: "NodeLocation | None" = None
    step: Path = ()
    """The path from the parent entity."""

    @property
    def path(self) -> Path:
        """The path from the root."""
        return (*self.parent.path, *self.step) if self.parent else ()

    @property
    def root(self) -> Node:
        """The root of the tree."""
        return self.parent.root if self.parent else self.node

    @property
    def location(self) -> tuple[str, ...]:
        """The parent and container, without positions: an entity that merely shifts keeps its location."""
        if self.parent is None:
            return ()
        return (self.parent.node.lineage_id, *(segment for segment in self.step if isinstance(segment, str)))

    def children(self) -> list["NodeLocation"]:
        """The places of the node's children."""
        return [NodeLocation(node, self, step) for step, node in slots(self.node.data)] if self.node.children else []

    def walk(self) -> Iterator["NodeLocation"]:
        """This place, then all below it."""
        yield self
        for child in self.children():
            yield from child.walk()


def places(roots: Iterable[Node]) -> dict[str, NodeLocation]:
    """Every entity in these trees, by lineage."""
    return {place.node.lineage_id: place for root in roots for place in NodeLocation(root).walk()}


def key_text(key: Value) -> str:
    """A dict key as it appears in JSON and in paths."""
    tag = tag_of(key)
    if tag == "enum":
        return key_text(key[2])
    if tag in COLLECTIONS:
        return ",".join(map(key_text, key[1]))
    if tag == "model":
        return ",".join(map(key_text, key[2].values()))
    shown = BY_TAG[tag].show(BY_TAG[tag].decode(key[1])) if tag else key
    return json.dumps(shown) if isinstance(shown, bool) else str(shown)


def entries(value: Value) -> Iterable[tuple[Segment, Value]]:
    """What a container holds, each with its path segment. Nothing for a scalar or a child entity."""
    tag = tag_of(value)
    if tag in COLLECTIONS:
        return enumerate(value[1])
    if tag == "dict":
        return zip(map(key_text, value[1]), value[2], strict=True)
    return fields_of(value).items() if tag == "model" else ()


def entry(value: Value, segment: Segment) -> Value:
    """What a container or entity holds at one segment, or `ABSENT`."""
    if isinstance(value, Node):
        value = value.data
    if tag_of(value) in COLLECTIONS:
        index = as_index(segment)
        return value[1][index] if index is not None and index < len(value[1]) else ABSENT
    return next((item for name, item in entries(value) if name == str(segment)), ABSENT)


def slots(value: Value, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """The child entities in a value, each with its path."""
    for segment, item in entries(value):
        if type(item) is Node:
            yield (*path, segment), item
        elif type(item) is list:
            yield from slots(item, (*path, segment))
