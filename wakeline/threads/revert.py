"""Reverting a turn or a commit so that the affected threads learn of it.

The registry undoes the data. This module adds an event and a note for the model to each thread's log, and lists the
calls to outside systems, which cannot be taken back.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import Busy, Invalid, NotFound
from wakeline.records import log
from wakeline.records.commits import Commit
from wakeline.records.executions import ToolExecution
from wakeline.records.messages import Message, Role
from wakeline.records.text import compact, cut_for_model
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.branches.revert import Flips, commits_by_id, revert
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.read.view import View
from wakeline.storage.store import Stale
from wakeline.threads.fold.entries import TurnEntry, message_id, thread_id_of
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.thread_log import ThreadLog, append_together
from wakeline.tools.call.standalone import load_invocations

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
    """Undo the commits of a turn. Raise `Busy` if the turn has not finished, unless this is a dry run."""
    if turn.end is None and not dry_run:
        raise Busy("This turn has not finished. Wait for it or cancel it, then revert it")
    return await _revert_turn(view, thread_log, turn, policy, dry_run, None)


async def roll_back(view: View, thread_log: ThreadLog, turn: TurnEntry) -> str | None:
    """Undo the commits of a turn that was cancelled with a rollback. Return None, or the reason why that failed."""
    try:
        report = await _revert_turn(view, thread_log, turn, ConflictPolicy.FAIL, False, turn.rollback_by)
    except (Invalid, NotFound) as error:
        return f"Its changes were not rolled back: {error}"
    if report.ok:
        return None
    clashes = "; ".join(conflict.message for conflict in report.conflicts[:5])
    return cut_for_model(f"Its changes were not rolled back: {clashes}. Revert it with a policy")


async def _revert_turn(
    view: View, thread_log: ThreadLog, turn: TurnEntry, policy: ConflictPolicy, dry_run: bool, author: str | None
) -> MergeReport:
    async def same_thread_log(id: str) -> ThreadLog | None:
        return thread_log if id == thread_log.thread.id else None  # A guest's commits name its host's turn.

    note = _NoteToThreads(view, same_thread_log)
    report = await revert(view, turn.commit_ids, policy, dry_run, author=author, participant=note)
    return replace(report, irreversible=turn.external_calls)


async def revert_commit(
    view: View,
    open_thread_log: OpenThreadLog,
    commit: Commit,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
    author: str | None = None,
) -> MergeReport:
    """Undo one commit. If that takes back or restores the edits of turns, as for a merge, tell their threads."""
    note = _NoteToThreads(view, open_thread_log)
    report = await revert(view, [commit.id], policy, dry_run, author=author, participant=note)
    irreversible = []
    if commit.tool_execution_id:
        execution = await _find_execution(view, open_thread_log, commit.tool_execution_id)
        if execution and execution.external:
            irreversible.append(execution)
    if commit.turn_id and (thread_log := await open_thread_log(thread_id_of(commit.turn_id))):
        turn = thread_log.projection.turns.get(commit.turn_id)
        for guest in turn.guest_reports if turn else ():
            irreversible += [each for each in guest.external if each.outcome and each.outcome.commit_id == commit.id]
    return replace(report, irreversible=irreversible)


async def _find_execution(view: View, open_thread_log: OpenThreadLog, id: str) -> ToolExecution | None:
    """Return the tool execution with an id, whether it was made in a thread or outside any, or None if it is gone."""
    thread_id = thread_id_of(id)
    if thread_id == id:  # The id starts with no thread's id, so the call was made outside any thread.
        found = await load_invocations(view, [id])
        return found[id][0] if id in found else None
    thread_log = await open_thread_log(thread_id)
    if thread_log is None or id not in thread_log.projection.calls:
        return None
    return thread_log.projection.calls[id].execution


@dataclass(frozen=True)
class _NoteToThreads(Participant):
    """Stores a revert in one transaction with a note in the log of each affected thread."""

    view: View
    open_thread_log: OpenThreadLog

    async def write(self, result: CommitResult) -> None:
        flips_by_thread: dict[str, Flips] = defaultdict(list)
        for commit, reverted_by in reversed(result.flips):
            if commit.turn_id:
                flips_by_thread[thread_id_of(commit.turn_id)].append((commit, reverted_by))
        records = {}
        for thread_id, flips in flips_by_thread.items():
            thread_log = await self.open_thread_log(thread_id)
            if thread_log and not thread_log.projection.deleted:
                records[thread_log] = await self._records(thread_log.projection, flips, result)
        try:
            await append_together(self.view.store, records, result.batch)
        except NotFound:  # A thread was deleted just now. `Stale` has the revert tried again, then without that note.
            raise Stale from None

    async def _records(self, projection: ThreadProjection, flips: Flips, result: CommitResult) -> list[log.LogRecord]:
        """Return an event for each of a thread's turns that is now wholly undone, and then the note for its model."""
        assert result.commit is not None
        commit_ids = {commit.id for commit, _ in flips}
        turns = [projection.turns[id] for id in dict.fromkeys(commit.turn_id or "" for commit, _ in flips)]
        undone = any(reverted_by for _, reverted_by in flips)  # Otherwise an earlier revert is being undone.
        records: list[log.LogRecord] = []
        if undone:
            for turn in turns:
                other_commits = await commits_by_id(self.view, list(set(turn.commit_ids) - commit_ids))
                if all(commit.reverted_by for commit in other_commits):
                    records.append(log.TurnReverted(turn_id=turn.id, commit_id=result.commit.id))
        text = _note(turns, commit_ids, undone, in_part=bool(result.conflicts))
        records.append(log.MessageAdded(message=Message(Role.SYSTEM, text, id=message_id(turns[-1].id))))
        return records


def _note(turns: list[TurnEntry], commit_ids: set[str], undone: bool, in_part: bool) -> str:
    """Return the text that tells the model which tool calls of these turns had their edits undone or restored."""
    steps = [step for turn in turns for step in turn.steps]
    reports = [report for turn in turns for report in turn.guest_reports]
    through_guests = {report.call_id for report in reports if commit_ids.intersection(report.commit_ids)}
    calls = [
        call.execution
        for step in steps
        for call in step.calls
        if commit_ids.intersection(call.commit_ids) or call.call.id in through_guests
    ]
    lines = [_UNDONE if undone else _REDONE]
    lines += [f"- {call.tool} {compact(call.arguments)[:200]}" for call in calls]
    if not calls:
        lines.append("- edits beside the tool calls")
    if in_part:
        lines.append("Some of those values were edited in between, so read them again.")
    return cut_for_model("\n".join(lines))
