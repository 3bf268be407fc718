"""Step executions and tool executions."""

from __future__ import annotations

from datetime import datetime

from strawberry import ID, Private

from wakeline.records import executions as records
from wakeline.records.executions import StepKind, ToolStatus
from wakeline.schema import approvals, commits, lineages, links, threads, turns
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.values import Continuation, Usage
from wakeline.threads.access import may_decide
from wakeline.threads.fold.entries import CallEntry, StepEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog

enums(StepKind, ToolStatus)


@object_type
class StepExecution:
    """One reply of the model, with the tool calls that it made."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    entry: Private[StepEntry]

    @field
    def id(self) -> ID:
        """Its id."""
        return ID(self.entry.id)

    @field
    def turn(self) -> links.Turn:
        """The turn that it is part of."""
        return turns.Turn(reader=self.reader, thread_log=self.thread_log, entry=self.entry.turn)

    @field
    def number(self) -> int:
        """From 1 within its turn."""
        return self.entry.number

    @field
    def kind(self) -> StepKind | None:
        """What it came to. Null while it runs, and if it was stopped before the model said anything."""
        return self.entry.end.kind if self.entry.end else None

    @field
    def text(self) -> str | None:
        """What the model said, or has said so far."""
        return "".join(message.text for message in (*self.entry.replies, self.entry.partial) if message) or None

    @field
    def reasoning(self) -> str | None:
        """What the model thought, where its provider shows that."""
        return "".join(message.reasoning for message in self.entry.replies) or None

    @field
    def tool_executions(self) -> list[ToolExecution]:
        """Its calls, in the model's order."""
        return [ToolExecution.of(self.reader, self.thread_log, call) for call in self.entry.calls]

    @field
    def continuation(self) -> Continuation | None:
        """Whether the turn went on after it."""
        return Continuation.of(self.entry.continuation) if self.entry.continuation else None

    @field
    def error(self) -> str | None:
        """Why it failed."""
        return self.entry.end.error if self.entry.end else None

    @field
    def usage(self) -> Usage:
        """The tokens of its requests."""
        return Usage.of(self.entry.usage)

    @field
    def started_at(self) -> datetime:
        """When it began."""
        return self.entry.started_at

    @field
    def completed_at(self) -> datetime | None:
        """When it ended."""
        return self.entry.end.at if self.entry.end else None


@object_type
class ToolExecution:
    """One call of a tool."""

    reader: Private[Reader]
    branch_id: Private[str]
    record: Private[records.ToolExecution]
    within: Private[tuple[ThreadLog, CallEntry] | None]
    id: ID = plain("Its id.")
    tool: str = plain("The tool's name.")
    arguments: JSON | None = plain("As given, references unresolved.")
    status: ToolStatus = plain("How it went, or how far it is.")
    result: JSON | None = plain("What the tool returned.")
    error: str | None = plain("Why it did not succeed.")
    started_at: datetime | None = plain("When it began.")
    completed_at: datetime | None = plain("When it ended.")

    @classmethod
    def alone(cls, reader: Reader, record: records.ToolExecution, branch_id: str) -> ToolExecution:
        """A call outside any thread."""
        names = ("id", "tool", "arguments", "status", "result", "error", "started_at", "completed_at")
        return cls(
            reader=reader, branch_id=branch_id, record=record, within=None, **{n: getattr(record, n) for n in names}
        )

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, entry: CallEntry) -> ToolExecution:
        """A call in a step."""
        execution = cls.alone(reader, entry.execution, thread_log.thread.branch_id)
        execution.within = thread_log, entry
        return execution

    @classmethod
    async def load(cls, reader: Reader, id: str | None) -> ToolExecution | None:
        """The call with an id, if there is one."""
        if id is None:
            return None
        if thread_id_of(id) == id:
            found = await reader.invocations.load(id)
            return cls.alone(reader, *found) if found else None
        within = await reader.turn(id)
        entry = within[0].projection.calls.get(id) if within else None
        return cls.of(reader, within[0], entry) if within and entry else None

    async def _versions(self, ecs_ids: list[str]) -> list[links.Version]:
        nodes = await self.reader.nodes.load_many(ecs_ids)
        return [lineages.Version.of(self.reader, self.branch_id, node) for node in nodes if node]

    @field
    def step(self) -> StepExecution | None:
        """The step that made it. Null for toolInvoke."""
        return self.within and StepExecution(reader=self.reader, thread_log=self.within[0], entry=self.within[1].step)

    @field
    def final_arguments(self) -> JSON | None:
        """The arguments that it ran with, which a hook or an approver may have changed."""
        if self.within is None:
            return JSON(self.record.arguments)
        entry = self.within[1]
        return JSON(entry.call.arguments | entry.shown_edits if entry.shown_edits else entry.call.arguments)

    @field
    async def inputs(self) -> list[links.Version]:
        """The root versions that it read."""
        asked = self.within[1].approvals[-1] if self.within and self.within[1].approvals else None
        read = self.record.outcome.inputs if self.record.outcome else ()
        ids = [each.ecs_id for each in read or (asked.request.inputs if asked else ())]
        if (
            self.within
            and asked
            and asked.approval.approver
            and may_decide(self.reader.principal, self.within[0].thread, asked.approval)
        ):
            nodes = await self.reader.main.unrestricted.versions(ids)  # Only these: each hop from them is checked.
            return [lineages.Version.of(self.reader, self.branch_id, nodes[id]) for id in ids if id in nodes]
        return await self._versions(ids)

    @field
    async def outputs(self) -> list[links.Version]:
        """The entity versions that it returned."""
        return await self._versions(
            [each.ecs_id for each in self.record.outcome.outputs] if self.record.outcome else []
        )

    @field
    async def commit(self) -> links.Commit | None:
        """What it changed. Null if it changed nothing."""
        return await commits.Commit.load(self.reader, self.record.outcome.commit_id if self.record.outcome else None)

    @field
    def approval(self) -> links.Approval | None:
        """The latest approval that it asked for."""
        if self.within and self.within[1].approvals:
            return approvals.Approval.of(self.reader, self.within[0], self.within[1].approvals[-1])
        return None

    @field
    async def child_thread(self) -> links.Thread | None:
        """For a call of a sub-agent, the thread that answered it."""
        child = self.within[1].child if self.within else None
        thread_log = await self.reader.find_thread_log(child.thread_id) if child else None
        return threads.Thread.of(self.reader, thread_log.thread, thread_log) if thread_log else None
