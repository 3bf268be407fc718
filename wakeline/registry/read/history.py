"""This module queries the past: the versions of a lineage, the commits on a branch, and an entity at a given time."""

from dataclasses import replace
from datetime import UTC, datetime

from wakeline.entities.values.node import Node
from wakeline.records.commits import Commit
from wakeline.records.versions import Head, Version, head_id
from wakeline.registry.read.lookup import lineage_statuses
from wakeline.registry.read.policy import READ_ALL
from wakeline.registry.read.view import View, hidden_roots
from wakeline.storage.store import AnyOf, Condition, Query, Where


async def _early_commits(view: View, lineage_id: str) -> tuple[set[str], set[str]]:
    """Return the ids of the large commits that wrote a version of a lineage ahead of their transaction.

    The first set holds the commits that then succeeded, and the second set holds the others.
    """
    where = [Where("lineage_id", "eq", lineage_id), Where("early", "eq", True)]
    ids = {version.commit_id for version in await view.store.find(Version, Query(view.tenant, where))}
    if not ids:
        return set(), set()
    happened = set(await view.store.get(Commit, view.tenant, ids))
    return happened, ids - happened


async def _visible(view: View, lineage_id: str, root_id: str) -> AnyOf:
    """Return the condition that selects the versions or commits of a lineage which belong to the branch's history.

    That history is the branch's own records, and each ancestor's records up to where the branch took the root over.
    """
    alternatives: list[list[Condition]] = []
    bound: list[Condition] = []
    ids = [head_id(branch_id, id) for branch_id in view.chain[:-1] for id in {lineage_id, root_id}]
    overlay = await view.store.get(Head, view.tenant, ids) if ids else {}
    for branch_id in view.chain:
        alternatives.append([Where("branch_id", "eq", branch_id), *bound])
        if head := overlay.get(head_id(branch_id, root_id)):
            bases = [head.base_ecs_id]
            own = overlay.get(head_id(branch_id, lineage_id))
            if own and own is not head:
                bases.append(own.base_ecs_id)
            if own and own.base_ecs_id is None:
                # The entity may have come from another root, which the branch took over at another time.
                where = [Where("lineage_id", "eq", lineage_id), Where("branch_id", "eq", branch_id)]
                first = await view.store.find(Version, Query(view.tenant, where, ordered=True, limit=1))
                bases += [version.previous_id for version in first]
            starts = [await view.version(id) for id in bases if id]
            # A commit is written after its versions.
            bound.append(Where("order", "lte", max((start[1].order for start in starts if start), default=0)))
    return AnyOf(alternatives)


async def _touching(view: View, lineage_id: str) -> Condition:
    """Return the condition that selects the commits which changed a lineage."""
    named = Where("lineage_ids", "eq", lineage_id)
    large, _ = await _early_commits(view, lineage_id)  # A large commit does not list the children that it wrote.
    if large:
        return AnyOf([[named], [Where("id", "in", list(large))]])
    return named


async def _touching_seen_roots(view: View) -> list[Condition]:
    """Return the conditions that select the commits which changed a root that the caller may see."""
    if view.principal.may(READ_ALL):
        return []
    owned_types = view.catalog.owned_types()
    if not owned_types:
        return []
    await view.refresh(owned_types)
    callers_own = [Where("owners", "eq", view.principal.user), Where("branch_id", "in", view.chain)]
    candidates = await view.store.find(Head, Query(view.tenant, callers_own))
    heads = await view.heads(head.lineage_id for head in candidates)
    ids = [id for id, head in heads.items() if head.root_id == id and not head.purged]
    open_types = [name for name in view.catalog.entity_types() if name not in owned_types]
    as_roots = [Where("lineage_ids", "in", ids), Where("roots.lineage_id", "in", ids)]  # Only the first has an index.
    return [AnyOf([[Where("roots.type", "in", open_types)], as_roots])]


async def versions_query(view: View, lineage_id: str, root_id: str) -> Query:
    """Build the query for the committed versions of a lineage that the caller may see, newest first."""
    _, lost = await _early_commits(view, lineage_id)
    where: list[Condition] = [Where("lineage_id", "eq", lineage_id), await _visible(view, lineage_id, root_id)]
    where += [Where("commit_id", "ne", id) for id in lost]
    where += await _outside_others_roots(view, where, root_id)
    return Query(view.tenant, where, ordered=True, descending=True)


async def _outside_others_roots(view: View, where: list[Condition], root_id: str) -> list[Condition]:
    """Return conditions that exclude the versions which an entity had in former roots that the caller may not see.

    `where` selects the entity's versions, and `root_id` names its current root.
    """
    if view.unrestricted is view or not view.catalog.owned_types():
        return []
    rest = [*where, Where("root_id", "ne", root_id)]
    former: list[tuple[str, str]] = []
    while found := await view.store.find(Version, Query(view.tenant, rest, limit=1)):
        former.append((found[0].root_id, found[0].branch_id))
        rest.append(Where("root_id", "ne", found[0].root_id))
    return [Where("root_id", "ne", id) for id, _ in await hidden_roots(view, former)]


async def commits_query(view: View, lineage_id: str | None = None, author: str | None = None) -> Query:
    """Build the query for the commits made on the view's own branch, newest first, optionally by lineage or author."""
    where: list[Condition] = [Where("branch_id", "eq", view.branch_id), *await _touching_seen_roots(view)]
    if author is not None:
        where.append(Where("author", "eq", author))
    if lineage_id is not None:
        if view.unrestricted is view or await lineage_statuses(view, {lineage_id: None}):
            where.append(await _touching(view, lineage_id))
        else:
            where.append(AnyOf([]))  # Matches nothing.
    return Query(view.tenant, where, ordered=True, descending=True)


async def version_at(view: View, lineage_id: str, root_id: str, time: datetime) -> Node | None:
    """Return the version that a lineage had at a time, or None if it did not exist then. A naive time is in UTC."""
    by_then = Where("created_at", "lte", time.replace(tzinfo=time.tzinfo or UTC))

    async def after_last_commit(touched_id: str, root_id: str) -> tuple[Node, Node] | None:
        """Return the entity's root and node as of the last commit up to `time` that changed `touched_id`."""
        where = [await _touching(view, touched_id), await _visible(view, touched_id, root_id), by_then]
        last = await view.store.find(Commit, Query(view.tenant, where, ordered=True, descending=True, limit=1))
        trees = await view.versions(root.after for commit in last for root in commit.roots if root.after)
        for root in trees.values():
            for node in root.walk():
                if node.lineage_id == lineage_id:
                    if node is not root and lineage_id in view.visibility.hidden_lineages([root]):
                        return None
                    return root, node
        return None

    found = await after_last_commit(lineage_id, root_id)
    if found is None:
        return None
    root, node = found
    if root is node:
        return node
    # A child is also deleted with any entity above it, by a commit that does not name the child.
    found = await after_last_commit(root.lineage_id, root.lineage_id)
    return found[1] if found else None


async def version_ids(view: View, lineage_id: str) -> list[str]:
    """Return the ids of the versions of a lineage, oldest first."""
    head = (await view.locate({lineage_id: None})).get(lineage_id)
    if head is None:
        return []
    query = await versions_query(view, lineage_id, head.root_id)
    return [version.id for version in await view.store.find(Version, replace(query, descending=False))]
