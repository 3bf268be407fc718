"""A stored tree, and the private copy of it that a unit of work hands out."""

from collections.abc import MutableMapping
from functools import cached_property
from operator import attrgetter
from typing import Any
from weakref import ref

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.collector import collector_paused
from wakeline.entities.tracking.refresh import Binder
from wakeline.entities.tracking.snapshot import Snapshot
from wakeline.entities.values.entity import Entity, Identity, identities_of, identity_of
from wakeline.entities.values.node import Node, Value, gaps, only_nodes
from wakeline.entities.values.sharing import by_lineage, lineage_of, unshared
from wakeline.registry.format.spares import SpareCopies


class Checkout(Binder):
    """One version of a root. Its objects are built only when one is asked for.

    `spares` says where to take objects over from and to leave them, and for which tenant.
    """

    def __init__(
        self,
        node: Node,
        catalog: Catalog,
        live: MutableMapping[str, Entity] | None,
        spares: tuple[SpareCopies, str] | None = None,
    ) -> None:
        super().__init__(catalog, live)
        self.node, self._spares = node, spares
        self.objects: dict[str, Entity] = {}
        self._built: list[tuple[Entity, Node]] = []
        self._reusable = False

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The nodes of the tree, by lineage."""
        return by_lineage({"": self.node})

    def holds(self, lineage_id: str) -> Node | None:
        """The node of an entity in this tree."""
        return self.node if lineage_id == self.node.lineage_id else self.nodes.get(lineage_id)

    def object(self, lineage_id: str) -> Entity:
        """The one object for an entity in this tree."""
        if not self.objects:
            with collector_paused():
                if not self._take_over():
                    self._build(Snapshot() if self.node.children else None)
        return self.objects[lineage_id]

    @property
    def root(self) -> Entity:
        """The object for the root."""
        return self.object(self.node.lineage_id)

    def release(self) -> None:
        """Leave the objects for a later unit of work, and let go of them."""
        if self._spares and self._reusable and identity_of(self.root).node is self.node:
            copies, tenant = self._spares
            copies.put(tenant, self.node, self.objects)
        self.objects, self._spares = {}, None

    def _build(self, snapshot: Snapshot | None) -> None:
        """Make the objects that a snapshot does not have."""
        self.objects, self.ran_user_code = dict(snapshot.objects) if snapshot else {}, False
        try:
            root = self.entity(self.node)
        except BaseException:
            self.objects = {}
            raise
        finally:
            built, self._built = self._built, []
        identity_of(root).snapshot = snapshot
        # `model_post_init` may have changed any value, and may keep state that a snapshot does not see.
        if snapshot and not self.ran_user_code:
            snapshot.watch(built[:0:-1])
        self._reusable = snapshot is not None and len(snapshot.objects) == len(self.objects) - 1

    def _take_over(self) -> bool:
        """Build only what differs from a spare copy. False if there is none, or if anything else can reach it."""
        if self._spares is None:
            return False
        copies, tenant = self._spares
        if not (spare := copies.take(tenant, self.node.lineage_id)):
            return False
        former = identity_of(spare[self.node.lineage_id])
        if former.snapshot is None or former.node is None or former.live is not self.live:
            return False  # A tool kept it, and has given it to a registry since.
        snapshot, former.snapshot = former.snapshot, None
        snapshot.forget(unshared([former.node], [self.node]).old)
        dropped = [ref(spare[id]) for id in spare.keys() - snapshot.objects.keys()]
        unchanged = list(snapshot.objects)
        self._build(snapshot)
        root, identities = self.root, identities_of(spare.values())
        for identity in identities:
            identity.root = root
        former.root = None
        spare.clear()
        self.objects = {}
        # In this order: once nothing else holds the objects, nothing can change them after the check.
        private = self._reusable and all(link() is None for link in dropped) and snapshot.is_private(self.node)
        if not private:
            alive = (entity for link in dropped if (entity := link()) is not None)
            self._give_back(former.node, [*alive, *map(snapshot.objects.get, unchanged)])
        if not (private and snapshot.check()):
            return False
        for identity in filter(attrgetter("live_id"), identities):
            identity.live_id = None
        self.objects = {**snapshot.objects, self.node.lineage_id: root}
        return True

    def _give_back(self, node: Node, entities: list[Entity | None]) -> None:
        """Put what is left of a spare copy under a root of its own version again, for whoever still holds any of it."""
        former = Checkout(node, self.catalog, self.live)
        former.objects = {entity.lineage_id: entity for entity in entities if entity is not None}
        root = former.entity(node)
        for entity in former.objects.values():
            identity_of(entity).root = None if entity is root else root

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        found = self.objects.get(node.lineage_id)
        return super().entity(node, root) if found is None else found

    def items(self, values: list[Value], root: Entity | None) -> list[Any]:
        if len(values) < 16 or not only_nodes(values):
            return super().items(values, root)
        found = list(map(self.objects.get, map(lineage_of, values)))
        for at in gaps(found):
            found[at] = super().entity(values[at], root)
        return found

    def loaded(self, entity: Entity, identity: Identity) -> None:
        assert identity.node is not None
        identity.live = self.live
        self.objects[identity.lineage_id] = entity
        self._built.append((entity, identity.node))
