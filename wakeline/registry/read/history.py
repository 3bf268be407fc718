"""Listing what happened: a lineage's versions, and commits."""

from dataclasses import replace
from datetime import UTC, datetime

from wakeline.entities.values.node import Node
from wakeline.records.commits import Commit
from wakeline.records.versions import Head, Version, head_id
from wakeline.registry.read.lookup import lineage_statuses
from wakeline.registry.read.policy import touching_seen_roots, unseen_roots
from wakeline.registry.read.view import View
from wakeline.storage.store import AnyOf, Condition, Query, Where


async def _early_commits(view: View, lineage_id: str) -> tuple[set[str], set[str]]:
    """The large commits that wrote a version of a lineage: those that happened, and those that did not."""
    where = [Where("lineage_id", "eq", lineage_id), Where("early", "eq", True)]
    ids = {version.commit_id for version in await view.store.find(Version, Query(view.tenant, where))}
    happened = set(await view.store.get(Commit, view.tenant, ids)) if ids else set()
    return happened, ids - happened


async def _visible(view: View, lineage_id: str, root_id: str) -> AnyOf:
    """The versions and commits of a lineage that a branch sees: its own, and its parent's up to where it took over."""
    alternatives: list[list[Condition]] = []
    bound: list[Condition] = []
    ids = [head_id(branch_id, id) for branch_id in view.chain[:-1] for id in {lineage_id, root_id}]
    overlay = await view.store.get(Head, view.tenant, ids) if ids else {}
    for branch_id in view.chain:
        alternatives.append([Where("branch_id", "eq", branch_id), *bound])
        if head := overlay.get(head_id(branch_id, root_id)):
            bases = [head.base_ecs_id]
            if (own := overlay.get(head_id(branch_id, lineage_id))) and own is not head:
                bases.append(own.base_ecs_id)
            if own and own.base_ecs_id is None:  # It may have come from another root, which was taken over apart.
                where = [Where("lineage_id", "eq", lineage_id), Where("branch_id", "eq", branch_id)]
                first = await view.store.find(Version, Query(view.tenant, where, ordered=True, limit=1))
                bases += [version.previous_id for version in first]
            starts = [await view.version(id) for id in bases if id]
            # A commit is written after its versions.
            bound.append(Where("order", "lte", max((start[1].order for start in starts if start), default=0)))
    return AnyOf(alternatives)


async def _touching(view: View, lineage_id: str) -> Condition:
    large, _ = await _early_commits(view, lineage_id)
    named = Where("lineage_ids", "eq", lineage_id)
    return AnyOf([[named], [Where("id", "in", list(large))]]) if large else named


async def versions_query(view: View, lineage_id: str, root_id: str) -> Query:
    """The versions of a lineage, newest first."""
    _, lost = await _early_commits(view, lineage_id)
    where: list[Condition] = [Where("lineage_id", "eq", lineage_id), await _visible(view, lineage_id, root_id)]
    where += [Where("commit_id", "ne", id) for id in lost]
    where += await _outside_others_roots(view, where, root_id)
    return Query(view.tenant, where, ordered=True, descending=True)


async def _outside_others_roots(view: View, where: list[Condition], root_id: str) -> list[Condition]:
    """Conditions that leave out those of some versions that were written in a root which the caller cannot see."""
    if view.unrestricted is view or not view.catalog.owned_types():
        return []
    rest, former = [*where, Where("root_id", "ne", root_id)], list[tuple[str, str]]()
    while found := await view.store.find(Version, Query(view.tenant, rest, limit=1)):
        former.append((found[0].root_id, found[0].branch_id))
        rest.append(Where("root_id", "ne", found[0].root_id))
    return [Where("root_id", "ne", id) for id, _ in await unseen_roots(view, former)]


async def commits_query(view: View, lineage_id: str | None = None, author: str | None = None) -> Query:
    """The commits that were made on the view's own branch, newest first."""
    where: list[Condition] = [Where("branch_id", "eq", view.branch_id), *await touching_seen_roots(view)]
    if author is not None:
        where.append(Where("author", "eq", author))
    if lineage_id is not None:
        seen = view.unrestricted is view or await lineage_statuses(view, {lineage_id: None})
        where.append(await _touching(view, lineage_id) if seen else AnyOf([]))
    return Query(view.tenant, where, ordered=True, descending=True)


async def version_at(view: View, lineage_id: str, root_id: str, time: datetime) -> Node | None:
    """A lineage as it was at a time, which is in UTC unless it says otherwise. None if it did not exist then."""
    by_then = Where("created_at", "lte", time.replace(tzinfo=time.tzinfo or UTC))

    async def holder(touched: str, root_id: str) -> tuple[Node, Node] | None:
        """The root and node in which the last commit to touch something left the lineage."""
        where = [await _touching(view, touched), await _visible(view, touched, root_id), by_then]
        last = await view.store.find(Commit, Query(view.tenant, where, ordered=True, descending=True, limit=1))
        trees = await view.versions(root.after for commit in last for root in commit.roots if root.after)
        return next(((root, n) for root in trees.values() for n in root.walk() if n.lineage_id == lineage_id), None)

    found = await holder(lineage_id, root_id)
    if found and found[0] is not found[1]:  # A child also goes when something above it does.
        found = await holder(found[0].lineage_id, found[0].lineage_id)
    return found[1] if found else None


async def version_ids(view: View, lineage_id: str) -> list[str]:
    """The ids of all of a lineage's versions, oldest first."""
    head = (await view.locate({lineage_id: None})).get(lineage_id)
    query = await versions_query(view, lineage_id, head.root_id) if head else None
    return [version.id for version in await view.store.find(Version, replace(query, descending=False))] if query else []
