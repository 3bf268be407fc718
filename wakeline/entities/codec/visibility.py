"""`Visibility`, which says what one reader may see inside a tree. All rendering takes one."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from operator import attrgetter, is_
from typing import Any, Self, get_args

from wakeline.entities.classes.annotations import class_of, inside
from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import COLLECTIONS, CONTAINERS, Node, Value, children_of, tag_of
from wakeline.entities.values.paths import Segment, as_index
from wakeline.entities.values.sharing import lineage_of, nodes_of

_type_of = attrgetter("type")
_MANY = 50
"""The number of children from which it is quicker to look through the app's classes than through the tree."""


@dataclass(frozen=True, slots=True)
class Visibility:
    """One reader's rights inside a tree, with the classes by which the tree is shown.

    Whether the reader may see the top of the tree is not decided here: `registry/read/view.py` hands out only such
    roots and versions.
    """

    catalog: Catalog
    user: str | None
    """The user whose owned children are shown, or None if everybody's are."""
    sees_unknown_fields: bool = False
    """Whether the reader is shown the stored fields that today's classes lack, in data that no longer fits them."""
    granted: Set[str] = frozenset()
    """The lineages that are shown whoever owns them."""

    @classmethod
    def of_code(cls, catalog: Catalog) -> Self:
        """Return the visibility for code that holds the objects anyway. Never render for a client with it."""
        return cls(catalog, None, sees_unknown_fields=True)

    def granting(self, lineage_ids: Iterable[str]) -> Self:
        """Return a visibility that also shows these entities, but not the owned entities inside them."""
        if self.user is None:
            return self
        return replace(self, granted={*self.granted, *lineage_ids})

    def with_any_class(self) -> Self:
        """Return a visibility that can also show the classes which are never stored, such as a tool's result."""
        return replace(self, catalog=self.catalog.open_copy)

    def hides(self, child: Value) -> bool:
        """Return whether a value inside a tree is an entity that has owners, and the reader is not among them."""
        if self.user is None or type(child) is not Node or child.lineage_id in self.granted:
            return False
        owners = owners_of(child, self.catalog)
        return owners is not None and self.user not in owners

    def may_hide_in(self, value: Value) -> bool:
        """Return whether an entity with owners lies anywhere inside a value. This is quick even for a large tree."""
        if self.user is None:
            return False
        children = value.children if type(value) is Node else children_of(value)
        if len(children) > _MANY and not self.catalog.owned_types():
            return False
        return any(_owner_fields(name, self.catalog) for name in set(map(_type_of, nodes_of(children))))

    def pruned(self, value: Value) -> Value:
        """Return a node or encoded value without the entities inside it that the reader may not see.

        Such an entity is dropped from a collection or dict, and is None in a field. A node that has lost any has the
        stored node as its `whole`. It is only for showing: a commit of it would delete what was dropped.
        """
        if not self.may_hide_in(value):
            return value
        return self._pruned(value, [Any])

    def hidden_lineages(self, roots: Iterable[Node]) -> set[str]:
        """Return the lineage id of each entity in these trees that is hidden, or that lies inside a hidden entity."""
        below = nodes_of(child for root in roots if self.may_hide_in(root) for child in root.children)
        return set(map(lineage_of, nodes_of(filter(self.hides, below))))

    def _pruned(self, value: Value, options: list[Any]) -> Value:
        """Prune a value whose type is one of `options`. Return the very same value if nothing in it is hidden."""
        if type(value) is Node:
            return self._pruned_node(value)
        tag = tag_of(value)
        if tag not in CONTAINERS:
            return value
        if tag == "model" and type(value) is list:
            options = [self.catalog.named(value[1])]
        keeps_positions = tag == "model" or (tag == "tuple" and any(map(_is_record, options)))
        stored = list(entries(value))
        kept: dict[int, Value] = {}
        for at, (segment, item) in enumerate(stored):
            if not self.hides(item):
                kept[at] = self._pruned(item, inside(options, segment) if type(item) is list else [])
            elif keeps_positions:
                kept[at] = None
        items = list(kept.values())
        if len(items) == len(stored) and all(map(is_, items, (item for _, item in stored))):
            return value
        if tag == "model":
            fields = {name: item for (name, _), item in zip(stored, items, strict=True)}
            return fields if type(value) is dict else [tag, value[1], fields]
        if tag == "dict":
            return [tag, [value[1][at] for at in kept], items]
        return [tag, items]

    def _pruned_node(self, node: Node) -> Node:
        if not node.children:
            return node
        data = self._pruned(node.data, [self.catalog.named(node.type)])
        if data is node.data:
            return node
        return replace(node, data=data, children=children_of(data), whole=node.whole or node)


def owners_of(node: Node, catalog: Catalog) -> set[str] | None:
    """Return the users named in an entity's `Owner` fields, or None if its class has no such field."""
    fields = _owner_fields(node.type, catalog)
    if not fields:
        return None
    values = []
    for field in fields:
        value = node.data.get(field)
        values += [value, *(item for _, item in entries(value))]  # A field holds one user or a collection of users.
    return {value for value in values if isinstance(value, str)}


def stored_segment(pruned: Value, whole: Value, segment: Segment) -> Segment:
    """Return where the part at `segment` of a pruned container stands in the whole container."""
    index = as_index(segment)
    if index is None or tag_of(whole) not in COLLECTIONS or len(pruned[1]) == len(whole[1]):
        return segment
    return _kept_positions(pruned, whole)[index]


def pruned_segment(pruned: Value, whole: Value, segment: Segment) -> Segment:
    """Return where the part at `segment` of a whole container stands, or would stand, in the pruned container."""
    if not isinstance(segment, int) or tag_of(whole) not in COLLECTIONS or len(pruned[1]) == len(whole[1]):
        return segment
    return sum(at < segment for at in _kept_positions(pruned, whole))


def _kept_positions(pruned: Value, whole: Value) -> list[int]:
    """Return the positions in a whole collection of the items that its pruned form has."""
    kept = set(children_of(pruned))
    return [at for at, item in enumerate(whole[1]) if type(item) is not Node or item in kept]


def _owner_fields(type_name: str, catalog: Catalog) -> tuple[str, ...]:
    cls = catalog.named(type_name)
    return special_fields(cls).owners if hasattr(cls, "model_fields") else ()


def _is_record(option: Any) -> bool:
    """Return whether a type is a tuple such as `tuple[str, Slip]`, in which each position has a meaning."""
    arguments = get_args(option)
    return class_of(option) is tuple and Ellipsis not in arguments and any(each != arguments[0] for each in arguments)
