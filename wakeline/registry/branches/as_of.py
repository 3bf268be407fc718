"""Which version of a root a branch saw at an earlier place in the store's order.

Commits tell most of that. But a merge deletes the branch's heads, so it leaves a receipt for each: a head on no real
branch, whose order says when the branch went back to reading that root from its parent.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from wakeline.records.commits import Branch, Commit
from wakeline.records.versions import MAIN, Head, head_id
from wakeline.registry.read.view import View
from wakeline.storage.store import AnyOf, Query, Where


class _Event(NamedTuple):
    """A commit or a merge that changed what a branch holds of a root."""

    order: int
    before: str | None
    after: str | None = None
    merged: bool = False


def _merged(branch_id: str) -> str:
    return f"{branch_id}/merged"


def receipt(head: Head, branch: Branch) -> Head:
    """What a merge keeps of a branch's head: its version, but none of its values."""
    return Head(
        tenant=head.tenant,
        id=head_id(f"{_merged(branch.id)}/{branch.revision}", head.lineage_id),
        branch_id=_merged(branch.id),
        lineage_id=head.lineage_id,
        type=head.type,
        root_id=head.root_id,
        ecs_id=None,
        base_ecs_id=head.ecs_id,
    )


async def versions_then(view: View, root_ids: Collection[str], order: int) -> dict[str, str | None]:
    """The version of each of these roots that the view saw, or None where it was no root."""
    chain = view.chain
    # Heads are read first, so that whatever moves one meanwhile is among the events.
    heads = await view.store.get(Head, view.tenant, [head_id(branch_id, id) for branch_id in chain for id in root_ids])
    events = await _events(view, list(root_ids), order)

    def seen(id: str, depth: int, order: int) -> str | None:
        if depth == len(chain):
            return None
        own, head = events[chain[depth], id], heads.get(head_id(chain[depth], id))
        if earlier := [event for event in own if event.order <= order]:
            return seen(id, depth + 1, order) if earlier[-1].merged else earlier[-1].after
        if not own:
            return head.ecs_id if head and head.root_id == id else seen(id, depth + 1, order)
        # A first commit starts from the parent's version, unless the root was pinned when the branch was made.
        first = own[0]
        pinned = chain[depth] == MAIN or first.merged or first.before != seen(id, depth + 1, first.order)
        return first.before if pinned else seen(id, depth + 1, order)

    return {id: seen(id, 0, order) for id in root_ids}


async def _events(view: View, root_ids: list[str], order: int) -> dict[tuple[str, str], list[_Event]]:
    """By branch and root, oldest first. Of the main data, only those after `order` are needed."""
    events: dict[tuple[str, str], list[_Event]] = defaultdict(list)
    later_on_main = [Where("branch_id", "eq", MAIN), Where("order", "gt", order)]
    where = AnyOf([later_on_main, [Where("branch_id", "in", view.chain[:-1])]])
    for commit in await view.store.find(Commit, Query(view.tenant, [Where("lineage_ids", "in", root_ids), where])):
        for root in commit.roots:
            events[commit.branch_id, root.lineage_id].append(_Event(commit.order, root.before, root.after))
    if branch_ids := {_merged(id): id for id in view.chain[:-1]}:
        query = Query(view.tenant, [Where("lineage_id", "in", root_ids), Where("branch_id", "in", list(branch_ids))])
        for head in await view.store.find(Head, query):
            own = events[branch_ids[head.branch_id], head.lineage_id]
            if head.root_id == head.lineage_id or any(event.order < head.order for event in own):  # Not a mere child.
                own.append(_Event(head.order, head.base_ecs_id, merged=True))
    for own in events.values():
        own.sort(key=lambda event: event.order)
    return events
