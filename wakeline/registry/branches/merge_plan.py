"""Reverts and branch merges both run as a merge plan, which can be previewed and which reports its conflicts."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from wakeline.entities.merge.conflicts import Conflict, ConflictError, ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.versions import MAIN
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import ATTEMPTS, Contended, back_off, commit
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.rebase import rebase
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch


@dataclass(frozen=True, slots=True)
class MergeReport:
    """A report of what a revert or a branch merge did, or of what it would do in a dry run."""

    ok: bool = True
    """False if conflicts kept anything from being written."""
    commit: Commit | None = None
    """The commit that was made. It is None in a dry run, and if nothing changed."""
    changes: list[Change] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    """The conflicts that blocked the merge, or that the conflict policy settled."""
    irreversible: list[ToolExecution] = field(default_factory=list)
    """The calls of external tools, whose effects a revert cannot undo."""
    branch_id: str = MAIN
    """The id of the branch that receives the changes. It is empty for the main data."""


@dataclass(frozen=True)
class MergePlan(Participant):
    """Changesets to merge, with the `bookkeeping` writes that go into the same transaction.

    The bookkeeping's updates also fail the transaction if the plan has gone out of date.
    """

    changesets: Sequence[Changeset]
    cause: Cause
    bookkeeping: Batch
    conflicts: Sequence[Conflict]
    """The conflicts that were found while planning, before any merge."""

    @property
    def expectations(self) -> list[object]:
        """The stored values that this plan expects to be unchanged, each with the address of its record."""
        return [(update.address, update.expected) for update in self.bookkeeping.updates]


async def carry_out(
    view: View, make_plan: Callable[[], Awaitable[MergePlan | None]], policy: ConflictPolicy, dry_run: bool
) -> MergeReport:
    """Make a plan and commit it, or preview it in a dry run. Plan again whenever another writer gets there first.

    Conflicts are reported, not raised. `make_plan` returns None when there is nothing to do.
    """
    plan = await make_plan()
    policy = ConflictPolicy(policy)
    for attempt in range(ATTEMPTS):
        if plan is None:
            return MergeReport()
        try:
            return await _attempt(view, plan, policy, dry_run)
        except Contended:
            await back_off(attempt)
            plan = await make_plan()
        except ConflictError as error:
            tried = plan
            plan = await make_plan()
            # If the plan has changed, the conflict may be with a duplicate of this request, so it is tried again.
            if plan and plan.expectations == tried.expectations:
                return MergeReport(ok=False, conflicts=[*plan.conflicts, *error.conflicts], branch_id=view.branch_id)
    raise Contended


async def _attempt(view: View, plan: MergePlan, policy: ConflictPolicy, dry_run: bool) -> MergeReport:
    """Try a plan once. Raise `Contended` if another writer got there first, and `ConflictError` if the merge fails."""
    refused = bool(plan.conflicts) and policy is ConflictPolicy.FAIL
    if dry_run or refused:
        view.require_open()
        rebased = await rebase(view, plan.changesets, policy, cause=plan.cause)
        commit_result = CommitResult(None, rebased.current, rebased.result, rebased.conflicts, Batch())
    else:
        commit_result = await commit(view, plan.changesets, plan.cause, policy, plan, attempts=1)
    changes = []
    if not refused:
        changes = diff_trees(commit_result.before.values(), commit_result.after.values(), view.visibility)
    return MergeReport(
        ok=not refused,
        commit=commit_result.commit,
        changes=changes,
        conflicts=[*plan.conflicts, *commit_result.conflicts],
        branch_id=view.branch_id,
    )
