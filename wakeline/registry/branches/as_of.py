"""This module works out which version of a root a branch saw at an earlier point in the store's order.

Commits give most of the answer. But a merge deletes the branch's heads, so it leaves a *merged head* for each: a head
on no real branch, whose order says when the branch went back to reading that root from its parent.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from wakeline.records.commits import Branch, Commit
from wakeline.records.versions import MAIN, Head, head_id
from wakeline.registry.read.view import View
from wakeline.storage.store import AnyOf, Query, Where


class _Event(NamedTuple):
    """A commit or a merge that changed which version of a root a branch holds."""

    order: int
    before: str | None
    after: str | None = None
    merged: bool = False


def _merged_branch(branch_id: str) -> str:
    """Return the made-up branch id under which a branch's merged heads are stored."""
    return f"{branch_id}/merged"


def merged_head(head: Head, branch: Branch) -> Head:
    """Build the record that a merge leaves for a head which it deletes. It names the version, but holds no values."""
    return Head(
        tenant=head.tenant,
        id=head_id(f"{_merged_branch(branch.id)}/{branch.revision}", head.lineage_id),
        branch_id=_merged_branch(branch.id),
        lineage_id=head.lineage_id,
        type=head.type,
        root_id=head.root_id,
        ecs_id=None,
        base_ecs_id=head.ecs_id,
    )


async def versions_then(view: View, root_ids: Collection[str], order: int) -> dict[str, str | None]:
    """Return the version id that each root had in this view at `order`, or None if it was not a root then."""
    chain = view.chain
    # Heads are read first, so that any write which moves a head meanwhile is among the events.
    heads = await view.store.get(Head, view.tenant, [head_id(branch_id, id) for branch_id in chain for id in root_ids])
    events = await _events(view, list(root_ids), order)

    def seen(id: str, depth: int, order: int) -> str | None:
        """Return the version of a root that the branch `chain[depth]` saw at `order`."""
        if depth == len(chain):
            return None
        own = events[chain[depth], id]
        head = heads.get(head_id(chain[depth], id))
        if earlier := [event for event in own if event.order <= order]:
            if earlier[-1].merged:
                return seen(id, depth + 1, order)
            return earlier[-1].after
        if not own:
            if head and head.root_id == id:
                return head.ecs_id
            return seen(id, depth + 1, order)
        # A first commit starts from the parent's version, unless the root was pinned when the branch was made.
        first = own[0]
        pinned = chain[depth] == MAIN or first.merged or first.before != seen(id, depth + 1, first.order)
        if pinned:
            return first.before
        return seen(id, depth + 1, order)

    return {id: seen(id, 0, order) for id in root_ids}


async def _events(view: View, root_ids: list[str], order: int) -> dict[tuple[str, str], list[_Event]]:
    """Return the events of these roots by branch id and root id, oldest first.

    For the main data, only the events after `order` are read.
    """
    events: dict[tuple[str, str], list[_Event]] = defaultdict(list)
    later_on_main = [Where("branch_id", "eq", MAIN), Where("order", "gt", order)]
    where = AnyOf([later_on_main, [Where("branch_id", "in", view.chain[:-1])]])
    for commit in await view.store.find(Commit, Query(view.tenant, [Where("lineage_ids", "in", root_ids), where])):
        for root in commit.roots:
            events[commit.branch_id, root.lineage_id].append(_Event(commit.order, root.before, root.after))
    if branch_ids := {_merged_branch(id): id for id in view.chain[:-1]}:
        query = Query(view.tenant, [Where("lineage_id", "in", root_ids), Where("branch_id", "in", list(branch_ids))])
        for head in await view.store.find(Head, query):
            own = events[branch_ids[head.branch_id], head.lineage_id]
            # The merged head of an entity that was only ever a child on the branch is no event.
            if head.root_id == head.lineage_id or any(event.order < head.order for event in own):
                own.append(_Event(head.order, head.base_ecs_id, merged=True))
    for own in events.values():
        own.sort(key=lambda event: event.order)
    return events
