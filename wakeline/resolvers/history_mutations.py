"""Mutations that revert commits, merge or discard branches, and purge entities."""

from functools import partial

from strawberry import ID

from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import errors_under
from wakeline.registry.branches.branches import discard_branch, merge_branch
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.branches.purge import purge
from wakeline.schema.commits import Branch, Change, Commit, Conflict
from wakeline.schema.decorators import object_type
from wakeline.schema.payloads import DeletePayload, ErrorCode, MergePayload, UserError, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.steps import ToolExecution
from wakeline.schema.turns import Turn
from wakeline.threads.revert import revert_commit, revert_turn


async def _payload(info: Info, report: MergeReport) -> MergePayload:
    """Build the payload for the report of a revert or a merge."""
    reader = Reader(info)
    errors = []
    if not report.ok:
        clashes = "; ".join(conflict.message for conflict in report.conflicts[:5])
        refusal = f"{clashes}. Nothing was changed. Edit these, or choose onConflict: KEEP_CURRENT or OVERWRITE"
        errors.append(UserError(code=ErrorCode.CONFLICT, message=refusal, field=None))
    # The thread of an agent that the turn's own code called is not stored, so its calls cannot be loaded.
    external = [
        await ToolExecution.load(reader, each.id) or ToolExecution.alone(reader, each, report.branch_id)
        for each in report.irreversible
    ]
    return MergePayload(
        commit=Commit.of(reader, report.commit) if report.commit else None,
        changes=Change.all(reader, report.branch_id, report.changes),
        conflicts=Conflict.all(reader, report.branch_id, report.conflicts),
        irreversible=external,
        errors=errors,
    )


def _reader_with_scope(info: Info, scope: str) -> Reader:
    reader = Reader(info)
    reader.principal.require(scope)
    return reader


@object_type
class HistoryMutations:
    """The mutations that act on history."""

    @mutation
    async def turn_revert(
        self, info: Info, turn_id: ID, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergePayload:
        """Undoes a turn's commits in one new commit, keeping other people's edits. The thread's model is told."""
        reader = _reader_with_scope(info, "entities:write")
        with errors_under("turnId"):
            turn = await Turn.require(reader, turn_id)
            await reader.steerable_thread_log(turn.thread_log.thread.id)
        report = await revert_turn(reader.main, turn.thread_log, turn.entry, on_conflict, dry_run)
        return await _payload(info, report)

    @mutation
    async def commit_revert(
        self, info: Info, commit_id: ID, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergePayload:
        """Undoes a commit on its branch, or on the branch that it was merged into. To redo, revert the revert."""
        reader = _reader_with_scope(info, "entities:write")
        with errors_under("commitId"):
            commit = (await Commit.require(reader, commit_id)).record
        # The log of any user's thread is read, because the thread's model is told of a revert whoever makes it.
        find_thread_log = partial(reader.runtime.hub.thread_log, reader.main.tenant)
        report = await revert_commit(reader.main, find_thread_log, commit, on_conflict, dry_run)
        return await _payload(info, report)

    @mutation
    async def branch_merge(
        self, info: Info, branch_id: ID, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False
    ) -> MergePayload:
        """Commits a branch's changes to its parent. The branch is then empty, and stays open."""
        with errors_under("branchId"):
            view = (await Branch.require(_reader_with_scope(info, "entities:write"), branch_id)).view
        return await _payload(info, await merge_branch(view, on_conflict, dry_run, by_client=True))

    @mutation
    async def branch_discard(self, info: Info, branch_id: ID) -> DeletePayload:
        """Closes a branch for good. The branch stays readable, and its parent does not change."""
        with errors_under("branchId"):
            await discard_branch((await Branch.require(Reader(info), branch_id)).view)
        return DeletePayload(deleted_id=branch_id)

    @mutation
    async def entity_purge(self, info: Info, lineage_id: ID) -> DeletePayload:
        """Erases a root and its history for good. Admins only. Use threadDelete for threads that quote the root."""
        with errors_under("lineageId"):
            await purge(_reader_with_scope(info, "admin").main, lineage_id)
        return DeletePayload(deleted_id=lineage_id)
