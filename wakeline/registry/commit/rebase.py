"""Changesets merged onto today's heads, in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wakeline.entities.classes.catalog import plan_of
from wakeline.entities.codec.render import Hidden
from wakeline.entities.merge.conflicts import Conflict, ConflictError, ConflictPolicy
from wakeline.entities.merge.diff import differing
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.values.locations import NodeLocation, places
from wakeline.entities.values.node import ABSENT, Forest, Node
from wakeline.entities.values.sharing import unshared
from wakeline.errors import Invalid, LimitExceeded, NotFound
from wakeline.records.text import well_formed
from wakeline.records.versions import MAIN, Head
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.read.view import View, key_of

MAX_KEY_LENGTH = 1024


class ReadsMoved(Exception):
    """A root that a changeset depends on has a newer version."""


@dataclass(frozen=True, slots=True)
class Rebased:
    """Every root that some changesets involve, before and after them."""

    current: Forest
    result: Forest
    heads: dict[str, Head]
    """The heads that `current` was read from, and those of entities that arrive from elsewhere."""
    conflicts: list[Conflict]
    """Those that the policy settled."""


def root_hint(node: Node) -> str | None:
    """The root that a node's stored version names, where `View.locate` can rely on that."""
    stamp = node.origin and node.origin.stamp
    return stamp.root_id if stamp and stamp.branch_id == MAIN else None


async def rebase(
    view: View,
    changesets: Sequence[Changeset],
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    *,
    undoing: bool = False,
    trust_fresh: bool = True,
    presumed: dict[str, Head] | None = None,
) -> Rebased:
    """Merge changesets one after the other. Raises `ConflictError`, `ReadsMoved`, and `NotFound` after a purge.

    Without `trust_fresh`, even entities that were just made are looked for in other roots. `presumed` heads stand in
    for reading them, and it is for the write to check them.
    """
    root_ids = {id for changeset in changesets for id in (*changeset.base, *changeset.proposed)}
    reads = {id: ecs_id for changeset in changesets for id, ecs_id in changeset.reads.items()}
    heads = presumed or await view.heads([*root_ids, *reads])
    if any(id not in heads or heads[id].ecs_id != ecs_id for id, ecs_id in reads.items()):
        raise ReadsMoved
    if purged := next((head for head in heads.values() if head.purged), None):
        raise NotFound(f"{purged.type} {purged.lineage_id} was purged or is not yours, and cannot be changed")
    current, caller, view = await view.trees(heads[id] for id in root_ids if id in heads), view, view.unrestricted
    others = await _follow(view, changesets, current, heads, trust_fresh)
    if others and caller is not view and any(head.purged for head in (await caller.heads(others)).values()):
        raise NotFound("An entity that this touches has moved to a root that is not yours. Nothing was changed")
    current |= others
    result, conflicts = dict(current), []
    for changeset in changesets:
        base = changeset.base
        untouched = all(root.is_version(result.get(id)) for id, root in base.items())
        if untouched and len(result) == len(base):
            result = dict(changeset.proposed)
            continue
        merged, found = merge_trees(base, result, changeset.proposed, view.catalog, policy, removals_agree=undoing)
        conflicts += found
        if merged is None:
            raise ConflictError(conflicts)
        result = merged
    if crossing := _crossing(current, result) - heads.keys():
        heads |= await view.heads(crossing)
    if clashes := await _repeated_keys(view, current, result):
        raise ConflictError(conflicts + clashes, "use another key, or edit the entity that has this one")
    if clashes := await _held_twice(view, current, result, heads):
        raise ConflictError(conflicts + clashes, "merge the branch first")
    if clashes := _purged_children(result, heads):
        raise ConflictError(conflicts + clashes, "leave it out, or store a clone of it")
    return Rebased(current, result, heads, conflicts)


async def _follow(
    view: View, changesets: Sequence[Changeset], current: Forest, heads: dict[str, Head], trust_fresh: bool
) -> Forest:
    """The other roots that now hold entities which the changesets touch. Adds what it reads to `heads`."""
    touched: dict[str, Node] = {}
    for changeset in changesets:
        in_date = all(root.is_version(current.get(id)) for id, root in changeset.base.items())
        if in_date and all(node.fresh and trust_fresh for node in changeset.changes.arrivals):
            continue
        old, new = differing(changeset.base.values(), changeset.proposed.values())
        for side, other in ((old, new), (new, old)):
            touched |= {
                id: place.node
                for id, place in side.items()
                if not (place.node.fresh and trust_fresh) and not (id in other and _stayed(place, other[id]))
            }
    if touched:
        present = {node.lineage_id for root in current.values() for node in root.walk()}
        # What is gone can come back with all that it held, some of which may be elsewhere by now.
        gone = (node for id, top in touched.items() if id not in present for node in top.walk())
        touched = {n.lineage_id: n for n in gone if n.lineage_id not in present and not (n.fresh and trust_fresh)}
    if not touched:
        return {}
    located = await view.locate({id: root_hint(node) for id, node in touched.items()})
    root_ids = {head.root_id for head in located.values()} - current.keys()
    heads |= located | await view.heads(root_ids - heads.keys()) | heads
    trees = await view.trees(heads[id] for id in root_ids if id in heads)
    return {id: root for id, root in trees.items() if any(node.lineage_id in touched for node in root.walk())}


async def _held_twice(view: View, current: Forest, result: Forest, heads: dict[str, Head]) -> list[Conflict]:
    """A branch cannot take over a root into which its parent has moved something that the branch holds elsewhere."""
    taken = [r for id, r in current.items() if heads[id].branch_id != view.branch_id and result.get(id) is not r]
    if not taken:
        return []
    # The branch has one of these roots only if a rival has just taken it over, and then this commit is tried again.
    ours = {root.lineage_id for root in taken}
    others = [head for head in await view.overlay() if head.lineage_id not in ours]
    ids = [id for head in others for id in (head.ecs_id, head.base_ecs_id) if id]
    held = {node.lineage_id for root in (await view.loader.load(view.tenant, ids)).values() for node in root.walk()}
    reason = "was moved here from a root that this branch has changed"
    hidden = Hidden(view.catalog)
    twice = (place for id, place in places(taken).items() if id in held)
    return [Conflict._at(place, (), reason, ABSENT, place.node, ABSENT, hidden=hidden) for place in twice]


def _purged_children(result: Forest, heads: dict[str, Head]) -> list[Conflict]:
    """A root that was purged cannot come back inside another one."""
    purged = {id for id, head in heads.items() if head.purged}
    found = [place for id, place in places(result.values()).items() if id in purged] if purged else []
    return [
        Conflict._at(place, (), "was purged, and cannot be brought back", ABSENT, ABSENT, ABSENT) for place in found
    ]


def _crossing(current: Forest, result: Forest) -> set[str]:
    """The entities that go from one root to another."""
    if len(current.keys() | result.keys()) == 1:
        return set()
    was: dict[str, str] = {}
    now: dict[str, str] = {}
    for id in current.keys() | result.keys():
        changes = unshared(*([side[id]] if id in side else [] for side in (current, result)))
        was |= dict.fromkeys(changes.old, id)
        now |= dict.fromkeys(changes.new, id)
    return {id for id, root_id in now.items() if was.get(id, root_id) != root_id}


def _stayed(place: NodeLocation, other: NodeLocation) -> bool:
    return place.node.is_version(other.node) and place.location == other.location


def keys_of(roots: Iterable[Node], view: View) -> dict[str, tuple[str, str]]:
    """The type and key of those roots that have one, by lineage."""
    keys = {root.lineage_id: (root.type, key_of(root, view.catalog)) for root in roots}
    return {id: (type_name, key) for id, (type_name, key) in keys.items() if key is not None}


async def _repeated_keys(view: View, current: Forest, result: Forest) -> list[Conflict]:
    before, after = keys_of(current.values(), view), keys_of(result.values(), view)
    taken = {key for id, key in after.items() if before.get(id) == key}
    claimed = {id: key for id, key in after.items() if before.get(id) != key}
    for type_name in {type_name for type_name, _ in claimed.values()}:
        keys = [key for each, key in claimed.values() if each == type_name]
        if any(len(key) > MAX_KEY_LENGTH for key in keys):
            raise LimitExceeded(f"The key of a {type_name} can have {MAX_KEY_LENGTH} characters. Use a shorter one")
        if well_formed(keys) != keys:
            raise Invalid(f"The key of a {type_name} holds a lone surrogate, which is not text. Leave it out")
        holders = await view.by_keys([type_name], keys)
        taken |= {(type_name, head.key or "") for head in holders if head.lineage_id not in current}
    conflicts = []
    for id, key in claimed.items():
        if key in taken:
            root, field = result[id], str(plan_of(view.catalog.entity_type(key[0])).key)
            now = current[id].data[field] if id in current else ABSENT
            reason = f"must be unique, and another {key[0]} has {key[1]!r}"
            conflicts.append(Conflict._at(NodeLocation(root), (field,), reason, now, now, root.data[field]))
        taken.add(key)
    return conflicts
