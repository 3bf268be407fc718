"""Listing what happened: a lineage's versions, and commits."""

from dataclasses import replace

from wakeline.records.commits import Commit
from wakeline.records.versions import Head, Version, head_id
from wakeline.registry.view import View
from wakeline.storage.store import AnyOf, Condition, Query, Where


async def _early_commits(view: View, lineage_id: str) -> tuple[set[str], set[str]]:
    """The large commits that wrote a version of a lineage: those that happened, and those that did not."""
    where = [Where("lineage_id", "eq", lineage_id), Where("early", "eq", True)]
    ids = {version.commit_id for version in await view.store.find(Version, Query(view.tenant, where))}
    happened = set(await view.store.get(Commit, view.tenant, ids)) if ids else set()
    return happened, ids - happened


async def versions_query(view: View, lineage_id: str, root_id: str) -> Query:
    """The versions of a lineage, newest first. A branch sees those of its parent up to where it took the root over."""
    alternatives: list[list[Condition]] = []
    bound: list[Condition] = []
    ids = [head_id(branch_id, root_id) for branch_id in view.chain[:-1]]
    overlay = await view.store.get(Head, view.tenant, ids) if ids else {}
    for branch_id in view.chain:
        alternatives.append([Where("branch_id", "eq", branch_id), *bound])
        if head := overlay.get(head_id(branch_id, root_id)):
            start = (await view.store.get(Version, view.tenant, [head.base_ecs_id or ""])).get(head.base_ecs_id or "")
            # A root's version is written after those of its children.
            bound.append(Where("order", "lte", start.order if start else 0))
    _, lost = await _early_commits(view, lineage_id)
    where: list[Condition] = [Where("lineage_id", "eq", lineage_id), AnyOf(alternatives)]
    where += [Where("commit_id", "ne", id) for id in lost]
    return Query(view.tenant, where, ordered=True, descending=True)


async def commits_query(view: View, lineage_id: str | None = None, author: str | None = None) -> Query:
    """The commits that were made on the view's own branch, newest first."""
    where: list[Condition] = [Where("branch_id", "eq", view.branch_id)]
    if author is not None:
        where.append(Where("author", "eq", author))
    if lineage_id is not None:
        large, _ = await _early_commits(view, lineage_id)
        named = Where("lineage_ids", "eq", lineage_id)
        where.append(AnyOf([[named], [Where("id", "in", list(large))]]) if large else named)
    return Query(view.tenant, where, ordered=True, descending=True)


async def version_ids(view: View, lineage_id: str) -> list[str]:
    """The ids of all of a lineage's versions, oldest first."""
    head = (await view.locate({lineage_id: None})).get(lineage_id)
    query = await versions_query(view, lineage_id, head.root_id) if head else None
    return [version.id for version in await view.store.find(Version, replace(query, descending=False))] if query else []
