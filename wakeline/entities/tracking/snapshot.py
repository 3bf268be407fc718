"""`Snapshot`, which finds the objects of a tree that are unchanged since loading, so that a commit can skip them.

A snapshot *watches* an entity only if each value in the entity is immutable or is watched too. Any other entity is
encoded at every commit, and so are the entities above it and the root.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import chain, repeat
from typing import Any

from pydantic import BaseModel

from wakeline.entities.tracking.identity_tables import ContainerTable, ModelTable
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import field_infos
from wakeline.entities.values.scalars import BY_CLASS

_IMMUTABLE = frozenset({str, type(None), *BY_CLASS})
_CONTAINERS = frozenset({list, tuple, set, frozenset, dict})


class Snapshot:
    """A record of the entity objects below one root that equal their stored versions, as of the last `check`."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        """The stored version of each watched entity, by the `id` of the object."""
        self.objects: dict[str, Entity] = {}
        """The watched entities, by lineage id."""
        self._containers = ContainerTable()
        self._models: dict[type, ModelTable] = {}
        self._parents: dict[int, int] = {}
        """For the `id` of a child, plain model or container, the `id` of the watched entity that contains it."""
        self._parts: dict[int, tuple[int, ...]] = {}
        """For the `id` of a watched entity, the `id`s of the plain models and containers inside that entity."""

    def watch(self, entities: Iterable[tuple[Entity, Node]]) -> None:
        """Start watching entities for changes. Each is given with the version that it equals, children before parents.

        An entity with a value that cannot be watched is ignored.
        """
        for entity, node in entities:
            table = self._table(entity)
            if table is None or node.lineage_id in self.objects:
                continue
            values = entity.__dict__.values()
            if _IMMUTABLE.issuperset(map(type, values)) or self._watch_inside(id(entity), values):
                table.add(entity)
                self.nodes[id(entity)] = node
                self.objects[node.lineage_id] = entity

    def _table(self, model: Any) -> ModelTable | None:
        """Return the table for a model's class, or None unless the model's `__dict__` is exactly its data."""
        cls = type(model)
        table = self._models.get(cls)
        if table is None:
            if not issubclass(cls, BaseModel) or cls.model_config.get("extra") == "allow":
                return None
            table = self._models[cls] = ModelTable(cls, list(field_infos(cls)))
        if list(model.__dict__) == table.names:
            return table
        return None

    def _watch_inside(self, entity_address: int, values: Iterable[Any]) -> bool:
        """Watch the containers and plain models in an entity's values. If any value cannot be watched, return False."""
        parts: dict[int, tuple[ContainerTable | ModelTable, Any]] = {}
        children: list[int] = []
        pending = [values]
        for value in chain.from_iterable(pending):  # The loop appends to `pending`.
            cls = type(value)
            address = id(value)
            if cls in _IMMUTABLE or (cls in (tuple, frozenset) and not value):
                continue
            if address in self.nodes:
                children.append(address)
            elif address in parts or address in self._parents:  # The same object is used twice.
                return False
            elif cls in _CONTAINERS:
                parts[address] = self._containers, value
                pending.append(value)
                if cls is dict:
                    pending.append(value.values())
            elif Entity not in cls.__mro__ and (table := self._table(value)) is not None:
                parts[address] = table, value
                pending.append(value.__dict__.values())
            elif Enum not in cls.__mro__:
                return False
        # A child can have only one watched parent, so the parent that it had before is no longer watched.
        for child in self._parents.keys() & children:
            self._forget(self._parents.get(child))
        self._parents.update(zip(chain(children, parts), repeat(entity_address)))
        self._parts[entity_address] = tuple(parts)
        for part_table, value in parts.values():
            part_table.add(value)
        return True

    @property
    def _tables(self) -> list[ContainerTable | ModelTable]:
        tables: list[ContainerTable | ModelTable] = [self._containers, *self._models.values()]
        return [table for table in tables if table]

    def check(self) -> bool:
        """Stop watching the entities that have changed, and their ancestors. Return True if nothing had changed."""
        changed = [address for table in self._tables for address in table.changed()]
        for address in changed:
            if address in self.nodes:
                self._forget(address)
            else:  # A container or plain model has changed, and with it the entity that contains it.
                self._forget(self._parents.get(address))
        return not changed

    def forget(self, lineage_ids: Iterable[str]) -> None:
        """Stop watching the entities with these lineages, and their ancestors."""
        for lineage_id in lineage_ids:
            if lineage_id in self.objects:
                self._forget(id(self.objects[lineage_id]))

    def _forget(self, address: int | None) -> None:
        """Stop watching the entity object with this `id`, and its ancestors. Its children stay watched."""
        while address is not None and address in self.nodes:
            node = self.nodes.pop(address)
            parent = self._parents.get(address)
            tables = self._tables
            for child in node.children:
                self._parents.pop(id(self.objects.get(child.lineage_id)), None)
            for part in (*self._parts.pop(address, ()), address):
                self._parents.pop(part, None)
                for table in tables:
                    if part in table:
                        table.remove(part)
                        break
            del self.objects[node.lineage_id]
            address = parent

    def is_private(self, root: Node) -> bool:
        """Return whether nothing but the tree itself and this snapshot refers to any object below the root.

        The answer is valid only if the snapshot watches every entity below the root.
        """
        # Expect two references per object: its parent's, and our copy of the parent's contents. The root has no copy.
        # Each entity has one more reference, in `objects`.
        expected = 2 * sum(map(len, self._tables)) - len(root.children) + len(self.objects)
        return sum(table.references() for table in self._tables) == expected


def snapshot_of(root: Entity) -> Snapshot | None:
    """Return the snapshot of a root object, or None if the object has no snapshot."""
    snapshot: Snapshot | None = identity_of(root).snapshot
    return snapshot
