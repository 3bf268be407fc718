"""Making, reviewing, merging and discarding branches."""

from contextlib import suppress

from wakeline.entities.codec.render import Hidden
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.values.entity import new_id
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Forest
from wakeline.errors import LimitExceeded
from wakeline.records.commits import Branch, BranchStatus, CommitKind
from wakeline.records.versions import Head
from wakeline.registry.branches.as_of import receipt
from wakeline.registry.branches.merge_plan import MergePlan, MergeReport, carry_out
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import CommitResult, next_revision
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Stale

MAX_BRANCH_DEPTH = 64


def new_branch(view: View) -> Branch:
    """A branch off the view's own, yet to be stored."""
    view.require_open()
    if len(view.chain) > MAX_BRANCH_DEPTH:
        raise LimitExceeded(f"Branches can lie {MAX_BRANCH_DEPTH} deep. Branch off one that is nearer the main data")
    return Branch(tenant=view.tenant, id=new_id(), owner=view.principal.user, ancestors=view.chain)


async def _changeset(view: View, overlay: list[Head]) -> Changeset:
    changed = [head for head in overlay if head.ecs_id != head.base_ecs_id]
    versions = await view.versions(id for head in changed for id in (head.base_ecs_id, head.ecs_id) if id)
    base = {head.lineage_id: versions[head.base_ecs_id] for head in changed if head.base_ecs_id in versions}
    # What the branch gives to another owner, or makes for one, is still the caller's to review.
    own = (head.ecs_id for head in changed if head.lineage_id in base or head.base_ecs_id is None)
    given = [id for id in own if id and id not in versions]
    versions |= await view.unrestricted.versions(given) if given else {}
    return Changeset(base, {head.lineage_id: versions[head.ecs_id] for head in changed if head.ecs_id in versions})


async def branch_changes(view: View) -> list[Change]:
    """What the view's branch has changed since it took each root over."""
    changeset = await _changeset(view, await view.overlay())
    return diff_trees(changeset.base.values(), changeset.proposed.values(), view.catalog)


async def merge_branch(
    view: View, policy: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False, *, author: str | None = None
) -> MergeReport:
    """Merge the view's branch into its parent, and empty it in the same transaction."""

    async def write(commit_result: CommitResult, bookkeeping: Batch) -> None:
        await view.store.write(bookkeeping + commit_result.batch)  # So that receipts come before the commit in order.

    async def plan() -> MergePlan | None:
        now = await view.on(view.branch_id)
        now.require_open()
        if not (now.branch and (overlay := await now.overlay())):
            return None
        changeset = await _changeset(now.unrestricted, overlay)  # The parent's heads say whose each root is.
        emptying = Batch(deletes=[*map(Address.of, overlay)], updates=[next_revision(now.branch)])
        emptying.inserts += [receipt(head, now.branch) for head in overlay]
        twice = _held_twice(changeset.base, view) or _held_twice(changeset.proposed, view)
        return MergePlan([changeset], Cause(CommitKind.MERGE, author, merges=view.branch_id), emptying, write, twice)

    return await carry_out(await view.on(view.chain[1]), plan, policy, dry_run)


def _held_twice(roots: Forest, view: View) -> list[Conflict]:
    """A fork of a branch can have pinned two roots on each side of a move between them."""
    seen: set[str] = set()
    conflicts, reason, hidden = [], "is in two roots on this branch", Hidden(view.catalog)
    for place in (place for root in roots.values() for place in NodeLocation(root).walk()):
        if place.node.lineage_id in seen:
            conflicts.append(Conflict._at(place, (), reason, ABSENT, ABSENT, place.node, hidden=hidden))
        seen.add(place.node.lineage_id)
    return conflicts


async def discard_branch(view: View) -> None:
    """Close the view's branch. What it holds stays readable, and can no longer be changed or merged."""
    while (branch := (await view.on(view.branch_id)).branch) and branch.status is BranchStatus.OPEN:
        with suppress(Stale):
            await view.store.write(Batch(updates=[next_revision(branch, status=BranchStatus.DISCARDED)]))
