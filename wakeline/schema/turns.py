"""The GraphQL type of a turn."""

from __future__ import annotations

from datetime import datetime

from strawberry import ID, Private

from wakeline.errors import NotFound
from wakeline.records import commits as commit_records
from wakeline.records.executions import StopReason, ToolStatus, TurnStatus
from wakeline.registry.commit.net_effect import net_changes
from wakeline.schema import approvals, commits, connections, lineages, links, steps, threads
from wakeline.schema.connections import Connection
from wakeline.schema.decorators import enums, field, object_type
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.values import Usage
from wakeline.threads.fold.entries import StepEntry, TurnEntry
from wakeline.threads.log.thread_log import ThreadLog

enums(TurnStatus)


@object_type
class Turn:
    """A message, and the steps that the agent takes to answer it."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    entry: Private[TurnEntry]

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Turn | None:
        """Return the turn with this id, or None if there is no such turn that the caller may read."""
        thread_log = await reader.thread_log_around(id)
        if thread_log is None or id not in thread_log.projection.turns:
            return None
        return cls(reader=reader, thread_log=thread_log, entry=thread_log.projection.turns[id])

    @classmethod
    async def require(cls, reader: Reader, id: str) -> Turn:
        """Return the turn with this id, or raise `NotFound`."""
        if found := await cls.load(reader, id):
            return found
        raise NotFound(f"There is no turn {id[:100]!r}")

    async def _commit_records(self) -> list[commit_records.Commit]:
        """Return the records of the turn's commits that the caller may read, oldest first."""
        return [record for record in await self.reader.commits.load_many(self.entry.commit_ids) if record]

    @field
    def id(self) -> ID:
        """The turn's id."""
        return ID(self.entry.id)

    @field
    def thread(self) -> links.Thread:
        """The thread that the turn is part of."""
        return threads.Thread.of(self.reader, self.thread_log.thread, self.thread_log)

    @field
    def agent_version(self) -> str | None:
        """The agent's version when the turn began: a given name, or a digest of its definition. Null until then."""
        return self.entry.agent_version

    @field
    def status(self) -> TurnStatus:
        """How the turn ended, or how far it has got."""
        return self.entry.status

    @field
    def stop_reason(self) -> StopReason | None:
        """Why the turn ended."""
        return self.entry.stop_reason

    @field
    def stop_message(self) -> str | None:
        """Why the turn was stopped early, in words for its user. Null unless its status is STOPPED."""
        return self.entry.stop_message

    @field
    def input(self) -> str | None:
        """The message that started the turn."""
        return self.entry.queued.input

    @field
    def reply(self) -> str | None:
        """The final answer's text."""
        return self.entry.answer.text if self.entry.answer else None

    @field
    def output(self) -> JSON | None:
        """The final answer as JSON, if the agent has an output type."""
        return JSON(self.entry.output.output) if self.entry.output else None

    @field
    async def outputs(self) -> list[links.Version]:
        """The stored versions of the entities in the output, in their order there."""
        answered = self.entry.output
        if answered is None:
            return []
        ids = [answered.ecs_id] if answered.ecs_id else [each.ecs_id for each in answered.outputs]
        nodes = await self.reader.nodes.load_many(ids)
        return [lineages.Version.of(self.reader, self.thread_log.thread.branch_id, node) for node in nodes if node]

    @field
    def error(self) -> str | None:
        """Why the turn failed."""
        return self.entry.end.error if self.entry.end else None

    @field
    def steps(self, first: int = 100, after: str | None = None) -> Connection[links.StepExecution]:
        """The turn's steps, oldest first."""

        def make(entry: StepEntry) -> links.StepExecution:
            return steps.StepExecution(reader=self.reader, thread_log=self.thread_log, entry=entry)

        return connections.of_list(self.entry.steps, lambda entry: entry.id, make, first, after)

    @field
    def messages(
        self, first: int | None = None, after: str | None = None, last: int | None = None, before: str | None = None
    ) -> Connection[links.Message]:
        """The turn's messages, oldest first."""
        projection = self.thread_log.projection
        found = [each for each in projection.messages() if projection.origins[each.id].turn_id == self.entry.id]
        return threads.Message.page(self.reader, self.thread_log, found, first, after, last, before)

    @field
    async def commits(self) -> list[links.Commit]:
        """The turn's commits, oldest first, including the commits of sub-agents."""
        return [commits.Commit.of(self.reader, record) for record in await self._commit_records()]

    @field
    async def changes(self) -> list[links.Change]:
        """The net effect of the turn's commits."""
        found = net_changes(await self.reader.changesets(await self._commit_records()), self.reader.visibility)
        return commits.Change.all(self.reader, self.thread_log.thread.branch_id, found)

    @field
    def unmerged_calls(self) -> list[links.ToolExecution]:
        """The turn's external calls that had their effect, but whose edits did not merge. See `keptOn` and `error`."""
        calls = (call for step in self.entry.steps for call in step.calls)
        unmerged = (call for call in calls if call.execution.status is ToolStatus.SUCCEEDED and call.execution.error)
        return [steps.ToolExecution.of(self.reader, self.thread_log, call) for call in unmerged]

    @field
    def pending_approvals(self) -> list[links.Approval]:
        """The approvals that the turn waits for."""
        return [approvals.Approval.of(self.reader, self.thread_log, each) for each in self.entry.pending_approvals]

    @field
    async def reverted_by(self) -> links.Commit | None:
        """The commit that undid the turn. Null while any of the turn's commits stands."""
        records = await self._commit_records()
        if len(records) < len(self.entry.commit_ids) or not all(record.reverted_by for record in records):
            return None
        reverts = await self.reader.commits.load_many([record.reverted_by or "" for record in records])
        last = max(filter(None, reverts), key=lambda each: each.order, default=None)
        return commits.Commit.of(self.reader, last) if last else None

    @field
    def usage(self) -> Usage:
        """The tokens and cost of the turn's requests, including those of its sub-agents, guests and forks."""
        return Usage.of(self.entry.usage)

    @field
    def created_at(self) -> datetime:
        """When the turn was accepted."""
        return self.entry.queued.at

    @field
    def finished_at(self) -> datetime | None:
        """When the turn ended."""
        return self.entry.end.at if self.entry.end else None
