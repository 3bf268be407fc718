"""The immutable form of an entity, which diff, merge, blame and the cache all work on.

An encoded value is a scalar (see `scalars`), a `Node` for a child entity, or one of:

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
Fields = dict[str, Value]
ABSENT: Final = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()
SEQUENCES: Final = frozenset({"list", "tuple"})
SETS: Final = frozenset({"set", "frozenset"})
COLLECTIONS: Final = SEQUENCES | SETS
CONTAINERS: Final = COLLECTIONS | {"dict", "model"}


class Children(list[Any]):
    """The items of a container, known to be child entities alone. It only saves `only_nodes` from looking."""


class Packed(NamedTuple):
    """The data of a version as it is stored."""

    data: bytes
    depth: int
    chunks: Mapping[bytes, str]
    """Every chunk that it needs, as ids by content."""
    size: int


@dataclass(frozen=True, slots=True)
class Stamp:
    """What a node gains by being stored."""

    previous_ecs_id: str | None
    root_id: str
    branch_id: str
    commit_id: str
    marks: Any
    """Who set each value: see `marks`."""
    size: int
    """Stored bytes of the whole subtree."""
    packed: Packed | None = None
    """For a version that is stored in chunks and was not upgraded, what the next version can use again."""


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class Node:
    """One entity with all that it holds: a stored version if it has a stamp, and a draft otherwise.

    Nodes compare by lineage alone, so `a.data == b.data` asks whether two have the same own values and the same
    children in the same places, whatever happened inside those children.
    """

    type: str
    lineage_id: str
    data: Fields
    children: tuple["Node", ...] = ()
    ecs_id: str = ""
    """For a draft, the id that its first version is to have, or empty."""
    stamp: Stamp | None = None
    fresh: bool = False
    """No other object or version has this lineage."""
    source: "Node | None" = None
    """What a draft was cloned from."""
    base: "Node | None" = None
    """The stored version that a draft was edited from."""
    problem: str | None = None
    """Why this stored version, or one inside it, does not fit today's classes."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.lineage_id == other.lineage_id

    def __hash__(self) -> int:
        return hash(self.lineage_id)

    def __repr__(self) -> str:
        return f"<{self.type} {self.lineage_id}>"

    @property
    def origin(self) -> "Node | None":
        """The stored version that this is, or was edited from."""
        return self if self.stamp else self.base

    def is_version(self, other: "Node | None") -> bool:
        """Whether the two are known to be the same all the way down, without looking."""
        if other is None or self.stamp is None or other.stamp is None:
            return self is other
        return self.ecs_id == other.ecs_id

    def holds(self, data: Fields, children: Sequence["Node"]) -> bool:
        """Whether this node has just these values and these very children."""
        if self.data != data:
            return False
        others = mismatches(children, self.children) if children else ()
        return all(self.children[at].is_version(children[at]) for at in others)

    def edited(self, data: Fields, children: tuple["Node", ...] | None = None) -> "Node":
        """This node if the data is its own, and otherwise a draft of its lineage."""
        children = children_of(data) if children is None else children
        if self.holds(data, children):
            return self
        if self.stamp is None:
            return replace(self, data=data, children=children)
        return Node(self.type, self.lineage_id, data, children, base=self, problem=self.problem)

    def mapped(self, change: Callable[["Node"], "Node"]) -> "Node":
        """This node with each child put through a function."""
        return self.edited(map_children(self.data, change)) if self.children else self

    def walk(self) -> Iterator["Node"]:
        """This node, then all below it."""
        yield self
        for child in self.children:
            yield from child.walk() if child.children else (child,)


Forest = Mapping[str, Node]
"""Roots by lineage."""


def tag_of(value: Value) -> str | None:
    """The tag of an encoded value. A node's own fields count as a model."""
    kind = type(value)
    return value[0] if kind is list else "model" if kind is dict else None


def fields_of(value: Value) -> Fields:
    """The fields of an encoded model, or a node's own fields as they are."""
    fields: Fields = value if type(value) is dict else value[2]
    return fields


def mismatches(ours: Sequence[Any], theirs: Iterable[Any]) -> Iterator[int]:
    """The positions at which two sequences, of which the second is no shorter, do not hold the very same object."""
    rest = iter(ours)
    differences = map(is_not, rest, theirs)
    while any(differences):  # Several times faster than counting along.
        yield len(ours) - length_hint(rest) - 1


def gaps(items: Sequence[Any]) -> Iterator[int]:
    """The positions that hold None."""
    rest = iter(items)
    found = map(is_, rest, repeat(None))
    while any(found):
        yield len(items) - length_hint(rest) - 1


def only_nodes(items: Sequence[Value]) -> bool:
    """Whether there are items and all are child entities, which lets a long list be handled whole."""
    if type(items) is Children:
        return True
    return bool(items) and type(items[0]) is Node and countOf(map(type, items), Node) == len(items)


def children_of(value: Value) -> tuple[Node, ...]:
    """The child entities in a value, or the value itself if it is one."""
    if type(value) is Node:
        return (value,)
    tag = tag_of(value)
    if tag not in CONTAINERS:
        return ()
    if tag != "model" and only_nodes(value[-1]):
        return tuple(value[-1])
    found: list[Node] = []
    for item in fields_of(value).values() if tag == "model" else value[-1]:
        if type(item) is Node:
            found.append(item)
        elif type(item) is list:
            found += children_of(item)
    return tuple(found)


def map_children(value: Value, change: Callable[[Node], Value]) -> Value:
    """A value with each child entity put through a function. `ABSENT` drops a child, and leaves `None` in a field."""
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
        return [tag, [key for key, item in zip(value[1], items, strict=True) if item is not ABSENT], kept]
    return [tag, sorted(kept, key=canonical) if tag in SETS else kept]


def with_children(value: Value, children: Iterator[Node]) -> Value:
    """A value with other versions of the same children, which are given in order."""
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
    """A text that is equal for equal values, with child entities standing for their lineage."""
    return json.dumps(value, sort_keys=True, default=lambda node: [True, node.lineage_id])


def fingerprint(value: Value) -> Hashable:
    """A hashable stand-in that is equal for equal values."""
    return (canonical(value),) if type(value) is list else value
