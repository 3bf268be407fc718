"""This module finds the commits whose edits a branch merge brought to the parent."""

from wakeline.records.commits import Commit, CommitKind
from wakeline.registry.read.view import View
from wakeline.storage.store import Query, Where


async def carried_by(view: View, merge: Commit) -> list[Commit]:
    """Return the commits that a merge carried, with those of the merges among them, newest first.

    Reverts are left out, and so are the commits that they had undone by the time of the merge.
    """
    carried = []
    undone: set[str] = set()
    pending = await _since_previous_merge(view, merge)
    while pending:
        commit = pending.pop()
        if commit.id not in undone:
            undone.update(commit.reverts)
            pending += await _since_previous_merge(view, commit)
            if not commit.reverts:
                carried.append(commit)
    return carried


async def _since_previous_merge(view: View, merge: Commit) -> list[Commit]:
    """Return the commits on a merge's branch between its previous merge and this one, oldest first."""
    if merge.merges is None:
        return []
    earlier = Where("order", "lt", merge.order)
    merges = [Where("branch_id", "eq", merge.branch_id), Where("kind", "eq", CommitKind.MERGE)]
    merges += [Where("merges", "eq", merge.merges), earlier]
    on_branch = [Where("branch_id", "eq", merge.merges), earlier]
    for previous in await view.store.find(Commit, Query(view.tenant, merges, ordered=True, descending=True, limit=1)):
        on_branch.append(Where("order", "gt", previous.order))
    return await view.store.find(Commit, Query(view.tenant, on_branch, ordered=True))
