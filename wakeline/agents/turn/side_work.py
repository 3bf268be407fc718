"""The work that a mode's handler gives to forks and to other agents, which a replay must not repeat either.

Each such call is an operation of the handler, and its turn has the operation's name as its idempotency key. A replay
brings the other conversation to the point at which the operation ended, where the call finds its turn already done. A
fork's thread is stored, so it is only read. A conversation that lived in memory is rebuilt from the handler's log.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from wakeline.agents.env.conversation import Conversation
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.thread_writer import RunningTurn
from wakeline.agents.turn.mode_replay import ModeRun
from wakeline.agents.turn.turn_edit import TurnEdit
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.errors import TurnFailed
from wakeline.records import log
from wakeline.records.threads import Append
from wakeline.registry.branches.merge_plan import MergeReport
from wakeline.registry.branches.revert import commits_by_id
from wakeline.registry.read.view import View
from wakeline.registry.registry import Branch, EntityRegistry, registry_on
from wakeline.storage.store import Query
from wakeline.threads.log.quoting import whole_appends
from wakeline.threads.log.thread_log import catch_up, log_range
from wakeline.threads.log.turn_writer import TurnWriter

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Attempt:
    """The circumstances in which an agent is asked to do something outside its own turns."""

    key: str | None = None
    """The idempotency key for a new turn, if the caller is a mode's handler."""
    replayed: bool = False
    """Whether the work is done already, and only its result is wanted."""
    is_set_aside: Callable[[], bool] = bool
    """Returns whether the caller is to run again. A cancel then leaves the agent's turn open, for that run."""


class SideWork:
    """The operations that one run of a handler makes on other conversations than its own."""

    def __init__(self, env: AgentEnv, run: RunningTurn, turn_writer: TurnWriter, mode: ModeRun) -> None:
        self._env = env
        self._run = run
        self._writer = turn_writer
        self._mode = mode
        self._operations = mode.operations

    def fork_id(self) -> str:
        """Count a fork as an operation, and return the id of its thread, which is the same in every replay."""
        position, recorded = self._mode.next_slot("a fork", None, on_the_side=True)
        if recorded is None:
            self._operations.record_start(position, "a fork", None)
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self._key(position)))

    def _key(self, position: int) -> str:
        return f"{self._writer.turn.id}#{position}"

    async def perform(self, other: AgentEnv, kind: str, asked: Any, work: Callable[[Attempt], Awaitable[T]]) -> T:
        """Do some work on another agent's conversation as one operation, or get its result from the first run."""
        conversation = other.conversation
        asked = [other.agent.name, asked, conversation.queued_changes()]
        position, recorded = self._mode.next_slot(kind, asked, on_the_side=True)
        key = self._key(position)
        if recorded and recorded.end:
            await _restore(conversation, recorded.end)
            try:
                with self._env.in_turn(self._run):
                    return await work(Attempt(key, replayed=True))
            finally:
                await self._operations.reach(recorded.end.next_position)
        with self._mode.working_on_the_side():
            if recorded:
                await _resume(other, key)
            else:
                self._operations.record_start(position, kind, asked)
                await self._writer.flush()
            return await self._do(conversation, position, work(Attempt(key, False, self._mode.is_set_aside)))

    async def _do(self, conversation: Conversation, position: int, work: Awaitable[T]) -> T:
        """Await an operation's work, and record its end unless the turn's next holder is to go on with it."""
        first_seq = last_seq = conversation.projection.last_seq
        known_commits = len(conversation.projection.commit_ids)

        async def run() -> T:
            nonlocal last_seq
            try:
                with self._env.in_turn(self._run):  # The other agent's hooks and tools are not part of the handler.
                    return await work
            finally:
                last_seq = conversation.projection.last_seq

        task = asyncio.create_task(run())
        try:
            await asyncio.wait([task])
        finally:
            try:
                if self._mode.is_waiting:  # Another of the handler's tasks needs approval, which can wait for this.
                    await asyncio.wait([task])
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
            commit_ids = conversation.projection.commit_ids
            is_lost = bool(commit_ids) and not conversation.keeps_data
            if not is_lost and (self._mode.is_waiting or not self._mode.is_set_aside()):
                lines = () if conversation.keeps_thread else await _lines(conversation, first_seq, last_seq)
                await self._finish(position, seq=last_seq, lines=lines, commit_ids=tuple(commit_ids[known_commits:]))
        return task.result()

    async def _finish(self, position: int, **fields: Any) -> None:
        """Record an operation's end. Operations return one at a time, so that a replay can keep their order."""
        async with self._mode.step_lock:
            if not self._run.closed:
                next_position = self._operations.next_position
                self._writer.add(log.OperationFinished(position=position, next_position=next_position, **fields))
                await self._writer.flush()

    def entities_of(self, other: AgentEnv) -> EntityRegistry:
        """Return another agent's registry, on which each edit is an operation of the handler."""
        view = other.conversation.view
        in_same_store = view.locks is self._env.conversation.view.locks
        if not (in_same_store and other.conversation.keeps_data):
            return other.entities

        def new_edit() -> TurnEdit:
            slot = self._mode.next_edit_slot(on_the_side=True) if self._mode.in_handler else None
            return TurnEdit(self._env, self._writer, self._operations, slot, view=view)

        registry = registry_on(self._mode.as_first_read(view), new_edit)
        if isinstance(registry, Branch):
            return _BranchInHandler(self, registry._view, new_edit)
        return registry

    async def merge(self, branch: Branch, policy: ConflictPolicy, author: str | None) -> MergeReport:
        """Merge a fork's branch as one operation, or report the merge of the first run."""
        merge = partial(Branch.merge, branch, on_conflict=policy, author=author)
        if not self._mode.in_handler or self._run.closed:
            return await merge()
        asked = [branch.id, policy]
        position, recorded = self._mode.next_slot("a merge", asked, on_the_side=True)
        if recorded and recorded.end:
            if not recorded.end.commit_ids:
                return await merge(dry_run=True)
            (commit,) = await commits_by_id(branch._view, list(recorded.end.commit_ids))
            return MergeReport(commit=commit, changes=await branch.changes_of(commit), branch_id=commit.branch_id)
        if recorded is None:
            self._operations.record_start(position, "a merge", asked)
        report = await merge()
        await self._finish(position, commit_ids=(report.commit.id,) if report.commit else ())
        return report


class _BranchInHandler(Branch):
    """A fork's registry as a mode's handler gets it."""

    def __init__(self, side_work: SideWork, view: View, new_edit: Callable[[], TurnEdit]) -> None:
        self._open(view, new_edit)
        self._side_work = side_work

    async def merge(
        self, *, on_conflict: ConflictPolicy = ConflictPolicy.FAIL, dry_run: bool = False, author: str | None = None
    ) -> MergeReport:
        if dry_run:
            return await super().merge(on_conflict=on_conflict, dry_run=True, author=author)
        return await self._side_work.merge(self, on_conflict, author)


async def _lines(conversation: Conversation, after_seq: int, last_seq: int) -> tuple[str, ...]:
    """Return the encoded records of a conversation's log that follow `after_seq`, up to and including `last_seq`."""
    query = Query(conversation.view.tenant, log_range(conversation.thread_id, after_seq + 1, last_seq))
    store = conversation.view.store
    appends = await whole_appends(store, await store.find(Append, query))
    return tuple(line.decode() for append in appends for line in append.records.split(b"\n"))


async def _restore(conversation: Conversation, end: log.OperationFinished) -> None:
    """Bring a conversation to the point at which an operation on it ended in the first run."""
    conversation.drop_queued_changes()
    thread_log = await conversation.open()
    if not end.lines:
        await thread_log.read_until(end.seq)
        return
    records = [log.decode_record(line.encode()) for line in end.lines]
    before = end.seq - len(records)
    await thread_log.append(lambda projection: records[projection.last_seq - before :])


async def _resume(other: AgentEnv, key: str) -> None:
    """Prepare a conversation for an operation that an earlier holder began. Raise `TurnFailed` if that is not safe."""
    conversation = other.conversation
    if not conversation.keeps_thread:
        if conversation.keeps_data and (other.tools or other.tools._servers):
            raise TurnFailed(
                f"The server stopped while the mode's handler was calling {other.agent.name}, whose tools may have "
                "run. What they changed stays. To go on after a crash, make it a sub-agent"
            )
        return
    messages, seq = conversation.messages, conversation.projection.last_seq
    thread_log = await conversation.open()
    await catch_up([thread_log])
    if key in thread_log.projection.turns_by_key:
        conversation.drop_queued_changes()
    elif thread_log.projection.last_seq > seq:  # The earlier holder has written some or all of the queued changes.
        conversation.drop_queued_changes()
        conversation.restore(messages)
