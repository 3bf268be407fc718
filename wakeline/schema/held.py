"""What stands behind each object of a generated type, and the interface that the entities among them share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import strawberry
from strawberry import ID, Parent

from wakeline.entities.codec.render import render
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node, Value
from wakeline.errors import Invalid
from wakeline.schema import links
from wakeline.schema.decorators import description_of, field, interface


@dataclass
class Held:
    """An entity, or a plain model inside one, still in its stored form."""

    version: links.Version
    cls: type
    value: Value

    @classmethod
    def entity(cls, version: links.Version) -> Self:
        """The entity of a version."""
        return cls(version, version.reader.catalog.named(version.node.type), version.node)

    @cached_property
    def fields(self) -> dict[Any, Value]:
        """Its stored fields. Raises `Invalid` if they no longer fit the class."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        return self.value.data if type(self.value) is Node else dict(entries(self.value))

    @cached_property
    def dumped(self) -> dict[str, Any]:
        """Its fields as the class's own serialisers show them."""
        if self.version.node.problem:
            raise Invalid(self.version.node.problem)
        data = render(self.value, self.version.reader.catalog)
        return data if isinstance(data, dict) else {}


def _underscored(resolver: Any) -> Any:
    return strawberry.field(resolver, name=f"_{resolver.__name__}", description=description_of(resolver))


@interface
class Entity:
    """An instance of one of the app's entity classes."""

    @_underscored
    @staticmethod
    def id(held: Parent[Held]) -> ID:
        """The key for a client's cache. A lineage's head keeps one value on each branch, and each version that is
        read as history has another."""
        version, node = held.version, held.version.node
        if not version.live:
            return ID(f"{node.lineage_id}@{node.ecs_id}")
        return ID(f"{node.lineage_id}/{version.branch_id}" if version.branch_id else node.lineage_id)

    @field
    @staticmethod
    def ecs_id(held: Parent[Held]) -> ID:
        """The id of this version. Pass it as baseVersion."""
        return ID(held.version.node.ecs_id)

    @field
    @staticmethod
    def lineage_id(held: Parent[Held]) -> ID:
        """The id of the entity through all its versions."""
        return ID(held.version.node.lineage_id)

    @_underscored
    @staticmethod
    def version(held: Parent[Held]) -> links.Version:
        """This version, with its commit, its history and who set each value."""
        return held.version
