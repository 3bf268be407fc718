"""Reverts as threads see them: an event, a note for the model, and the calls that cannot be taken back."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import Busy, Invalid, NotFound
from wakeline.records import log
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role
from wakeline.records.text import compact, cut_for_model
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.branches.revert import Flips, Witness, commits_by_id, revert
from wakeline.registry.commit.commit import CommitResult
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch, Stale
from wakeline.threads.fold.entries import TurnEntry, message_id, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.tools.call.standalone import invocations

OpenThreadLog = Callable[[str], Awaitable[ThreadLog | None]]
_UNDONE = "A person undid what these earlier tool calls changed, so their results no longer hold:"
_REDONE = "A person restored what these earlier tool calls changed:"


async def revert_turn(
    view: View,
    thread_log: ThreadLog,
    turn: TurnEntry,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
) -> MergeReport:
    """Undo the commits of a turn that has finished."""
    if turn.end is None and not dry_run:
        raise Busy("This turn has not finished. Wait for it or cancel it, then revert it")
    return await _revert_turn(view, thread_log, turn, policy, dry_run, None)


async def roll_back(view: View, thread_log: ThreadLog, turn: TurnEntry) -> str | None:
    """Undo the commits of a turn that was interrupted to that end. If that cannot be done, say why."""
    try:
        report = await _revert_turn(view, thread_log, turn, ConflictPolicy.FAIL, False, turn.rollback_by)
    except (Invalid, NotFound) as error:
        return f"Its changes were not rolled back: {error}"
    clashes = "; ".join(conflict.message for conflict in report.conflicts[:5])
    return None if report.ok else cut_for_model(f"Its changes were not rolled back: {clashes}. Revert it with a policy")


async def _revert_turn(
    view: View, thread_log: ThreadLog, turn: TurnEntry, policy: ConflictPolicy, dry_run: bool, author: str | None
) -> MergeReport:
    async def same_thread_log(_: str) -> ThreadLog:
        return thread_log

    report = await revert(
        view, turn.commit_ids, policy, dry_run, author=author, witness=_witness(view, same_thread_log)
    )
    external = [call.execution for step in turn.steps for call in step.calls if call.execution.external]
    return replace(report, irreversible=external)


async def revert_commit(
    view: View,
    open_thread_log: OpenThreadLog,
    commit: Commit,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
    author: str | None = None,
) -> MergeReport:
    """Undo one commit, telling the thread whose tool call this takes back or brings back."""
    report = await revert(view, [commit.id], policy, dry_run, author=author, witness=_witness(view, open_thread_log))
    execution = await _execution(view, open_thread_log, commit.tool_execution_id) if commit.tool_execution_id else None
    return replace(report, irreversible=[execution] if execution and execution.external else [])


async def _execution(view: View, open_thread_log: OpenThreadLog, id: str) -> ToolExecution | None:
    if thread_id_of(id) == id:
        return next((execution for execution, _ in (await invocations(view, [id])).values()), None)
    thread_log = await open_thread_log(thread_id_of(id))
    return thread_log.projection.calls[id].execution if thread_log and id in thread_log.projection.calls else None


def _witness(view: View, open_thread_log: OpenThreadLog) -> Witness:
    async def write(commit_result: CommitResult, flips: Flips, batch: Batch) -> None:
        # A revert takes back one commit or one turn, so all of these are from one turn.
        flipped = [(commit, by) for commit, by in reversed(flips) if commit.turn_id]
        turn_id = flipped[0][0].turn_id or "" if flipped else ""
        thread_log = await open_thread_log(thread_id_of(turn_id)) if turn_id else None
        if thread_log is None or thread_log.projection.deleted or commit_result.commit is None:
            return await view.store.write(batch)
        undone, turn = any(by for _, by in flipped), thread_log.projection.turns[turn_id]
        ids = {commit.id for commit, _ in flipped}
        records: list[log.LogRecord] = []
        if undone and all(each.reverted_by for each in await commits_by_id(view, list(set(turn.commit_ids) - ids))):
            records.append(log.TurnReverted(turn_id=turn.id, commit_id=commit_result.commit.id))
        text = _note(turn, ids, undone, bool(commit_result.conflicts))
        records.append(log.MessageAdded(message=Message(Role.SYSTEM, text, id=message_id(turn.id))))
        try:
            await thread_log.append(lambda _: records, batch)
        except NotFound:  # The thread was deleted just now, so the next attempt does without it.
            raise Stale from None

    return write


def _note(turn: TurnEntry, commit_ids: set[str], undone: bool, in_part: bool) -> str:
    calls = [call.execution for step in turn.steps for call in step.calls if commit_ids.intersection(call.commit_ids)]
    lines = [f"- {call.tool} {compact(call.arguments)[:200]}" for call in calls] or ["- edits beside the tool calls"]
    caveat = ["Some of those values were edited in between, so read them again."] if in_part else []
    return cut_for_model("\n".join([_UNDONE if undone else _REDONE, *lines, *caveat]))
