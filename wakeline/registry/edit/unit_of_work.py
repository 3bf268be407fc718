"""A unit of work gathers reads and edits for one commit. `Entities` is its public face."""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from itertools import islice
from typing import cast

from wakeline.entities.conversion.small_values import SmallValues
from wakeline.entities.references import UUID as UUID_SYNTAX
from wakeline.entities.tracking.new_lineages import LineageChoice
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node
from wakeline.records.versions import Head
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.sources import Sources
from wakeline.registry.read.read_tracker import Lookup, ReadTracker
from wakeline.registry.read.view import View


def stored_root(entity: Entity) -> Node | None:
    """Return the stored version behind an object if that version is a root, and otherwise None."""
    node = identity_of(entity).node
    if node and node.stamp and node.stamp.root_id == node.lineage_id:
        return node
    return None


class UnitOfWork:
    """The record of the entities that were read, added and removed for one commit. `prepare` makes it a changeset.

    With `reusing`, it takes over the spare copies that earlier units of work released, where it can. If it is
    `serializable`, it reads the data of one moment, and commits only while that is unchanged. Otherwise it reads the
    latest data each time, and its edits are merged with those of others.
    """

    def __init__(
        self,
        view: View,
        live: MutableMapping[str, Entity] | None = None,
        *,
        reusing: bool = False,
        serializable: bool = False,
    ) -> None:
        self.view, self.live = view, live
        self.serializable = serializable
        self.tracker = ReadTracker(view)
        self._spares = (view.loader.spares, view.tenant) if reusing else None
        self.heads: dict[str, Checkout] = {}
        """The checkout of each root that was read at its head, by lineage id."""
        self._holders: dict[str, Checkout] = {}
        """The checkout that holds each entity, by lineage id. It covers the first `_indexed` entries of `heads`."""
        self._indexed = 0
        self.history: dict[str, Checkout] = {}
        """The checkouts of earlier root versions, by version id."""
        self.keys_read: set[frozenset[tuple[str, str]]] = set()
        """The look-ups by key, as pairs of a type and a key, whose stored holders are all checked out."""
        self._hidden: dict[str, set[str]] = {}
        """The lineages that the caller may not see in each root version, by its id."""
        self.added: list[Entity] = []
        self.added_by_lineage: dict[str, Entity] = {}
        """The roots that user code has added, by the lineage id that they had then."""
        self.added_copies: list[LineageChoice] = []
        """The added roots that are copies of stored roots, until it is settled whether they are new entities."""
        self.tracked: list[Entity] = []
        """Root objects that this unit of work did not load, but whose edits it commits."""
        self.removed: dict[str, Entity] = {}
        self.taken_out: dict[str, Entity] = {}
        """Removed children, which leave their parents even if they are then added as roots."""
        self.sources = Sources()
        self.small_values = SmallValues()
        self.ended = False

    async def read(self, fetch: Callable[[View], Awaitable[list[Head]]], lookup: Lookup | None = None) -> list[Head]:
        """Return the heads of the roots that `fetch` finds. Every read of the current data goes through here."""
        if self.serializable:
            return await self.tracker.read(fetch, lookup)
        return await fetch(self.view)

    def checkout(self, root: Node) -> Checkout:
        """Return the checkout of a root, and count the root as read. The version that was read first is always kept."""
        if root.lineage_id not in self.heads:
            self.heads[root.lineage_id] = self.copy_of(root)
        return self.heads[root.lineage_id]

    def copy_of(self, root: Node) -> Checkout:
        """Return a new checkout of a root, without counting the root as read."""
        return Checkout(root, self.view.catalog, self.live, self._spares)

    def release(self) -> None:
        """Leave the objects for later units of work to reuse. Call this only once the code using them has finished."""
        for checkout in self.heads.values():
            checkout.release()
        self._spares = None

    def root_objects(self) -> list[Entity]:
        """Return the root objects that were built at their heads, tracked or added. Earlier versions are left out."""
        return [*(each.root for each in self.heads.values() if each.objects), *self.tracked, *self.added]

    def hidden_lineages(self) -> set[str]:
        """Return the lineage ids of the entities that the caller may not see in the trees that were read."""
        return set().union(*map(self._hidden_in, (*self.heads.values(), *self.history.values())))

    def _hidden_in(self, checkout: Checkout) -> set[str]:
        root = checkout.node
        if root.ecs_id not in self._hidden:
            self._hidden[root.ecs_id] = self.view.visibility.hidden_lineages([root])
        return self._hidden[root.ecs_id]

    async def at_head(self, lineage_id: str) -> Checkout | None:
        """Return the checkout of the root that now holds a lineage, loading it if needed, or None if no root does."""
        if lineage_id in self.heads:
            return self.heads[lineage_id]
        for checkout in islice(reversed(self.heads.values()), len(self.heads) - self._indexed):
            self._holders |= dict.fromkeys(checkout.nodes, checkout)
        self._indexed = len(self.heads)
        if lineage_id in self._holders:
            return self._holders[lineage_id]
        heads = await self.read(partial(_head_of_root, lineage_id))
        if not heads:
            self.tracker.reads.roots.setdefault(lineage_id, None)
            return None
        root_id = heads[0].lineage_id
        if root_id in self.heads:  # Another task of this unit of work may have read the root meanwhile.
            return self.heads[root_id] if self.heads[root_id].holds(lineage_id) else None
        root = (await self.view.trees(heads)).get(root_id)
        if root is None:
            return None
        copy = self.copy_of(root)
        if not copy.holds(lineage_id):
            return None
        return self.heads.setdefault(root.lineage_id, copy)

    async def by_id(self, id: str) -> tuple[Checkout, Node] | None:
        """Return the checkout and node for a lineage id or a version id, or None. A lineage id gives the head.

        Another user's child counts as missing, although the checkout of its root holds it.
        """
        if not UUID_SYNTAX.fullmatch(id):
            return None
        id = id.lower()
        if checkout := await self.at_head(id):
            if id != checkout.node.lineage_id and id in self._hidden_in(checkout):
                return None
            return checkout, cast(Node, checkout.holds(id))
        found = await self.view.version(id)
        if found is None:
            return None
        node, commit = found
        checkout = await self.at_head(node.lineage_id)
        if checkout and node.is_version(checkout.holds(node.lineage_id)):
            return checkout, node
        # The commit that wrote an earlier version also names the version of the root that held it.
        (root_version,) = (root.after for root in commit.roots if node.stamp and root.lineage_id == node.stamp.root_id)
        (root,) = (await self.view.loader.load(self.view.tenant, [root_version or ""])).values()
        return self.history.setdefault(root.ecs_id, Checkout(root, self.view.catalog, self.live)), node


async def _head_of_root(lineage_id: str, view: View) -> list[Head]:
    """Return the head of the root that holds or last held a lineage, in a list that is empty for an unknown lineage."""
    head = (await view.locate({lineage_id: None})).get(lineage_id)
    if head is None:
        return []
    if head.root_id == lineage_id and head.revision:
        return [head]
    return list((await view.heads([head.root_id])).values())
