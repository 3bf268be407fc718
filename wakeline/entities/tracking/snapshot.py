"""Which objects of a tree are still just as they were loaded, so that a commit need not encode them.

A snapshot vouches only for an entity in which every value is immutable or is itself watched. Any other is encoded every
time, with those above it, and so is the root.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import chain, repeat
from typing import Any

from pydantic import BaseModel

from wakeline.entities.tracking.identity_tables import Containers, Models
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.scalars import BY_CLASS

_IMMUTABLE = frozenset({str, type(None), *BY_CLASS})
_CONTAINERS = frozenset({list, tuple, set, frozenset, dict})


class Snapshot:
    """The entities below one root that are known to equal their versions, as of the last `check`."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        """Their versions, by the `id` of the object."""
        self.objects: dict[str, Entity] = {}
        """By lineage."""
        self._containers = Containers()
        self._models: dict[type, Models] = {}
        self._owners: dict[int, int] = {}
        """For a child, plain model or container, the watched entity that holds it."""
        self._parts: dict[int, tuple[int, ...]] = {}
        """The plain models and containers of each entity that has any."""

    def watch(self, entities: Iterable[tuple[Entity, Node]]) -> None:
        """Vouch from now on, where that is possible, for entities that equal these versions. Children come first."""
        for entity, node in entities:
            if (table := self._table(entity)) is None or node.lineage_id in self.objects:
                continue
            values = entity.__dict__.values()
            if _IMMUTABLE.issuperset(map(type, values)) or self._watch_inside(id(entity), values):
                table.add(entity)
                self.nodes[id(entity)], self.objects[node.lineage_id] = node, entity

    def _table(self, model: Any) -> Models | None:
        """The table for a model whose data is its `__dict__`, and which has nothing else in that."""
        cls = type(model)
        if (table := self._models.get(cls)) is None:
            if not issubclass(cls, BaseModel) or cls.model_config.get("extra") == "allow":
                return None
            table = self._models[cls] = Models(cls, list(cls.__pydantic_fields__))
        return table if list(model.__dict__) == table.names else None

    def _watch_inside(self, owner: int, values: Iterable[Any]) -> bool:
        parts: dict[int, tuple[Containers | Models, Any]] = {}
        children: list[int] = []
        pending = [values]
        for value in chain.from_iterable(pending):
            cls, address = type(value), id(value)
            if cls in _IMMUTABLE or (cls in (tuple, frozenset) and not value):
                continue
            if address in self.nodes:
                children.append(address)
            elif address in parts or address in self._owners:  # One object in two places.
                return False
            elif cls in _CONTAINERS:
                parts[address] = self._containers, value
                pending += [value, value.values()] if cls is dict else [value]
            elif Entity not in cls.__mro__ and (table := self._table(value)) is not None:
                parts[address] = table, value
                pending.append(value.__dict__.values())
            elif Enum not in cls.__mro__:
                return False
        for child in self._owners.keys() & children:  # It has moved out of something that still holds it.
            self._forget(self._owners.get(child))
        self._owners.update(zip(chain(children, parts), repeat(owner)))
        self._parts[owner] = tuple(parts)
        for home, value in parts.values():
            home.add(value)
        return True

    @property
    def _tables(self) -> list[Containers | Models]:
        tables: list[Containers | Models] = [self._containers, *self._models.values()]
        return [table for table in tables if table]

    def check(self) -> bool:
        """Forget the entities that have changed, with those above them. True if there were none."""
        changed = [address for table in self._tables for address in table.changed()]
        for address in changed:
            self._forget(address if address in self.nodes else self._owners.get(address))
        return not changed

    def forget(self, lineage_ids: Iterable[str]) -> None:
        """Stop vouching for these entities and those above them."""
        for lineage_id in lineage_ids:
            if lineage_id in self.objects:
                self._forget(id(self.objects[lineage_id]))

    def _forget(self, address: int | None) -> None:
        while address is not None and address in self.nodes:
            node, owner, tables = self.nodes.pop(address), self._owners.get(address), self._tables
            for child in node.children:
                self._owners.pop(id(self.objects.get(child.lineage_id)), None)
            for each in (*self._parts.pop(address, ()), address):
                self._owners.pop(each, None)
                next(table for table in tables if each in table).remove(each)
            del self.objects[node.lineage_id]
            address = owner

    def is_private(self, root: Node) -> bool:
        """For a tree that is watched whole, whether only it and this snapshot refer to any object below its root."""
        # Each is in its holder, and in what that held unless that is the root. Each entity is also in `objects`.
        expected = 2 * sum(map(len, self._tables)) - len(root.children) + len(self.objects)
        return sum(table.references() for table in self._tables) == expected
