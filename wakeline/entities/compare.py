"""The public `diff()` and `merge()`, which work on entity objects and need no store."""

from contextlib import suppress
from typing import Generic, NamedTuple, cast

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.validation import require_entity
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.conversion.notes import mark_settled
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.tracking.encoder import TreeEncoder, with_one_parent
from wakeline.entities.values.entity import E, Entity, Identity
from wakeline.entities.values.node import Forest, Node
from wakeline.errors import Invalid


class MergeResult(NamedTuple, Generic[E]):
    """The result of `merge()`. `entity` is a new object with both sides' changes, or None if conflicts prevent it."""

    entity: E | None
    conflicts: list[Conflict]


class _DraftDecoder(Decoder):
    """A decoder whose objects remember the stored versions that they were edited from, so they can be registered."""

    def loaded(self, entity: Entity, identity: Identity) -> None:
        if draft := identity.node:
            identity.node, identity.source = draft.origin, draft.source
            identity.ecs_id = (identity.node or draft).ecs_id

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        entity = super().entity(node, root)
        if not node.stamp:
            mark_settled(entity)  # Merged values are not new input.
        return entity


def _forest(entity: Entity, catalog: Catalog, before: Forest, *, convert: bool = False) -> Forest:
    """Encode an entity as a forest of one root. A child that stands twice keeps its lineage where `before` has it."""
    require_entity(entity)
    node = TreeEncoder(catalog, validate=False).node(entity)
    if convert:
        with suppress(Invalid):  # The other side's edits may make the entity valid.
            node = TreeEncoder(catalog).node(entity)
    (root,) = with_one_parent([node], before)
    return {root.lineage_id: root}


def diff(before: Entity, after: Entity) -> list[Change]:
    """Return the changes between two entities and their children.

    Entities are matched by lineage, so compare an entity with an edited copy of itself.
    """
    catalog = Catalog(open=True)
    old = _forest(before, catalog, {})
    return diff_trees(old.values(), _forest(after, catalog, old).values(), Visibility.of_code(catalog))


def merge(base: E, ours: E, theirs: E, on_conflict: ConflictPolicy = ConflictPolicy.FAIL) -> MergeResult[E]:
    """Combine two edited copies of `base`. In a conflict, `current` is our value and `incoming` is theirs."""
    catalog = Catalog(open=True)
    start = _forest(base, catalog, {}, convert=True)
    current = _forest(ours, catalog, start, convert=True)
    incoming = _forest(theirs, catalog, start, convert=True)
    if not base.lineage_id == ours.lineage_id == theirs.lineage_id:
        raise Invalid("merge takes three versions of one entity: make the edits on base.model_copy(deep=True)")
    roots, conflicts = merge_trees(start, current, incoming, Visibility.of_code(catalog), ConflictPolicy(on_conflict))
    if not roots:
        return MergeResult(None, conflicts)
    merged = _DraftDecoder(catalog).entity(roots[base.lineage_id])
    return MergeResult(cast(E, merged), conflicts)
