"""Bringing a caller's objects up to date with what a commit stored."""

from collections.abc import Mapping, MutableMapping
from itertools import compress

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.tracking.snapshot import Snapshot
from wakeline.entities.values.entity import Entity, Identity, identity_of, with_identity
from wakeline.entities.values.node import ABSENT, Forest, Node, children_of
from wakeline.entities.values.sharing import lineage_of, unmatched


class Binder(Decoder):
    """A decoder whose objects can be found by their live ids."""

    def __init__(self, catalog: Catalog, live: MutableMapping[str, Entity] | None) -> None:
        super().__init__(catalog)
        self.live = live

    def loaded(self, entity: Entity, identity: Identity) -> None:
        identity.live = self.live


def rebind(
    stored: Forest, proposed: Mapping[str, Node], tree_encoder: TreeEncoder, binder: Binder
) -> dict[str, Entity]:
    """Renew the ids of drafted objects, and set those fields that validation, cloning or a merge changed.

    `proposed` holds by lineage every node that was sent to be committed. Returns the roots' objects.
    """
    rebinder = _Rebinder(binder, tree_encoder, proposed)
    for lineage_id in stored.keys() & rebinder.objects.keys():  # A root may have been stored under another lineage.
        rebinder.objects.setdefault(stored[lineage_id].lineage_id, rebinder.objects[lineage_id])
    return {lineage_id: rebinder.entity(root) for lineage_id, root in stored.items()}


class _Rebinder(Decoder):
    def __init__(self, binder: Binder, tree_encoder: TreeEncoder, proposed: Mapping[str, Node]) -> None:
        super().__init__(binder.catalog)
        self.binder, self.tree_encoder = binder, tree_encoder
        self.objects: dict[str, Entity] = {}
        self.bound: dict[str, Entity] = {}
        # Of several objects with one lineage, it goes to one that has its data, and to the original before a copy.
        drafted = {
            lineage_id: sorted(group, key=lambda entity: identity_of(entity).copied)
            for lineage_id, group in tree_encoder.objects().items()
        }
        for lineage_id, node in proposed.items():
            if candidates := drafted.get(lineage_id):
                chosen = min(candidates, key=lambda entity: tree_encoder.node(entity).data != node.data)
                self.objects[lineage_id], drafted[lineage_id] = chosen, [c for c in candidates if c is not chosen]
        # A copy that was stored as a clone becomes that clone. An original stays what it is where it came from.
        for lineage_id, node in proposed.items():
            spare = drafted.get(node.source.lineage_id) if node.source and lineage_id not in self.objects else None
            if spare and (copy := next((each for each in spare if identity_of(each).copied), None)) is not None:
                self.objects[lineage_id] = copy
                drafted[copy.lineage_id] = [each for each in spare if each is not copy]

    def loaded(self, entity: Entity, identity: Identity) -> None:
        self.binder.loaded(entity, identity)

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        if node.lineage_id not in self.bound:
            held = self.objects.get(node.lineage_id, self.tree_encoder.skipped.get(node.lineage_id))
            self.bound[node.lineage_id] = super().entity(node, root) if held is None else self.renew(held, node, root)
        return self.bound[node.lineage_id]

    def renew(self, entity: Entity, node: Node, root: Entity | None) -> Entity:
        was = identity_of(entity)
        if was.node is node and was.root is root and id(entity) not in self.tree_encoder.seen_as:
            return entity
        skipped = id(entity) not in self.tree_encoder.held
        draft = was.node if skipped and was.node else self.tree_encoder.node(entity)
        seen = self.tree_encoder.seen_as.get(id(entity)) or draft.data
        if was.root is not None and (snapshot := identity_of(was.root).snapshot):
            snapshot.forget([was.lineage_id])
        identity = Identity(node.lineage_id, node.ecs_id, node, root, self.binder.live, was.live_id)
        if root is None and node.children:
            identity.snapshot = was.snapshot or Snapshot()
        with_identity(entity, identity)
        if identity.live_id and self.binder.live is not None:
            self.binder.live[identity.live_id] = entity
        inner = entity if root is None else root
        drafts = [(child, self.tree_encoder.node(child)) for child in self.tree_encoder.held.get(id(entity), ())]
        unbound = {
            each.lineage_id
            for child, each in drafts
            if identity_of(child).root is not inner
            or identity_of(child).node is not each
            or id(child) in self.tree_encoder.seen_as
        }
        for child in _unsettled(node, draft, unbound) if was.root is root else node.children:
            self.entity(child, inner)
        swapped = {draft for child, draft in drafts if self.objects.get(draft.lineage_id) is not child}
        changed = {
            name: self.value(value, inner)
            for name, value in node.data.items()
            if value != seen.get(name, ABSENT) or (swapped and not swapped.isdisjoint(children_of(value)))
        }
        put_fields(entity, changed)
        return entity


def _unsettled(node: Node, draft: Node, unbound: set[str]) -> list[Node]:
    """Those of a version's children that are not as they were drafted, or that have one of these lineages."""
    found = [node.children[at] for at in unmatched(draft.children, node.children)[1]]
    if others := unbound.difference(map(lineage_of, found)):
        found += compress(node.children, map(others.__contains__, map(lineage_of, node.children)))
    return found
