"""Compares the data that an approval shows with today's data, and with the data that its predecessor showed.

Both answers are derived from version ids whenever they are asked for, so the log holds no copy of them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from jsonpointer import resolve_pointer

from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.values.node import ABSENT, Node
from wakeline.entities.values.scalars import MASK
from wakeline.entities.values.sharing import lineage_of, nodes_of
from wakeline.errors import NotFound
from wakeline.records.approvals import Approval
from wakeline.records.commits import BranchStatus, Commit
from wakeline.records.threads import Thread
from wakeline.records.versions import Head
from wakeline.registry.commit.proposals import ProposalOutdated
from wakeline.registry.read.read_set import ReadsChanged
from wakeline.registry.read.view import View
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.shown_children import shown_in_arguments
from wakeline.tools.call.consent import shown_reads, shown_versions


async def requester_view(view: View, thread: Thread, entry: ApprovalEntry) -> View | None:
    """Return the view in which an approval's call runs, or None if the thread's branch has been discarded."""
    try:
        view = await replace(view, principal=entry.call.step.turn.queued.principal).on(thread.branch_id)
    except NotFound:
        return None
    if view.branch and view.branch.status is not BranchStatus.OPEN:
        return None
    return view


async def is_outdated(entry: ApprovalEntry, requester: View | None, heads: Mapping[str, Head] | None = None) -> bool:
    """Return whether an approval is pending although data that it shows has changed. Pass any `heads` just read."""
    if requester is None or not entry.pending:
        return False
    try:
        await shown_reads(entry.request, requester.catalog).check(requester, heads)
    except (ReadsChanged, ProposalOutdated):
        return True
    return False


async def changed_since(entry: ApprovalEntry, requester: View | None, viewer: View, *, approver: bool) -> list[Change]:
    """Return the changes from the versions that an approval's predecessor showed to those that the approval shows.

    Roots that the `viewer` cannot read are left out. An `approver` by scope may read the versions that were shown.
    """
    earlier = entry.supersedes
    if earlier is None:
        return []
    old = shown_versions(earlier.request.inputs)
    new = shown_versions(entry.request.inputs)
    shown = await (viewer.unrestricted if approver else viewer).versions({*old.values()} ^ {*new.values()})
    before = {id: shown[ecs_id] for id, ecs_id in old.items() if ecs_id in shown}
    after = {id: shown[ecs_id] for id, ecs_id in new.items() if ecs_id in shown}
    before = {id: root for id, root in before.items() if id in after or id not in new}
    after = {id: root for id, root in after.items() if id in before or id not in old}

    # A root that only the new run read is news if it was written after the earlier approval was requested.
    joined = {root.stamp.commit_id for id, root in after.items() if id not in old and root.stamp}
    commits = await viewer.store.get(Commit, viewer.tenant, joined) if joined else {}
    recent = {id for id, commit in commits.items() if commit.created_at >= earlier.approval.created_at}
    after = {id: root for id, root in after.items() if id in old or (root.stamp and root.stamp.commit_id in recent)}

    no_longer_read = [root for id, root in before.items() if id not in new]
    visibility = viewer.visibility
    if approver and requester:  # Only a child that both approvals show may be compared.
        first = shown_in_arguments(earlier.request, before.values(), requester.visibility)
        second = shown_in_arguments(entry.request, after.values(), requester.visibility)
        unshown = _lineages(before.values()) - first | _lineages(after.values()) - second
        visibility = visibility.granting((first | second) - unshown - _lineages(no_longer_read))
    for root in no_longer_read:
        after |= await _today(root, requester, viewer)
    changes = diff_trees(before.values(), after.values(), visibility)
    return _without_hidden_paths(changes, [*before.values(), *after.values()], visibility)


def _lineages(roots: Iterable[Node]) -> set[str]:
    return set(map(lineage_of, nodes_of(roots)))


def _without_hidden_paths(changes: list[Change], roots: list[Node], visibility: Visibility) -> list[Change]:
    """Leave out the masked changes at paths that no root's JSON has, since a path can quote a hidden dict's key."""
    masked = [change for change in changes if MASK in (change.before, change.after)]
    root_ids = {change.root_id for change in masked}
    shown = [(root.lineage_id, render(root, visibility)) for root in roots if root.lineage_id in root_ids]

    def is_shown(root_id: str, path: str) -> bool:
        return any(id == root_id and resolve_pointer(data, path, ABSENT) is not ABSENT for id, data in shown)

    hidden = {id(change) for change in masked if not is_shown(change.root_id, change.path)}
    return [change for change in changes if id(change) not in hidden]


async def _today(root: Node, requester: View | None, viewer: View) -> dict[str, Node]:
    """Return today's version of a root that the call no longer reads, or nothing if the root was deleted.

    No approver was shown that version, so a `viewer` who cannot read it gets the given root back.
    """
    id = root.lineage_id
    head = (await requester.heads([id])).get(id) if requester else None
    if head is None or head.purged:
        return {id: root}
    if head.ecs_id is None:
        return {}
    found = await viewer.version(head.ecs_id)
    return {id: found[0] if found else root}


async def with_todays_data(entry: ApprovalEntry, requester: View) -> Approval:
    """Return an approval for the app's own code, with `outdated` and `changed_since` filled in."""
    changes = await changed_since(entry, requester, requester, approver=False)
    outdated = await is_outdated(entry, requester)
    return replace(entry.approval, outdated=outdated and entry.pending, changed_since=tuple(changes))
