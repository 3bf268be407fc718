"""This module merges changesets onto the current heads in memory, and checks that the result may be stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.render import HiddenEntities
from wakeline.entities.merge.conflicts import Conflict, ConflictError, ConflictPolicy
from wakeline.entities.merge.diff import unshared_locations
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.values.locations import NodeLocation, locations_by_lineage
from wakeline.entities.values.node import ABSENT, Forest, Node
from wakeline.entities.values.sharing import unshared
from wakeline.errors import Invalid, LimitExceeded, NotFound
from wakeline.records.text import is_well_formed
from wakeline.records.versions import MAIN, Head
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.equal_changes import merge_committed
from wakeline.registry.commit.owned_children import require_none_restored, require_others_kept
from wakeline.registry.read.view import View, key_of

MAX_KEY_LENGTH = 1024


@dataclass(frozen=True, slots=True)
class Rebased:
    """The roots that some changesets involve, as they are stored (`current`) and after merging (`result`)."""

    current: Forest
    result: Forest
    heads: dict[str, Head]
    """The heads that `current` was read from, and the heads of the entities that arrive from other roots."""
    conflicts: list[Conflict]
    """The conflicts that the conflict policy settled."""
    heirs: list[Head]
    """For each key that the result gives up and that other roots repeat, the head of a root that keeps the key."""


def root_hint(node: Node) -> str | None:
    """Return the root id in a node's stored version, as a hint for `View.locate`.

    Only a version on the main data gives a reliable hint, so any other node gives None.
    """
    stamp = node.origin and node.origin.stamp
    if stamp and stamp.branch_id == MAIN:
        return stamp.root_id
    return None


async def rebase(
    view: View,
    changesets: Sequence[Changeset],
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    *,
    cause: Cause | None = None,
    trust_fresh: bool = True,
    heads: dict[str, Head] | None = None,
) -> Rebased:
    """Merge changesets onto the current heads, one after the other, and write nothing.

    Raise `ConflictError` for conflicts that `policy` does not settle, and `NotFound` if a root was purged or belongs to
    someone else, or if the changesets touch someone else's child.

    Equal changes can agree only if `cause` is a branch merge or an undo. Without `trust_fresh`, even new entities are
    looked for in other roots. Any given `heads` are used in place of a read, so the caller's write must check them.
    """
    root_ids = {id for changeset in changesets for id in (*changeset.base, *changeset.proposed)}
    heads = dict(heads) if heads is not None else await view.heads(root_ids)
    for head in heads.values():
        if head.purged:
            raise NotFound(f"{head.type} {head.lineage_id} was purged or is not yours, and cannot be changed")
    current = await view.trees(heads[id] for id in root_ids if id in heads)
    # From here on, the checks must also cover the roots that are hidden from the caller.
    caller = view
    view = caller.unrestricted
    visibility = caller.visibility
    hidden = HiddenEntities(visibility)
    others = await _follow_moves(view, changesets, current, heads, trust_fresh)
    if others and caller is not view and any(head.purged for head in (await caller.heads(others)).values()):
        raise NotFound("An entity that this touches has moved to a root that is not yours. Nothing was changed")
    current |= others
    result = dict(current)
    conflicts: list[Conflict] = []
    for done, changeset in enumerate(changesets):
        base = changeset.base
        require_others_kept(visibility, base, changeset.proposed)
        if cause and cause.reverts:
            require_none_restored(visibility, base, changeset.proposed)
        untouched = all(root.is_version(result.get(id)) for id, root in base.items())
        if untouched and len(result) == len(base):
            result = dict(changeset.proposed)
            continue
        if cause and (cause.merges or cause.reverts):
            stored = [current, *(earlier.proposed for earlier in changesets[:done])]
            merged, found = await merge_committed(view, changeset, result, stored, policy, cause, visibility)
        else:
            merged, found = merge_trees(base, result, changeset.proposed, visibility, policy)
        conflicts += found
        if merged is None:
            raise ConflictError(conflicts)
        require_others_kept(visibility, result, merged)
        result = merged
    if crossing := _crossing(current, result) - heads.keys():
        heads |= await view.heads(crossing)
    if clashes := await _repeated_keys(view, current, result, hidden):
        raise ConflictError(conflicts + clashes, "use another key, or edit the entity that has this one")
    if clashes := await _held_twice(view, current, result, heads, hidden):
        raise ConflictError(conflicts + clashes, "merge the branch first")
    if clashes := _purged_children(result, heads, hidden):
        raise ConflictError(conflicts + clashes, "leave it out, or store a clone of it")
    return Rebased(current, result, heads, conflicts, await _heirs(view, current, result))


async def _follow_moves(
    view: View, changesets: Sequence[Changeset], current: Forest, heads: dict[str, Head], trust_fresh: bool
) -> Forest:
    """Return the roots outside `current` that now hold an entity which the changesets touch.

    The heads that this reads are added to `heads`.
    """

    def is_new(node: Node) -> bool:
        return trust_fresh and node.fresh

    touched: dict[str, Node] = {}
    for changeset in changesets:
        in_date = all(root.is_version(current.get(id)) for id, root in changeset.base.items())
        if in_date and all(map(is_new, changeset.changes.arrivals)):
            continue
        old, new = unshared_locations(changeset.base.values(), changeset.proposed.values())
        for side, other in ((old, new), (new, old)):
            for id, location in side.items():
                if not is_new(location.node) and not (id in other and _stayed(location, other[id])):
                    touched[id] = location.node
    if touched:
        present = {node.lineage_id for root in current.values() for node in root.walk()}
        # A missing entity can come back with all its descendants, and some of those may be in other roots by now.
        gone = (node for id, top in touched.items() if id not in present for node in top.walk())
        touched = {node.lineage_id: node for node in gone if node.lineage_id not in present and not is_new(node)}
    if not touched:
        return {}
    located = await view.locate({id: root_hint(node) for id, node in touched.items()})
    root_ids = {head.root_id for head in located.values()} - current.keys()
    root_heads = await view.heads(root_ids - heads.keys())
    heads |= located | root_heads | heads  # A head that was read earlier wins, since `current` was loaded from it.
    trees = await view.trees(heads[id] for id in root_ids if id in heads)
    return {id: root for id, root in trees.items() if any(node.lineage_id in touched for node in root.walk())}


async def _held_twice(
    view: View, current: Forest, result: Forest, heads: dict[str, Head], hidden: HiddenEntities
) -> list[Conflict]:
    """Return a conflict for each entity that the commit would put into two roots of one branch.

    That happens when the branch takes over a root into which its parent branch has moved an entity, while another root
    of the branch still holds that entity.
    """
    taken = [
        root for id, root in current.items() if heads[id].branch_id != view.branch_id and result.get(id) is not root
    ]
    if not taken:
        return []
    # The branch has one of these roots only if a rival has just taken it over, and then this commit is tried again.
    ours = {root.lineage_id for root in taken}
    others = [head for head in await view.overlay() if head.lineage_id not in ours]
    ids = [id for head in others for id in (head.ecs_id, head.base_ecs_id) if id]
    held = {node.lineage_id for root in (await view.loader.load(view.tenant, ids)).values() for node in root.walk()}
    reason = "was moved here from a root that this branch has changed"
    twice = [location for id, location in locations_by_lineage(taken).items() if id in held]
    return [Conflict._at(location, (), reason, ABSENT, location.node, ABSENT, hidden=hidden) for location in twice]


def _purged_children(result: Forest, heads: dict[str, Head], hidden: HiddenEntities) -> list[Conflict]:
    """Return a conflict for each purged root that the result would bring back as a child of another root."""
    purged = {id for id, head in heads.items() if head.purged}
    if not purged:
        return []
    reason = "was purged, and cannot be brought back"
    found = [location for id, location in locations_by_lineage(result.values()).items() if id in purged]
    return [Conflict._at(location, (), reason, ABSENT, ABSENT, ABSENT, hidden=hidden) for location in found]


def _crossing(current: Forest, result: Forest) -> set[str]:
    """Return the lineage ids of the entities that move from one root to another."""
    root_ids = current.keys() | result.keys()
    if len(root_ids) == 1:
        return set()
    old_roots: dict[str, str] = {}
    new_roots: dict[str, str] = {}
    for root_id in root_ids:
        before = [current[root_id]] if root_id in current else []
        after = [result[root_id]] if root_id in result else []
        changes = unshared(before, after)
        old_roots |= dict.fromkeys(changes.old, root_id)
        new_roots |= dict.fromkeys(changes.new, root_id)
    return {id for id, root_id in new_roots.items() if old_roots.get(id, root_id) != root_id}


def _stayed(one: NodeLocation, other: NodeLocation) -> bool:
    """Return whether two locations hold the same version, in the same container of the same parent."""
    return one.node.is_version(other.node) and one.container_key == other.container_key


def keys_of(roots: Iterable[Node], view: View) -> dict[str, tuple[str, str]]:
    """Return the type name and key of each root that has a key, by lineage id."""
    keys = {root.lineage_id: (root.type, key_of(root, view.catalog)) for root in roots}
    return {id: (type_name, key) for id, (type_name, key) in keys.items() if key is not None}


async def _heirs(view: View, current: Forest, result: Forest) -> list[Head]:
    """Return a remaining holder of each key that a root gives up. Roots can repeat a key that was marked later."""
    if view.branch:  # Only the main data has claims on keys.
        return []
    after = keys_of(result.values(), view)
    leaving = {id: key for id, key in keys_of(current.values(), view).items() if after.get(id) != key}
    heirs: dict[tuple[str, str | None], Head] = {}
    for type_name in {type_name for type_name, _ in leaving.values()}:
        keys = {key for key_type, key in leaving.values() if key_type == type_name}
        holders = await view.key_holders([type_name], list(keys))
        heirs |= {(head.type, head.key): head for head in holders if head.lineage_id not in leaving}
    return list(heirs.values())


async def _repeated_keys(view: View, current: Forest, result: Forest, hidden: HiddenEntities) -> list[Conflict]:
    """Return a conflict for each root that takes a key which another root of its type has.

    Raise `LimitExceeded` if a new key is too long, and `Invalid` if it is not valid text.
    """
    before, after = keys_of(current.values(), view), keys_of(result.values(), view)
    taken = {key for id, key in after.items() if before.get(id) == key}
    claimed = {id: key for id, key in after.items() if before.get(id) != key}
    for type_name in {type_name for type_name, _ in claimed.values()}:
        keys = [key for key_type, key in claimed.values() if key_type == type_name]
        if any(len(key) > MAX_KEY_LENGTH for key in keys):
            raise LimitExceeded(f"The key of a {type_name} can have {MAX_KEY_LENGTH} characters. Use a shorter one")
        if not all(map(is_well_formed, keys)):
            raise Invalid(f"The key of a {type_name} holds a lone surrogate, which is not text. Leave it out")
        holders = await view.key_holders([type_name], keys)
        taken |= {(type_name, head.key or "") for head in holders if head.lineage_id not in current}
    conflicts = []
    for id, key in claimed.items():
        if key in taken:
            type_name, text = key
            root = result[id]
            field = str(special_fields(view.catalog.entity_type(type_name)).key)
            now = current[id].data[field] if id in current else ABSENT
            reason = f"must be unique, and another {type_name} has {text!r}"
            conflicts.append(
                Conflict._at(NodeLocation(root), (field,), reason, now, now, root.data[field], hidden=hidden)
            )
        taken.add(key)
    return conflicts
