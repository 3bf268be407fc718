"""Which roots, branches and commits exist for a caller. `View` applies these rules to all that it reads."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from wakeline.entities.classes.catalog import Catalog, plan_of
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node
from wakeline.records.commits import Branch, Commit, CommitKind
from wakeline.records.text import well_formed
from wakeline.records.versions import MAIN, Head, head_id
from wakeline.storage.store import AnyOf, Condition, Query, Where

if TYPE_CHECKING:
    from wakeline.registry.read.view import View

READ_ALL = "entities:read_all"


def owners_of(root: Node, catalog: Catalog) -> list[str] | None:
    """The users in a root's `Owner` fields, or None if its class has none."""
    cls = catalog.named(root.type)
    if not (cls and (fields := plan_of(cls).owners)):
        return None
    values = [
        each for name in fields for value in [root.data.get(name)] for each in (value, *dict(entries(value)).values())
    ]
    return sorted({value for value in values if isinstance(value, str) and well_formed(value) == value})


def hides(view: "View", head: Head) -> bool:
    """Whether a head keeps its root from the caller. One that does not name its owners yet hides it from all."""
    return head.root_id == head.lineage_id and _is_anothers(view, head)


def _is_anothers(view: "View", head: Head) -> bool:
    if view.principal.may(READ_ALL):
        return False
    cls = view.catalog.named(head.type)
    owned = bool(plan_of(cls).owners) if cls else head.owners is not None
    return owned and view.principal.user not in (head.owners or ())


def seen_heads(view: "View") -> list[Condition]:
    """Conditions that the heads of a caller's roots meet."""
    if view.principal.may(READ_ALL):
        return []
    types = view.catalog.entity_types()
    open_to_all = Where("type", "in", [name for name, cls in types.items() if not plan_of(cls).owners])
    unknown = [Where("owners", "eq", None), *(Where("type", "ne", name) for name in types)]
    return [AnyOf([[Where("owners", "eq", view.principal.user)], [open_to_all], unknown])]


async def unseen_roots(view: "View", roots: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of some roots, each with a branch that wrote it, those that were purged or are someone else's now."""
    branches = {each: {MAIN} if view.principal.may(READ_ALL) else {MAIN, each[1]} for each in roots}
    ids = {each: [head_id(branch_id, each[0]) for branch_id in branches[each]] for each in branches}
    heads = await view.current_heads({id for each in ids.values() for id in each})
    # A root that has become a child leaves its earlier history with its last owners.
    heads = {id: head for id, head in heads.items() if head.root_id == head.lineage_id or head.shape}
    unseen = {id for id, head in heads.items() if head.purged or _is_anothers(view, head)}
    found = {each for each in ids if unseen.intersection(ids[each])}
    # A root that came and went on a branch has no head after the merge, and so stays with that branch's owner.
    headless = {each for each in ids if each[1] and not heads.keys() & ids[each]}
    if headless and not view.principal.may(READ_ALL) and view.catalog.owned_types():
        own = await view.on_each({branch_id for _, branch_id in headless})
        found |= {each for each in headless if each[1] not in own}
    return found


async def seen_commits(view: "View", commits: Iterable[Commit]) -> list[Commit]:
    """Those that changed a root of the caller's, on data that the caller can read or was merged into such."""
    commits = list(commits)
    if not view.principal.may(READ_ALL) and view.catalog.owned_types():
        unseen = await unseen_roots(view, ((root.lineage_id, c.branch_id) for c in commits for root in c.roots))
        commits = [c for c in commits if any((root.lineage_id, c.branch_id) not in unseen for root in c.roots)]
    places = {} if view.principal.may("admin") else {each.id: each for each in commits if each.branch_id}
    foreign: set[str] = set()
    while places:
        branches = await view.store.get(Branch, view.tenant, {each.branch_id for each in places.values()})
        others = [id for id, branch in branches.items() if not view.principal.owns(branch.owner)]
        where = [Where("kind", "eq", CommitKind.MERGE), Where("merges", "in", others)]
        merges = await view.store.find(Commit, Query(view.tenant, where, ordered=True)) if others else []
        later = {
            id: next((m for m in merges if m.merges == place.branch_id and m.order > place.order), None)
            for id, place in places.items()
            if place.branch_id in others
        }
        foreign |= {id for id, merge in later.items() if merge is None}
        places = {id: merge for id, merge in later.items() if merge and merge.branch_id}
    return [each for each in commits if each.id not in foreign]


async def touching_seen_roots(view: "View") -> list[Condition]:
    """Conditions that the commits which a caller can see meet."""
    if view.principal.may(READ_ALL) or not (owned := view.catalog.owned_types()):
        return []
    await view.refresh(owned)
    mine = [Where("owners", "eq", view.principal.user), Where("branch_id", "in", view.chain)]
    heads = await view.heads(head.lineage_id for head in await view.store.find(Head, Query(view.tenant, mine)))
    ids = [id for id, head in heads.items() if head.root_id == id and not head.purged]
    others = [name for name in view.catalog.entity_types() if name not in owned]
    as_roots = [Where("lineage_ids", "in", ids), Where("roots.lineage_id", "in", ids)]  # The first has the index.
    return [AnyOf([[Where("roots.type", "in", others)], as_roots])]
