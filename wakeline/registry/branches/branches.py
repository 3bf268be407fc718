"""This module creates, reviews, merges and discards branches."""

from contextlib import suppress
from dataclasses import dataclass

from wakeline.entities.codec.render import HiddenEntities
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Forest
from wakeline.errors import LimitExceeded
from wakeline.records.commits import Branch, BranchStatus, CommitKind
from wakeline.records.versions import Head
from wakeline.registry.branches.as_of import merged_head
from wakeline.registry.branches.merge_plan import MergePlan, MergeReport, carry_out
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import next_revision
from wakeline.registry.commit.new_owners import require_own_merged_roots
from wakeline.registry.commit.participant import CommitResult
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Stale, Store

MAX_BRANCH_DEPTH = 64


def new_branch(view: View) -> Branch:
    """Return the record of a new branch off the view's branch. The caller must store it."""
    view.require_open()
    if len(view.chain) > MAX_BRANCH_DEPTH:
        raise LimitExceeded(f"Branches can lie {MAX_BRANCH_DEPTH} deep. Branch off one that is nearer the main data")
    return Branch(tenant=view.tenant, id=new_id(), owner=view.principal.user, ancestors=view.chain)


async def _changeset(view: View, overlay: list[Head]) -> Changeset:
    """Return a branch's changes as one changeset, from the versions that it took over to those that it has now."""
    changed = [head for head in overlay if head.ecs_id != head.base_ecs_id]
    versions = await view.versions(id for head in changed for id in (head.base_ecs_id, head.ecs_id) if id)
    base = {head.lineage_id: versions[head.base_ecs_id] for head in changed if head.base_ecs_id in versions}
    # The caller may still review a root that the branch gives to another owner, or creates for another owner.
    own = (head.ecs_id for head in changed if head.lineage_id in base or head.base_ecs_id is None)
    given = [id for id in own if id and id not in versions]
    if given:
        versions |= await view.unrestricted.versions(given)
    return Changeset(base, {head.lineage_id: versions[head.ecs_id] for head in changed if head.ecs_id in versions})


async def branch_changes(view: View) -> list[Change]:
    """Return the changes that the view's branch has made to each root since it took that root over."""
    changeset = await _changeset(view, await view.overlay())
    return diff_trees(changeset.base.values(), changeset.proposed.values(), view.visibility)


@dataclass(frozen=True)
class _BranchMerge(MergePlan):
    """A plan whose bookkeeping empties the branch that it merges."""

    store: Store

    async def write(self, result: CommitResult) -> None:
        await self.store.write(self.bookkeeping + result.batch)  # Merged heads must be ordered before the commit.


async def merge_branch(
    view: View,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
    *,
    author: str | None = None,
    by_client: bool = False,
) -> MergeReport:
    """Merge the view's branch into its parent, and empty the branch in the same transaction.

    A merge `by_client` raises `Forbidden` if it would bring a root that a client made for another owner.
    """

    async def plan() -> MergePlan | None:
        current = await view.on(view.branch_id)
        current.require_open()
        if current.branch is None:
            return None
        overlay = await current.overlay()
        if not overlay:
            return None
        # Ownership is checked later, by the commit, against the parent's heads.
        changeset = await _changeset(current.unrestricted, overlay)
        if by_client:
            await require_own_merged_roots(current, changeset)
        emptying = Batch(
            deletes=[Address.of(head) for head in overlay],
            inserts=[merged_head(head, current.branch) for head in overlay],
            updates=[next_revision(current.branch)],
        )
        twice = _held_twice(changeset.base, view) or _held_twice(changeset.proposed, view)
        cause = Cause(CommitKind.MERGE, author, merges=view.branch_id)
        return _BranchMerge([changeset], cause, emptying, twice, view.store)

    return await carry_out(await view.on(view.chain[1]), plan, policy, dry_run)


def _held_twice(roots: Forest, view: View) -> list[Conflict]:
    """Return a conflict for each entity that stands in two of these roots.

    That happens when a fork of a branch has pinned one root before a move between the two, and the other after it.
    """
    reason = "is in two roots on this branch"
    hidden = HiddenEntities(view.visibility)
    seen: set[str] = set()
    conflicts = []
    for root in roots.values():
        for location in NodeLocation(root).walk():
            if location.node.lineage_id in seen:
                conflicts.append(Conflict._at(location, (), reason, ABSENT, ABSENT, location.node, hidden=hidden))
            seen.add(location.node.lineage_id)
    return conflicts


async def discard_branch(view: View) -> None:
    """Close the view's branch. Its data stays readable, but can no longer be changed or merged."""
    while True:
        branch = (await view.on(view.branch_id)).branch
        if branch is None or branch.status is not BranchStatus.OPEN:
            return
        with suppress(Stale):
            await view.store.write(Batch(updates=[next_revision(branch, status=BranchStatus.DISCARDED)]))
