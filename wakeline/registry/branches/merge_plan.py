"""What reverts and branch merges share: a merge onto today's heads that can be previewed, and reports its conflicts."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from wakeline.entities.merge.conflicts import Conflict, ConflictError, ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.versions import MAIN
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import ATTEMPTS, CommitResult, Contended, back_off, commit
from wakeline.registry.commit.rebase import rebase
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch


@dataclass(frozen=True, slots=True)
class MergeReport:
    """What a revert or a branch merge did, or in a dry run would do."""

    ok: bool = True
    """False if conflicts kept anything from being written."""
    commit: Commit | None = None
    """None in a dry run, and if nothing changed."""
    changes: list[Change] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    """Those that are in the way, or that the policy settled."""
    irreversible: list[ToolExecution] = field(default_factory=list)
    """Calls of external tools, whose effects a revert leaves as they are."""
    branch_id: str = MAIN
    """Where it happens. Empty for the main data."""


@dataclass(frozen=True, slots=True)
class MergePlan:
    """Changesets to merge, with the bookkeeping that is written with them and checks that the plan still holds."""

    changesets: Sequence[Changeset]
    cause: Cause
    bookkeeping: Batch
    write: Callable[[CommitResult, Batch], Awaitable[None]]
    conflicts: Sequence[Conflict] = ()
    """Those that are known beforehand."""

    @property
    def basis(self) -> list[object]:
        """What it takes to be so."""
        return [(update.address, update.expected) for update in self.bookkeeping.updates]


async def carry_out(
    view: View, make_plan: Callable[[], Awaitable[MergePlan | None]], policy: ConflictPolicy, dry_run: bool
) -> MergeReport:
    """Merge what a plan says, with a new plan whenever another writer got there first."""
    plan, policy = await make_plan(), ConflictPolicy(policy)
    for attempt in range(ATTEMPTS):
        if plan is None:
            return MergeReport()
        try:
            return await _attempt(view, plan, policy, dry_run)
        except Contended:
            await back_off(attempt)
            plan = await make_plan()
        except ConflictError as error:
            tried, plan = plan, await make_plan()
            if plan and plan.basis == tried.basis:  # Otherwise it may have clashed with its own twin.
                return MergeReport(ok=False, conflicts=[*plan.conflicts, *error.conflicts], branch_id=view.branch_id)
    raise Contended


async def _attempt(view: View, plan: MergePlan, policy: ConflictPolicy, dry_run: bool) -> MergeReport:
    refused = bool(plan.conflicts) and policy is ConflictPolicy.FAIL
    if dry_run or refused:
        view.require_open()
        rebased = await rebase(view, plan.changesets, policy, undoing=bool(plan.cause.reverts))
        commit_result = CommitResult(None, rebased.current, rebased.result, rebased.conflicts, Batch())
    else:
        commit_result = await commit(
            view, plan.changesets, plan.cause, policy, lambda it: plan.write(it, plan.bookkeeping), 1
        )
    changes = [] if refused else diff_trees(commit_result.before.values(), commit_result.after.values(), view.catalog)
    return MergeReport(
        not refused, commit_result.commit, changes, [*plan.conflicts, *commit_result.conflicts], [], view.branch_id
    )
