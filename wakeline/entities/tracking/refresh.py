"""Updating a caller's entity objects in place, so that they match the versions that a commit has stored."""

from collections.abc import Mapping, MutableMapping
from itertools import compress

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.conversion.notes import NO_NOTES, set_notes
from wakeline.entities.conversion.outputs import note_outputs
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.tracking.refill import refilled, shared_parts
from wakeline.entities.tracking.snapshot import Snapshot, snapshot_of
from wakeline.entities.values.entity import Entity, Identity, identity_of, with_identity
from wakeline.entities.values.node import ABSENT, Forest, Node, children_of
from wakeline.entities.values.sharing import lineage_of, unmatched


class LiveDecoder(Decoder):
    """A decoder that links each new entity to a registry's table of live objects, so `live_id` can find it."""

    def __init__(self, catalog: Catalog, live: MutableMapping[str, Entity] | None) -> None:
        super().__init__(catalog)
        self.live = live

    def loaded(self, entity: Entity, identity: Identity) -> None:
        identity.live = self.live


def refresh_objects(
    stored: Forest, proposed: Mapping[str, Node], tree_encoder: TreeEncoder, binder: LiveDecoder
) -> dict[str, Entity]:
    """Update the objects that `tree_encoder` encoded to match the stored roots, and return the root objects.

    Each object gets its new version's id, and the fields that validation, cloning or a merge changed. `proposed` holds
    every node that was sent to be committed, by lineage id.
    """
    objects = _objects_by_lineage(proposed, tree_encoder)
    for lineage_id in stored.keys() & objects.keys():  # A root may have been stored under another lineage.
        objects.setdefault(stored[lineage_id].lineage_id, objects[lineage_id])
    refresher = _Refresher(binder, tree_encoder, objects)
    return {lineage_id: refresher.entity(root) for lineage_id, root in stored.items()}


def _objects_by_lineage(proposed: Mapping[str, Node], tree_encoder: TreeEncoder) -> dict[str, Entity]:
    """Choose which of the caller's objects will stand for each proposed node, and return the choices by lineage id."""
    chosen: dict[str, Entity] = {}
    # Among several objects of one lineage, prefer an object with the node's data, and then an original to a copy.
    unused = {
        lineage_id: sorted(group, key=lambda entity: identity_of(entity).copied)
        for lineage_id, group in tree_encoder.objects().items()
    }
    for lineage_id, node in proposed.items():
        if candidates := unused.get(lineage_id):
            best = min(candidates, key=lambda entity: tree_encoder.node(entity).data != node.data)
            chosen[lineage_id] = best
            unused[lineage_id] = [entity for entity in candidates if entity is not best]
    # A copy that was stored as a clone becomes that clone. An original keeps its lineage, as its old tree still has it.
    for lineage_id, node in proposed.items():
        if node.source is None or lineage_id in chosen:
            continue
        candidates = unused.get(node.source.lineage_id, [])
        for candidate in candidates:
            if identity_of(candidate).copied:
                chosen[lineage_id] = candidate
                unused[candidate.lineage_id] = [entity for entity in candidates if entity is not candidate]
                break
    return chosen


class _Refresher(Decoder):
    """A decoder that updates the caller's existing object for a node, and builds a new object only if there is none."""

    def __init__(self, binder: LiveDecoder, tree_encoder: TreeEncoder, objects: Mapping[str, Entity]) -> None:
        super().__init__(binder.catalog)
        self._binder = binder
        self._tree_encoder = tree_encoder
        self._objects = objects
        self._done: dict[str, Entity] = {}
        self._shared: set[int] = set()
        if tree_encoder.has_converted:
            self._shared = shared_parts((tree_encoder.skipped | dict(objects)).values())

    def loaded(self, entity: Entity, identity: Identity) -> None:
        self._binder.loaded(entity, identity)

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        lineage_id = node.lineage_id
        if lineage_id not in self._done:
            existing = self._objects.get(lineage_id, self._tree_encoder.skipped.get(lineage_id))
            if existing is None:
                self._done[lineage_id] = super().entity(node, root)
            else:
                self._refresh(existing, node, root)
                self._done[lineage_id] = existing
        return self._done[lineage_id]

    def _refresh(self, entity: Entity, node: Node, root: Entity | None) -> None:
        """Make an object and the objects below it match a stored version, touching only the fields that differ."""
        encoder = self._tree_encoder
        old = identity_of(entity)
        if old.node is node and old.root is root and id(entity) not in encoder.unvalidated_fields:
            return
        was_skipped = id(entity) not in encoder.child_objects
        encoded = old.node if was_skipped and old.node else encoder.node(entity)
        object_fields = encoder.unvalidated_fields.get(id(entity)) or encoded.data
        self._replace_identity(entity, node, root)

        tree_root = entity if root is None else root
        children = [(child, encoder.node(child)) for child in encoder.child_objects.get(id(entity), ())]
        outdated = {
            child_node.lineage_id
            for child, child_node in children
            if identity_of(child).root is not tree_root
            or identity_of(child).node is not child_node
            or id(child) in encoder.unvalidated_fields
        }
        # If the entity has moved to another root, every object below it has to learn of that root.
        to_refresh = _changed_children(node, encoded, outdated) if old.root is root else node.children
        for child_node in to_refresh:
            self.entity(child_node, tree_root)

        # A field that holds an object which was not chosen for its lineage must be given the chosen object.
        replaced = {
            child_node for child, child_node in children if self._objects.get(child_node.lineage_id) is not child
        }
        changed = {}
        for name, value in node.data.items():
            if value != object_fields.get(name, ABSENT) or (replaced and not replaced.isdisjoint(children_of(value))):
                changed[name] = self.value(value, tree_root)
        held = dict(entity.__dict__) if changed else {}
        put_fields(entity, changed)
        for name in changed.keys() & held.keys():
            is_converted = encoded.data.get(name) != object_fields.get(name)
            if is_converted and not old.shallow:  # A shallow copy's values are not its own.
                entity.__dict__[name] = refilled(held[name], entity.__dict__[name], self._shared)
                note_outputs(entity.__dict__[name], rules_of(type(entity)).top.part(name))

    def _replace_identity(self, entity: Entity, node: Node, root: Entity | None) -> None:
        """Give an object the identity of a stored version. The object keeps its live id, and a root its snapshot."""
        old = identity_of(entity)
        if old.root is not None and (snapshot := snapshot_of(old.root)):
            snapshot.forget([old.lineage_id])
        live = self._binder.live
        identity = Identity(node.lineage_id, node.ecs_id, node, root, live, old.live_id)
        if root is None and node.children:
            identity.snapshot = old.snapshot or Snapshot()
        with_identity(entity, identity)
        set_notes(entity, NO_NOTES)
        if identity.live_id and live is not None:
            live[identity.live_id] = entity


def _changed_children(stored: Node, encoded: Node, outdated: set[str]) -> list[Node]:
    """Return the children of a stored version that differ from the encoded node's, or whose lineage is `outdated`."""
    _, positions = unmatched(encoded.children, stored.children)
    found = [stored.children[at] for at in positions]
    if others := outdated.difference(map(lineage_of, found)):
        found += compress(stored.children, map(others.__contains__, map(lineage_of, stored.children)))
    return found
