"""The edits of a unit of work as a changeset."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.codec.collector import collector_paused
from wakeline.entities.tracking.encoder import TreeEncoder, cloned, with_one_parent
from wakeline.entities.tracking.refresh import Binder, rebind
from wakeline.entities.values.entity import Entity, identity_of, root_of
from wakeline.entities.values.node import ABSENT, Fields, Forest, Node, fields_of, map_children
from wakeline.entities.values.sharing import by_lineage, lineage_of, nodes_of
from wakeline.errors import Invalid
from wakeline.limits import limits
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.rebase import root_hint
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root


@dataclass(frozen=True, slots=True)
class Prepared:
    """A changeset, with the objects that it was made from."""

    changeset: Changeset
    tree_encoder: TreeEncoder
    unit: UnitOfWork

    def renew(self, stored: Forest) -> None:
        """Bring those objects up to date with the roots as they were committed."""
        proposed, binder = self.changeset.proposed, Binder(self.unit.view.catalog, self.unit.live)
        changes, tree_encoder = self.changeset.changes, self.tree_encoder
        if tree_encoder.skips:
            nodes = {id: tree_encoder.node(group[0]) for id, group in tree_encoder.objects().items()} | changes.new
        else:
            nodes = by_lineage(proposed)
        with collector_paused():
            roots = rebind({id: root for id, root in stored.items() if id in proposed}, nodes, tree_encoder, binder)
        for root in roots.values():
            if snapshot := identity_of(root).snapshot:
                snapshot.forget(changes.old.keys() - changes.new.keys())


async def prepare(unit: UnitOfWork, *, guard_reads: bool = False) -> Prepared:
    """Validate what a unit has changed. With `guard_reads`, the roots that it read must stay as they are."""
    unit.ended = True
    if not (unit.heads or unit.history or unit.added or unit.tracked or unit.removed):
        return Prepared(Changeset({}, {}), TreeEncoder(unit.view.catalog), unit)
    outside = [*unit.tracked, *map(root_of, (*unit.removed.values(), *unit.taken_out.values()))]
    copies = [each.root for each in (*unit.heads.values(), *unit.history.values()) if each.objects]
    roots = _distinct([*copies, *outside, *unit.added])
    _take_out(unit, roots)
    absent = await _not_stored_here(unit)
    tree_encoder = TreeEncoder(unit.view.catalog, skips=not absent)
    base, drafts = _drafts(unit, roots, absent, tree_encoder)
    reads = {id: each.node.ecs_id for id, each in unit.heads.items()} if guard_reads and (base or drafts) else {}
    changeset = Changeset(base, {root.lineage_id: root for root in drafts}, reads, unit.sources)
    if (
        (len(roots) > 1 and tree_encoder.met_twins())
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
    return Prepared(changeset, tree_encoder, unit)


def _is_plain(changeset: Changeset) -> bool:
    """Whether each lineage stands once, is either new or was in these roots, and has not moved too deep."""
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
    """The roots that have changed or were given, as they were read and as they are."""
    roots = _distinct([*roots, *_left_behind(roots, tree_encoder, unit)])
    given = {id(root) for root in (*unit.tracked, *unit.added)}
    base: dict[str, Node] = {}
    drafts: list[Node] = []
    for root in roots:
        stored = None if root.lineage_id in absent else stored_root(root)
        draft = None if root.lineage_id in unit.removed else tree_encoder.node(root)
        draft = _without_history(draft) if draft and absent.get(root.lineage_id) else draft
        if draft is stored and id(root) not in given:
            continue
        if stored and root.lineage_id in base:
            raise Invalid(f"Two copies of one {stored.type} were edited together. Edit one, and commit it first")
        base |= {root.lineage_id: stored} if stored else {}
        drafts += [draft] if draft else []
    return base, drafts


def _distinct(entities: Iterable[Entity]) -> list[Entity]:
    return list({id(entity): entity for entity in entities}.values())


def _take_out(unit: UnitOfWork, roots: list[Entity]) -> None:
    """Take the removed children out of the objects that hold them."""
    if not unit.taken_out:
        return
    tree_encoder = TreeEncoder(unit.view.catalog, validate=False)
    for root in roots:
        tree_encoder.node(root)
    objects = {id(tree_encoder.node(entity)): entity for group in tree_encoder.objects().values() for entity in group}

    class Held(Decoder):
        def entity(self, node: Node, root: Entity | None = None) -> Entity:
            return objects[id(node)]

    for parent in objects.values():
        node = tree_encoder.node(parent)
        # A stored child leaves the parent that it was loaded in. Anywhere else, it has just been put.
        loaded = set(node.origin.children if node.origin else ())
        if leaving := {c for c in node.children if c.lineage_id in unit.taken_out and (c in loaded or not c.origin)}:
            left, held = _without(node, leaving), Held(unit.view.catalog)
            put_fields(parent, {name: held.value(value) for name, value in left.items() if value != node.data[name]})


def _without(node: Node, children: set[Node]) -> Fields:
    return fields_of(map_children(node.data, lambda child: ABSENT if child in children else child))


def _left_behind(roots: list[Entity], tree_encoder: TreeEncoder, unit: UnitOfWork) -> list[Entity]:
    """Roots outside the unit that an entity in it was taken from. A move is only one if both ends are committed."""
    if not unit.tracked and not unit.added:
        return []
    for root in roots:
        if root.lineage_id not in unit.removed:
            tree_encoder.node(root)
    known = {root.lineage_id for root in roots}
    holds: dict[int, set[Node]] = {}
    left = []
    for entity in (entity for group in tree_encoder.objects().values() for entity in group):
        if (former := root_of(entity)) is not entity and former.lineage_id not in known:
            if id(former) not in holds:
                holds[id(former)] = set(TreeEncoder(unit.view.catalog, validate=False).node(former).walk())
            if tree_encoder.node(entity) not in holds[id(former)]:
                left.append(former)
    return left


async def _not_stored_here(unit: UnitOfWork) -> dict[str, bool]:
    """Roots with a history that are new all the same, and whether it is from elsewhere or ended in a deletion."""
    unseen = (root for root in unit.tracked if not unit.view.last_head(root.ecs_id))
    given = {root.lineage_id for root in (*unseen, *unit.added) if stored_root(root)}
    heads = await unit.view.heads(given) if given else {}
    added = {root.lineage_id for root in unit.added}
    return {id: id not in heads for id in given if id not in heads or (id in added and heads[id].ecs_id is None)}


def _without_history(node: Node) -> Node:
    """A tree that names no version or commit of the store or tenant that it came from."""
    copy = node.mapped(_without_history)
    return Node(node.type, node.lineage_id, copy.data, copy.children)


async def _clone_those_held_elsewhere(unit: UnitOfWork, drafts: list[Node], base: Forest) -> list[Node]:
    """An entity that stays in a root which the commit does not touch can only arrive as a clone."""
    known = by_lineage(base)
    arrivals = {
        id: node for root in drafts for node in root.walk() if (id := node.lineage_id) not in known and not node.fresh
    }
    if not arrivals:
        return drafts
    located = await unit.view.locate({id: root_hint(node) for id, node in arrivals.items()})
    # A root that is given again under its own lineage is an edit that lacks its base, not a second place.
    holders = {head.root_id for head in located.values()} - base.keys() - {root.lineage_id for root in drafts}
    held = by_lineage(await unit.view.roots(holders)).keys() & arrivals.keys()

    def placed(node: Node) -> Node:
        return cloned(node) if node.lineage_id in held else node.mapped(placed)

    return [*map(placed, drafts)] if held else drafts
