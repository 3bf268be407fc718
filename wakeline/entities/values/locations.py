"""Walking a tree of nodes by path: the entries of an encoded container, and the location of each node."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wakeline.entities.values.node import ABSENT, COLLECTIONS, Node, Value, fields_of, tag_of
from wakeline.entities.values.paths import Path, Segment, as_index
from wakeline.entities.values.scalars import BY_TAG

_KEY_PART = re.compile(r',(?:("(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u[0-9a-f]{4})*")(?=,|\Z)|([^,]*))')


class NodeLocation(NamedTuple):
    """A node together with the chain of parents that leads to it from the root of its tree."""

    node: Node
    parent: "NodeLocation | None" = None
    step: Path = ()
    """The path from the parent entity to this node."""

    @property
    def path(self) -> Path:
        """The path from the root of the tree to this node."""
        if self.parent:
            return (*self.parent.path, *self.step)
        return ()

    @property
    def root(self) -> Node:
        """The root node of the tree that this node is in."""
        return self.parent.root if self.parent else self.node

    @property
    def container_key(self) -> tuple[str, ...]:
        """The parent's lineage id, followed by the field names and dict keys that lead from the parent to this node.

        List positions are left out, so an entity that only shifts within its list does not count as moved.
        """
        if self.parent is None:
            return ()
        return (self.parent.node.lineage_id, *(segment for segment in self.step if isinstance(segment, str)))

    def children(self) -> list["NodeLocation"]:
        """Return the locations of this node's direct children, in order."""
        if not self.node.children:
            return []
        return [NodeLocation(node, self, step) for step, node in child_paths(self.node.data)]

    def walk(self) -> Iterator["NodeLocation"]:
        """Yield this location and the location of every node below it, parents before their children."""
        yield self
        for child in self.children():
            yield from child.walk()


def locations_by_lineage(roots: Iterable[Node]) -> dict[str, NodeLocation]:
    """Return the location of every entity in these trees, keyed by lineage id."""
    return {location.node.lineage_id: location for root in roots for location in NodeLocation(root).walk()}


def key_text(key: Value) -> str:
    """Return the text that stands for an encoded dict key in JSON and in paths."""
    tag = tag_of(key)
    if tag == "enum":
        return key_text(key[2])
    if tag in COLLECTIONS:
        return _joined(key[1])
    if tag == "model":
        return _joined(key[2].values())
    shown = key
    if tag:
        scalar = BY_TAG[tag]
        shown = scalar.show(scalar.decode(key[1]))
    if isinstance(shown, bool):
        return json.dumps(shown)
    return str(shown)


def _joined(parts: Iterable[Value]) -> str:
    """Join the parts of a key with commas. A part that could not be told from the others is quoted as in JSON."""
    texts = list(map(key_text, parts))
    if texts == [""]:
        return '""'
    quoted = [json.dumps(text, ensure_ascii=False) if "," in text or text.startswith('"') else text for text in texts]
    return ",".join(quoted)


def key_parts(text: str) -> list[str]:
    """Return the texts of the parts of a key such as a tuple, given the key's own text."""
    if not text:
        return []
    return [json.loads(quoted) if quoted else plain for quoted, plain in _KEY_PART.findall(f",{text}")]


def entries(value: Value) -> Iterable[tuple[Segment, Value]]:
    """Return the items of an encoded container, each with its path segment. A scalar or a node has no entries."""
    tag = tag_of(value)
    if tag in COLLECTIONS:
        return enumerate(value[1])
    if tag == "dict":
        return zip(map(key_text, value[1]), value[2], strict=True)
    if tag == "model":
        return fields_of(value).items()
    return ()


def entry(value: Value, segment: Segment) -> Value:
    """Return the item at one path segment of an encoded container or a node, or `ABSENT` if there is no such item."""
    if isinstance(value, Node):
        value = value.data
    if tag_of(value) in COLLECTIONS:
        index = as_index(segment)
        if index is None or index >= len(value[1]):
            return ABSENT
        return value[1][index]
    wanted = str(segment)
    for name, item in entries(value):
        if name == wanted:
            return item
    return ABSENT


def child_paths(value: Value, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Yield the outermost nodes inside an encoded container, each with the path that leads to it."""
    for segment, item in entries(value):
        if type(item) is Node:
            yield (*path, segment), item
        elif type(item) is list:
            yield from child_paths(item, (*path, segment))
