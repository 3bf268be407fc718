"""This module turns the edits in a unit of work into a changeset."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from wakeline.entities.classes.keys import refuse_empty_keys
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.codec.gc_pause import collector_paused
from wakeline.entities.tracking.encoder import TreeEncoder, cloned, with_one_parent
from wakeline.entities.tracking.refresh import LiveDecoder, refresh_objects
from wakeline.entities.values.entity import Entity, identity_of, root_of
from wakeline.entities.values.node import ABSENT, Fields, Forest, Node, fields_of, map_children
from wakeline.entities.values.sharing import by_lineage, lineage_of, nodes_of
from wakeline.errors import Invalid
from wakeline.limits import limits
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.rebase import root_hint
from wakeline.registry.edit.added_copies import settle_copies
from wakeline.registry.edit.sources import Sources
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root
from wakeline.registry.read.read_set import ReadSet


@dataclass(frozen=True, slots=True)
class Prepared:
    """A changeset, with the user's objects that it was made from, so that `renew` can update them after the commit."""

    changeset: Changeset
    tree_encoder: TreeEncoder
    unit: UnitOfWork

    def renew(self, stored: Forest) -> None:
        """Update the ids and values of the unit of work's objects to match the roots as they were committed."""
        proposed = self.changeset.proposed
        changes = self.changeset.changes
        tree_encoder = self.tree_encoder
        binder = LiveDecoder(self.unit.view.catalog, self.unit.live)
        if tree_encoder.skips:
            nodes = {id: tree_encoder.node(group[0]) for id, group in tree_encoder.objects().items()} | changes.new
        else:
            nodes = by_lineage(proposed)
        with collector_paused():
            # After a replayed edit, `stored` also has each new child, under the lineage id that it has in this run.
            ours = {id: node for id, node in stored.items() if id in proposed or id != node.lineage_id}
            roots = refresh_objects(ours, nodes, tree_encoder, binder)
        for root in roots.values():
            if snapshot := identity_of(root).snapshot:
                snapshot.forget(changes.old.keys() - changes.new.keys())


async def prepare(unit: UnitOfWork) -> Prepared:
    """End a unit of work, validate its edits, and return them as a changeset. Raise `Invalid` for a bad edit."""
    unit.ended = True
    if not (unit.heads or unit.history or unit.added or unit.tracked or unit.removed):
        return Prepared(Changeset({}, {}), TreeEncoder(unit.view.catalog), unit)
    await settle_copies(unit)
    outside = [*unit.tracked, *map(root_of, (*unit.removed.values(), *unit.taken_out.values()))]
    copies = [each.root for each in (*unit.heads.values(), *unit.history.values()) if each.objects]
    roots = _distinct([*copies, *outside, *unit.added])
    _take_out(unit, roots)
    absent = await _not_stored_here(unit)
    tree_encoder = TreeEncoder(unit.view.catalog, skips=not absent)
    base, drafts = _drafts(unit, roots, absent, tree_encoder)
    reads = unit.tracker.reads if unit.serializable and (base or drafts) else ReadSet()
    changeset = Changeset(base, {root.lineage_id: root for root in drafts}, reads)
    # An entity can have only one parent, so a lineage that may stand in two locations needs a closer look.
    if (
        (len(roots) > 1 and tree_encoder.has_duplicate_lineages())
        or len(changeset.proposed) < len(drafts)
        or not _is_plain(changeset)
    ):
        if tree_encoder.skipped:  # Telling originals from their copies and clones takes every object.
            tree_encoder.clear()
            tree_encoder = TreeEncoder(unit.view.catalog)
            base, drafts = _drafts(unit, roots, absent, tree_encoder)
        tree_encoder.skips = False
        drafts = await _clone_those_held_elsewhere(unit, with_one_parent(drafts, base), base)
        changeset = replace(changeset, base=base, proposed={root.lineage_id: root for root in drafts})
    refuse_empty_keys(changeset.base, changeset.proposed, unit.view.catalog)
    if unit.sources:
        changeset = replace(changeset, sources=unit.sources.marks(changeset.changes.new.values(), tree_encoder))
        unit.sources = Sources()  # The objects can be reused only if nothing else refers to them.
    return Prepared(changeset, tree_encoder, unit)


def _is_plain(changeset: Changeset) -> bool:
    """Return whether a changeset can skip the search for entities that have two parents.

    It can if no lineage stands twice, every entity is new or was already in these roots, and none is nested too deep.
    """
    arrivals = changeset.changes.arrivals
    if changeset.changes.repeats or not all(node.fresh for node in arrivals):
        return False
    if changeset.changes.depth > limits().max_nesting:
        return False
    # An object that a tool keeps is never told that it was stored, so it may come again as new.
    return not arrivals or {*map(lineage_of, arrivals)}.isdisjoint(map(lineage_of, nodes_of(changeset.base.values())))


@collector_paused()
def _drafts(
    unit: UnitOfWork, roots: list[Entity], absent: dict[str, bool], tree_encoder: TreeEncoder
) -> tuple[dict[str, Node], list[Node]]:
    """Encode the roots that were changed, removed or given from outside.

    Return the stored versions that they were read from, by lineage id, and the nodes that they are to become. `absent`
    is the result of `_not_stored_here`.
    """
    roots = _distinct([*roots, *_left_behind(roots, tree_encoder, unit)])
    given = {id(root) for root in (*unit.tracked, *unit.added)}
    base: dict[str, Node] = {}
    drafts: list[Node] = []
    for root in roots:
        stored = None if root.lineage_id in absent else stored_root(root)
        draft = None if root.lineage_id in unit.removed else tree_encoder.node(root)
        if draft and absent.get(root.lineage_id):
            draft = _without_history(draft)
        if draft is stored and id(root) not in given:
            continue
        if stored and root.lineage_id in base:
            raise Invalid(f"Two copies of one {stored.type} were edited together. Edit one, and commit it first")
        if stored:
            base[root.lineage_id] = stored
        if draft:
            drafts.append(draft)
    return base, drafts


def _distinct(entities: Iterable[Entity]) -> list[Entity]:
    return list({id(entity): entity for entity in entities}.values())


def _take_out(unit: UnitOfWork, roots: list[Entity]) -> None:
    """Take each child that was passed to `Entities.remove` out of the parent object that holds it."""
    if not unit.taken_out:
        return
    tree_encoder = TreeEncoder(unit.view.catalog, validate=False)
    for root in roots:
        tree_encoder.node(root)
    objects = {id(tree_encoder.node(entity)): entity for group in tree_encoder.objects().values() for entity in group}

    class ObjectDecoder(Decoder):
        """A decoder that returns the existing object for each entity, and builds no new one."""

        def entity(self, node: Node, root: Entity | None = None) -> Entity:
            return objects[id(node)]

    for parent in objects.values():
        node = tree_encoder.node(parent)
        # A stored child leaves only the parent that it was loaded in. If another parent holds it, it has moved there.
        loaded = set(node.origin.children if node.origin else ())
        removed = [child for child in node.children if child.lineage_id in unit.taken_out]
        leaving = {child for child in removed if child in loaded or not child.origin}
        if leaving:
            left = _without(node, leaving)
            decoder = ObjectDecoder(unit.view.catalog)
            put_fields(parent, {name: decoder.value(value) for name, value in left.items() if value != node.data[name]})


def _without(node: Node, children: set[Node]) -> Fields:
    """Return a node's fields without these children."""
    return fields_of(map_children(node.data, lambda child: ABSENT if child in children else child))


def _left_behind(roots: list[Entity], tree_encoder: TreeEncoder, unit: UnitOfWork) -> list[Entity]:
    """Return the roots outside the unit of work from which an entity was moved into one of `roots`.

    They join the commit, because a move needs both its removal and its arrival to be committed.
    """
    if not unit.tracked and not unit.added:
        return []
    for root in roots:
        if root.lineage_id not in unit.removed:
            tree_encoder.node(root)
    known = {root.lineage_id for root in roots}
    holds: dict[int, set[Node]] = {}
    left = []
    for entity in (entity for group in tree_encoder.objects().values() for entity in group):
        former = root_of(entity)
        if former is not entity and former.lineage_id not in known:
            if id(former) not in holds:
                holds[id(former)] = set(TreeEncoder(unit.view.catalog, validate=False).node(former).walk())
            if tree_encoder.node(entity) not in holds[id(former)]:
                left.append(former)
    return left


async def _not_stored_here(unit: UnitOfWork) -> dict[str, bool]:
    """Find the given roots that were stored once, but must be committed as new roots here.

    The result maps a lineage id to True if this view has no head for it, as when it comes from another store or
    tenant. It maps to False if the lineage is no longer a live root here and is being added again.
    """
    uncached = (root for root in unit.tracked if not unit.view.last_head(root.ecs_id))
    given = {root.lineage_id for root in (*uncached, *unit.added) if stored_root(root)}
    if not given:
        return {}
    heads = await unit.view.heads(given)
    added = {root.lineage_id for root in unit.added}
    absent = {}
    for id in given:
        if id not in heads:
            absent[id] = True
        elif id in added and heads[id].ecs_id is None:
            absent[id] = False
    return absent


def _without_history(node: Node) -> Node:
    """Return a copy of a tree that names no version or commit of the store or tenant that it came from."""
    copy = node.mapped(_without_history)
    return Node(node.type, node.lineage_id, copy.data, copy.children)


async def _clone_those_held_elsewhere(unit: UnitOfWork, drafts: list[Node], base: Forest) -> list[Node]:
    """Return the drafts with a clone in place of each entity that a root outside the commit still holds."""
    known = by_lineage(base)
    nodes = (node for root in drafts for node in root.walk())
    arrivals = {node.lineage_id: node for node in nodes if node.lineage_id not in known and not node.fresh}
    if not arrivals:
        return drafts
    located = await unit.view.locate({id: root_hint(node) for id, node in arrivals.items()})
    # A root that is given again under its own lineage is an edit that lacks its base, not a second location.
    holders = {head.root_id for head in located.values()} - base.keys() - {root.lineage_id for root in drafts}
    held = by_lineage(await unit.view.roots(holders)).keys() & arrivals.keys()

    if not held:
        return drafts

    def with_clones(node: Node) -> Node:
        if node.lineage_id in held:
            return cloned(node)
        return node.mapped(with_clones)

    return [with_clones(root) for root in drafts]
