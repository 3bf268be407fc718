"""A stored tree, and the private copy of it that a unit of work hands out."""

from collections.abc import MutableMapping
from functools import cached_property

from wakeline.entities.catalog import Catalog
from wakeline.entities.entity import Entity, Identity
from wakeline.entities.node import Node
from wakeline.entities.rebind import Binder


class Checkout(Binder):
    """One version of a root. Its objects are built only when one is asked for."""

    def __init__(self, node: Node, catalog: Catalog, live: MutableMapping[str, Entity] | None) -> None:
        super().__init__(catalog, live)
        self.node = node
        self.objects: dict[str, Entity] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The nodes of the tree, by lineage."""
        return {node.lineage_id: node for node in self.node.walk()}

    def holds(self, lineage_id: str) -> Node | None:
        """The node of an entity in this tree."""
        return self.node if lineage_id == self.node.lineage_id else self.nodes.get(lineage_id)

    def object(self, lineage_id: str) -> Entity:
        """The one object for an entity in this tree."""
        if not self.objects:
            self.entity(self.node)
        return self.objects[lineage_id]

    @property
    def root(self) -> Entity:
        """The object for the root."""
        return self.object(self.node.lineage_id)

    def loaded(self, entity: Entity, identity: Identity) -> None:
        super().loaded(entity, identity)
        self.objects[identity.lineage_id] = entity
