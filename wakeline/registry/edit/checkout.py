"""A checkout pairs a stored tree with the private copy of it that a unit of work hands out."""

from collections.abc import MutableMapping
from functools import cached_property
from operator import attrgetter
from typing import Any
from weakref import ref

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.gc_pause import collector_paused
from wakeline.entities.tracking.refresh import LiveDecoder
from wakeline.entities.tracking.snapshot import Snapshot
from wakeline.entities.values.entity import Entity, Identity, identities_of, identity_of
from wakeline.entities.values.node import Node, Value, none_positions, only_nodes
from wakeline.entities.values.sharing import by_lineage, lineage_of, unshared
from wakeline.registry.format.spares import SpareCopies


class Checkout(LiveDecoder):
    """One version of a root, with the Python objects for its entities, which are built on first use.

    `spares` is the cache from which to reuse objects and in which to leave them, with the tenant that they belong to.
    """

    def __init__(
        self,
        node: Node,
        catalog: Catalog,
        live: MutableMapping[str, Entity] | None,
        spares: tuple[SpareCopies, str] | None = None,
    ) -> None:
        super().__init__(catalog, live)
        self.node = node
        self._spares = spares
        self.objects: dict[str, Entity] = {}
        self._built: list[tuple[Entity, Node]] = []
        self._reusable = False

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Every node of the tree, by lineage id."""
        return by_lineage({"": self.node})

    def holds(self, lineage_id: str) -> Node | None:
        """Return the node of a lineage if this tree holds it, and otherwise None."""
        if lineage_id == self.node.lineage_id:
            return self.node
        return self.nodes.get(lineage_id)

    def object(self, lineage_id: str) -> Entity:
        """Return the object for an entity in this tree, which is the same object on every call."""
        if not self.objects:
            with collector_paused():
                if not self._take_over():
                    self._build(Snapshot() if self.node.children else None)
        return self.objects[lineage_id]

    @property
    def root(self) -> Entity:
        """The object for the tree's root entity."""
        return self.object(self.node.lineage_id)

    def release(self) -> None:
        """Drop the objects, and leave them as a spare copy for a later unit of work if they can be reused."""
        if self._spares and self._reusable and identity_of(self.root).node is self.node:
            copies, tenant = self._spares
            copies.put(tenant, self.node, self.objects)
        self.objects = {}
        self._spares = None

    def _build(self, snapshot: Snapshot | None) -> None:
        """Build the objects that the snapshot does not have yet, and let the snapshot watch them."""
        self.objects = dict(snapshot.objects) if snapshot else {}
        self.ran_user_code = False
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
            snapshot.watch(built[:0:-1])  # Children come before their parents, and the root is left out.
        self._reusable = snapshot is not None and len(snapshot.objects) == len(self.objects) - 1

    def _take_over(self) -> bool:
        """Reuse the root's spare copy, building only the objects that differ, and return whether that worked.

        It fails if there is no spare copy, or if other code has changed the copy or can still reach it. The test for
        that counts references, so no local variable here may hold an object below the root.
        """
        if self._spares is None:
            return False
        copies, tenant = self._spares
        if not (spare := copies.take(tenant, self.node.lineage_id)):
            return False
        former = identity_of(spare[self.node.lineage_id])
        if former.snapshot is None or former.node is None or former.live is not self.live:
            return False  # A tool kept the copy, and has given it to a registry since.
        snapshot, former.snapshot = former.snapshot, None
        snapshot.forget(unshared([former.node], [self.node]).old)
        dropped = [ref(spare[id]) for id in spare.keys() - snapshot.objects.keys()]
        unchanged = list(snapshot.objects)
        self._build(snapshot)
        root = self.root
        identities = identities_of(spare.values())
        for identity in identities:
            identity.root = root
        former.root = None
        spare.clear()
        self.objects = {}
        # Privacy is tested before `check`: once nothing else holds the objects, nothing can change them afterwards.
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
        """Undo a failed reuse by putting the spare copy's surviving objects under a new root of their own version.

        Other code still holds some of these objects, and must not reach this checkout's root through them.
        """
        former = Checkout(node, self.catalog, self.live)
        former.objects = {entity.lineage_id: entity for entity in entities if entity is not None}
        root = former.entity(node)
        for entity in former.objects.values():
            identity_of(entity).root = None if entity is root else root

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        """Return the existing object for a node, or else decode the node."""
        found = self.objects.get(node.lineage_id)
        if found is None:
            return super().entity(node, root)
        return found

    def items(self, values: list[Value], root: Entity | None) -> list[Any]:
        """Decode the items of a list. In a long list of entities, the existing objects are looked up in bulk."""
        if len(values) < 16 or not only_nodes(values):
            return super().items(values, root)
        found = list(map(self.objects.get, map(lineage_of, values)))
        for at in none_positions(found):
            found[at] = super().entity(values[at], root)
        return found

    def loaded(self, entity: Entity, identity: Identity) -> None:
        """Record an object that the decoder has just built."""
        assert identity.node is not None
        identity.live = self.live
        self.objects[identity.lineage_id] = entity
        self._built.append((entity, identity.node))
