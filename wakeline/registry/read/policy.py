"""These rules decide which roots a caller may see. `View` applies them to everything that it reads."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from wakeline.entities.classes.catalog import Catalog, plan_of
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node
from wakeline.records.commits import Branch, Commit, CommitKind
from wakeline.records.principal import Principal
from wakeline.records.text import well_formed
from wakeline.records.versions import MAIN, Head, head_id
from wakeline.storage.store import AnyOf, Condition, Query, Where

if TYPE_CHECKING:
    from wakeline.registry.read.view import View

READ_ALL = "entities:read_all"
"""The scope that lets a caller see every root, whoever owns it."""


def owners_of(root: Node, catalog: Catalog) -> list[str] | None:
    """Return the users named in a root's `Owner` fields, sorted, or None if its class has no such field."""
    cls = catalog.named(root.type)
    if not cls or not plan_of(cls).owners:
        return None
    values = []
    for field in plan_of(cls).owners:
        value = root.data.get(field)
        values += [value, *dict(entries(value)).values()]  # A field holds one user or a collection of users.
    return sorted({value for value in values if isinstance(value, str) and well_formed(value) == value})


def hides(principal: Principal, catalog: Catalog, head: Head) -> bool:
    """Return whether `head` is the head of a root that the principal may not see."""
    return head.root_id == head.lineage_id and belongs_to_others(principal, catalog, head)


def belongs_to_others(principal: Principal, catalog: Catalog, head: Head) -> bool:
    """Return whether a head's type has owners, and the principal is neither among them nor has `READ_ALL`.

    A head that does not list its owners yet is closed to every user without that scope.
    """
    if principal.may(READ_ALL):
        return False
    cls = catalog.named(head.type)
    owned = bool(plan_of(cls).owners) if cls else head.owners is not None
    return owned and principal.user not in (head.owners or ())


def seen_heads(principal: Principal, catalog: Catalog) -> list[Condition]:
    """Return the query conditions that select the heads of the roots which the principal may see."""
    if principal.may(READ_ALL):
        return []
    types = catalog.entity_types()
    open_to_all = Where("type", "in", [name for name, cls in types.items() if not plan_of(cls).owners])
    unknown_and_unowned = [Where("owners", "eq", None), *(Where("type", "ne", name) for name in types)]
    return [AnyOf([[Where("owners", "eq", principal.user)], [open_to_all], unknown_and_unowned])]


async def unseen_roots(view: "View", roots: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return the given roots that were purged, or that now belong to someone other than the caller.

    Each root is a pair of its lineage id and the id of a branch that wrote it.
    """
    reads_all = view.principal.may(READ_ALL)
    head_ids: dict[tuple[str, str], set[str]] = {}
    for lineage_id, branch_id in roots:
        branch_ids = [MAIN] if reads_all else [MAIN, branch_id]
        head_ids[lineage_id, branch_id] = {head_id(id, lineage_id) for id in branch_ids}
    heads = await view.current_heads({id for ids in head_ids.values() for id in ids})
    # A root that has become a child leaves its earlier history with its last owners.
    heads = {id: head for id, head in heads.items() if head.root_id == head.lineage_id or head.shape}
    closed = {id for id, head in heads.items() if head.purged or belongs_to_others(view.principal, view.catalog, head)}
    unseen = {root for root, ids in head_ids.items() if closed & ids}
    # A root that came and went on a branch has no head after the merge, and so stays with that branch's owner.
    headless = {(id, branch_id) for (id, branch_id), ids in head_ids.items() if branch_id and not heads.keys() & ids}
    if headless and not reads_all and view.catalog.owned_types():
        own_branches = await view.on_each({branch_id for _, branch_id in headless})
        unseen |= {(id, branch_id) for id, branch_id in headless if branch_id not in own_branches}
    return unseen


async def seen_commits(view: "View", commits: Iterable[Commit]) -> list[Commit]:
    """Return the given commits that the caller may see.

    Such a commit changed a root that the caller may see. It was also made on the main data or on a branch of the
    caller's, or has since been merged into either.
    """
    commits = list(commits)
    if not view.principal.may(READ_ALL) and view.catalog.owned_types():
        unseen = await unseen_roots(view, ((root.lineage_id, c.branch_id) for c in commits for root in c.roots))
        commits = [c for c in commits if any((root.lineage_id, c.branch_id) not in unseen for root in c.roots)]
    if view.principal.may("admin"):
        return commits
    private = await _private_to_others(view, commits)
    return [commit for commit in commits if commit.id not in private]


async def _private_to_others(view: "View", commits: list[Commit]) -> set[str]:
    """Return the ids of the commits whose changes have reached only branches that other users own."""
    # Each commit is followed from merge to merge. Its carrier is the commit itself, and then the latest such merge.
    carriers = {commit.id: commit for commit in commits if commit.branch_id}
    private: set[str] = set()
    while carriers:
        branches = await view.store.get(Branch, view.tenant, {carrier.branch_id for carrier in carriers.values()})
        foreign = [id for id, branch in branches.items() if not view.principal.owns(branch.owner)]
        if not foreign:
            break
        where = [Where("kind", "eq", CommitKind.MERGE), Where("merges", "in", foreign)]
        merges = await view.store.find(Commit, Query(view.tenant, where, ordered=True))
        next_carriers = {}
        for id, carrier in carriers.items():
            if carrier.branch_id not in foreign:
                continue
            merge = first_merge_after(carrier, merges)
            if merge is None:
                private.add(id)
            elif merge.branch_id:
                next_carriers[id] = merge
        carriers = next_carriers
    return private


def first_merge_after(commit: Commit, merges: Iterable[Commit]) -> Commit | None:
    """Return the merge that carried a commit from its branch to the parent, or None. `merges` are oldest first."""
    for merge in merges:
        if merge.merges == commit.branch_id and merge.order > commit.order:
            return merge
    return None
