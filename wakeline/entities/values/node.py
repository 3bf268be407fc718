"""`Node`, the immutable form of an entity, which diff, merge, blame and the cache all work on.

The fields of a node are *encoded values*. An encoded value is a scalar (see `scalars.py`), a `Node` for a child entity,
or a list that starts with a *tag*:

    ["list" | "tuple" | "set" | "frozenset", items]     the members of a set are sorted
    ["dict", keys, values]
    ["model", class name, {field: value}]
    ["enum", class name, value]

Nothing changes a node or an encoded value once it is built, so versions share the subtrees that they have in common.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from operator import countOf, is_, is_not, length_hint
from typing import Any, Final, NamedTuple

Value = Any
"""An encoded value."""
Fields = dict[str, Value]
"""The encoded fields of one entity or model, by name."""
ABSENT: Final = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()
"""The marker for a value that does not exist, as opposed to a value of None."""
SEQUENCES: Final = frozenset({"list", "tuple"})
SETS: Final = frozenset({"set", "frozenset"})
COLLECTIONS: Final = SEQUENCES | SETS
CONTAINERS: Final = COLLECTIONS | {"dict", "model"}


class Children(list[Any]):
    """A list of encoded items that are all child entities. The class lets `only_nodes` answer without a scan."""


class Level(NamedTuple):
    """One level of a version's chunks, in order. Joined, the pieces give the version's data or the ids of a level."""

    ids: list[str]
    pieces: list[bytes]


class Packed(NamedTuple):
    """A version's fields as stored bytes. The fields of a large version are split into chunks."""

    data: bytes
    """The fields, or the ids of the last level of chunks."""
    size: int
    levels: tuple[Level, ...] = ()
    """The chunks, starting with the level that holds the fields."""
    more_marks: bytes = b""
    """The end of the blame marks, if the chunks hold that after the fields."""
    upgraded: bool = False
    """Whether the node was upgraded on read, so that its fields and children may differ from these bytes."""


@dataclass(frozen=True, slots=True)
class Stamp:
    """The facts that only a stored version has, such as its commit, its branch and the version before it."""

    previous_ecs_id: str | None
    root_id: str
    branch_id: str
    commit_id: str
    marks: Any
    """The blame marks, which say which commit set each value. See `merge/blame.py`."""
    size: int
    """The number of stored bytes of this version and all the versions below it."""
    packed: Packed | None = None
    """The chunks that the next version can reuse. None if this version has no chunks."""


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class Node:
    """The immutable form of one entity, including its child entities.

    A node with a stamp is a stored version. A node without a stamp is *unstored*: a new entity or an edited version.

    Nodes compare by lineage alone. So `a.data == b.data` asks whether two nodes have equal values of their own and the
    same children in the same positions, whatever has changed inside those children.
    """

    type: str
    """The stored name of the entity's class."""
    lineage_id: str
    data: Fields
    children: tuple["Node", ...] = ()
    """The nodes that stand directly in `data`, in order."""
    ecs_id: str = ""
    """The version's id. An unstored node has the id that its lineage's first version will get, or an empty string."""
    stamp: Stamp | None = None
    fresh: bool = False
    """Whether the lineage is known to be new, so that no other object or version has it."""
    source: "Node | None" = None
    """For an unstored clone, the node that it was cloned from."""
    base: "Node | None" = None
    """For an unstored edit, the stored version that it was edited from."""
    problem: str | None = None
    """The reason why this version, or a version below it, does not fit today's classes. None if all of them fit."""
    whole: "Node | None" = None
    """For a node that lacks the entities which a reader may not see, the node that has them."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.lineage_id == other.lineage_id

    def __hash__(self) -> int:
        return hash(self.lineage_id)

    def __repr__(self) -> str:
        return f"<{self.type} {self.lineage_id}>"

    @property
    def origin(self) -> "Node | None":
        """This node if it is stored, or else the stored version that it was edited from. None for a new entity."""
        return self if self.stamp else self.base

    def is_version(self, other: "Node | None") -> bool:
        """Return whether two nodes are the same stored version or the same object. No data is compared."""
        if other is None or self.stamp is None or other.stamp is None:
            return self is other
        return self.ecs_id == other.ecs_id

    def holds(self, data: Fields, children: Sequence["Node"]) -> bool:
        """Return whether this node has exactly these fields, and the same versions of these children."""
        if self.data != data:
            return False
        if not children:
            return True
        return all(self.children[at].is_version(children[at]) for at in mismatches(children, self.children))

    def edited(self, data: Fields, children: tuple["Node", ...] | None = None) -> "Node":
        """Return an unstored node of the same lineage with these fields, or this node itself if nothing differs."""
        if children is None:
            children = children_of(data)
        if self.holds(data, children):
            return self
        if self.stamp is None:
            return replace(self, data=data, children=children)
        return Node(self.type, self.lineage_id, data, children, base=self, problem=self.problem)

    def mapped(self, change: Callable[["Node"], "Node"]) -> "Node":
        """Return this node with each direct child replaced by `change(child)`."""
        if self.children:
            return self.edited(map_children(self.data, change))
        return self

    def walk(self) -> Iterator["Node"]:
        """Yield this node and every node below it, parents before their children."""
        yield self
        for child in self.children:
            if child.children:
                yield from child.walk()
            else:  # Most nodes are leaves, and a generator for each would be slow.
                yield child


Forest = Mapping[str, Node]
"""Root nodes, keyed by lineage id."""


def tag_of(value: Value) -> str | None:
    """Return the tag of an encoded value, such as "list" or "date". A node's dict of fields counts as a "model".

    Nodes, strings, small integers and None have no tag.
    """
    kind = type(value)
    if kind is list:
        tag: str = value[0]
        return tag
    return "model" if kind is dict else None


def fields_of(value: Value) -> Fields:
    """Return the dict of fields in an encoded model. A node's dict of fields is returned as it is."""
    fields: Fields = value if type(value) is dict else value[2]
    return fields


def mismatches(ours: Sequence[Any], theirs: Iterable[Any]) -> Iterator[int]:
    """Yield each position at which two sequences hold different objects. `theirs` must not be the shorter."""
    rest = iter(ours)
    differences = map(is_not, rest, theirs)
    # `any` runs in C up to the next difference, and the number of items left gives its position. That is several times
    # faster than `enumerate`.
    while any(differences):
        yield len(ours) - length_hint(rest) - 1


def none_positions(items: Sequence[Any]) -> Iterator[int]:
    """Yield each position of a sequence that holds None, scanning in C as `mismatches` does."""
    rest = iter(items)
    found = map(is_, rest, repeat(None))
    while any(found):
        yield len(items) - length_hint(rest) - 1


def only_nodes(items: Sequence[Value]) -> bool:
    """Return whether a list is not empty and has only child entities, so that a caller can handle it in bulk."""
    if type(items) is Children:
        return True
    return bool(items) and type(items[0]) is Node and countOf(map(type, items), Node) == len(items)


def children_of(value: Value) -> tuple[Node, ...]:
    """Return the outermost nodes in an encoded value, in order. If the value is a node, return just that node."""
    if type(value) is Node:
        return (value,)
    tag = tag_of(value)
    if tag not in CONTAINERS:
        return ()
    if tag != "model" and only_nodes(value[-1]):
        return tuple(value[-1])
    found: list[Node] = []
    items = fields_of(value).values() if tag == "model" else value[-1]
    for item in items:
        if type(item) is Node:
            found.append(item)
        elif type(item) is list:
            found += children_of(item)
    return tuple(found)


def map_children(value: Value, change: Callable[[Node], Value]) -> Value:
    """Return an encoded value with each of its outermost nodes replaced by `change(node)`.

    If `change` returns `ABSENT`, the node is dropped from its collection or dict, or becomes None in a model's field.
    """
    if type(value) is Node:
        return change(value)
    tag = tag_of(value)
    if tag not in CONTAINERS:
        return value
    if tag == "model":
        mapped = {name: map_children(item, change) for name, item in fields_of(value).items()}
        fields = {name: None if item is ABSENT else item for name, item in mapped.items()}
        return fields if type(value) is dict else ["model", value[1], fields]
    items = [map_children(item, change) for item in value[-1]]
    kept = [item for item in items if item is not ABSENT]
    if tag == "dict":
        kept_keys = [key for key, item in zip(value[1], items, strict=True) if item is not ABSENT]
        return [tag, kept_keys, kept]
    if tag in SETS:
        kept.sort(key=canonical)
    return [tag, kept]


def with_children(value: Value, children: Iterator[Node]) -> Value:
    """Return an encoded value with its nodes replaced, in order, by other versions of the same entities."""
    if type(value) is Node:
        return next(children)
    tag = tag_of(value)
    if tag not in CONTAINERS:
        return value
    if tag == "model":
        fields = {name: with_children(item, children) for name, item in fields_of(value).items()}
        return fields if type(value) is dict else ["model", value[1], fields]
    if only_nodes(value[-1]):
        return [*value[:-1], Children(islice(children, len(value[-1])))]
    return [*value[:-1], [with_children(item, children) for item in value[-1]]]


def canonical(value: Value) -> str:
    """Return a text that is the same for equal encoded values. A child entity counts only by its lineage."""
    return json.dumps(value, sort_keys=True, default=lambda node: [True, node.lineage_id])


def fingerprint(value: Value) -> Hashable:
    """Return a dict key for an encoded value. Equal values get equal keys."""
    return (canonical(value),) if type(value) is list else value
