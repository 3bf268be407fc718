"""The GraphQL types of step executions and tool executions."""

from __future__ import annotations

from datetime import datetime

from strawberry import ID, Private

from wakeline.records import executions as records
from wakeline.records.executions import StepKind, ToolStatus
from wakeline.schema import approvals, commits, lineages, links, threads, turns
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.requests import ModelRequest
from wakeline.schema.scalars import JSON
from wakeline.schema.values import Continuation, Usage
from wakeline.threads.access import may_decide
from wakeline.threads.fold.entries import ApprovalEntry, CallEntry, StepEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.tools.call.secret_arguments import masked_arguments

enums(StepKind, ToolStatus)


@object_type
class StepExecution:
    """One reply of the model, with the tool calls that the reply made."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    entry: Private[StepEntry]

    async def _requests(self) -> list[ModelRequest] | None:
        """Return the step's requests, or None if the caller may not read them. An approver sees only the turn."""
        if not self.reader.principal.may("threads:configure"):
            return None
        if await self.reader.find_thread_log(self.thread_log.thread.id) is None:
            return None
        return [
            ModelRequest(reader=self.reader, thread_log=self.thread_log, record=each) for each in self.entry.requests
        ]

    @field
    def id(self) -> ID:
        """The step's id."""
        return ID(self.entry.id)

    @field
    def turn(self) -> links.Turn:
        """The turn that the step is part of."""
        return turns.Turn(reader=self.reader, thread_log=self.thread_log, entry=self.entry.turn)

    @field
    def number(self) -> int:
        """The step's number within its turn, from 1."""
        return self.entry.number

    @field
    def kind(self) -> StepKind | None:
        """How the step ended. Null while the step runs, and if it was stopped before the model said anything."""
        return self.entry.end.kind if self.entry.end else None

    @field
    def text(self) -> str | None:
        """The text that the model wrote in this step, or has written so far."""
        return "".join(message.text for message in (*self.entry.replies, self.entry.partial) if message) or None

    @field
    def reasoning(self) -> str | None:
        """The model's reasoning in this step, if its provider shows that."""
        return "".join(message.reasoning for message in self.entry.replies) or None

    @field
    async def request(self) -> ModelRequest | None:
        """The step's last request to a model. Null if it has none, or if you lack the thread or threads:configure."""
        requests = await self._requests()
        return requests[-1] if requests else None

    @field
    async def requests(self) -> list[ModelRequest] | None:
        """All the step's requests in order, failed ones too. Null if you lack the thread or threads:configure."""
        return await self._requests()

    @field
    def tool_executions(self) -> list[ToolExecution]:
        """The step's tool calls, in the order that the model made them."""
        return [ToolExecution.of(self.reader, self.thread_log, call) for call in self.entry.calls]

    @field
    def continuation(self) -> Continuation | None:
        """Whether the turn went on after this step."""
        return Continuation.of(self.entry.continuation) if self.entry.continuation else None

    @field
    def error(self) -> str | None:
        """Why the step failed."""
        return self.entry.end.error if self.entry.end else None

    @field
    def usage(self) -> Usage:
        """The tokens of the step's requests to the model."""
        return Usage.of(self.entry.usage)

    @field
    def started_at(self) -> datetime:
        """When the step began."""
        return self.entry.started_at

    @field
    def completed_at(self) -> datetime | None:
        """When the step ended."""
        return self.entry.end.at if self.entry.end else None


@object_type
class ToolExecution:
    """One call of a tool."""

    reader: Private[Reader]
    branch_id: Private[str]
    record: Private[records.ToolExecution]
    thread_log: Private[ThreadLog | None] = None  # None, like `entry`, for a call outside any thread.
    entry: Private[CallEntry | None] = None
    id: ID = plain("The call's id.")
    tool: str = plain("The tool's name.")
    arguments: JSON | None = plain("The call's arguments as they were given, with references unresolved.")
    status: ToolStatus = plain("How the call ended, or how far it has got.")
    result: JSON | None = plain("The value that the tool returned.")
    error: str | None = plain("Why the call did not succeed, or why an external call that did has unmerged edits.")
    started_at: datetime | None = plain("When the call began.")
    completed_at: datetime | None = plain("When the call ended.")

    @classmethod
    def alone(cls, reader: Reader, record: records.ToolExecution, branch_id: str) -> ToolExecution:
        """Build the GraphQL object for a call outside any thread."""
        names = ("id", "tool", "arguments", "status", "result", "error", "started_at", "completed_at")
        copied = {name: getattr(record, name) for name in names}
        # The call may have been recorded before its argument was declared as a secret.
        copied["arguments"] = masked_arguments(record.arguments, reader.runtime.app._tools_named(record.tool))
        return cls(reader=reader, branch_id=branch_id, record=record, **copied)

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, entry: CallEntry) -> ToolExecution:
        """Build the GraphQL object for a call in a thread."""
        execution = cls.alone(reader, entry.execution, thread_log.thread.branch_id)
        execution.thread_log = thread_log
        execution.entry = entry
        return execution

    @classmethod
    async def load(cls, reader: Reader, id: str | None) -> ToolExecution | None:
        """Return the call with this id, or None if there is no such call that the caller may read."""
        if id is None:
            return None
        if thread_id_of(id) == id:  # Only the ids of calls in a thread start with a thread's id.
            found = await reader.invocations.load(id)
            return cls.alone(reader, *found) if found else None
        thread_log = await reader.thread_log_around(id)
        if thread_log is None or id not in thread_log.projection.calls:
            return None
        return cls.of(reader, thread_log, thread_log.projection.calls[id])

    def _latest_approval(self) -> ApprovalEntry | None:
        if self.entry and self.entry.approvals:
            return self.entry.approvals[-1]
        return None

    async def _versions(self, ecs_ids: list[str]) -> list[links.Version]:
        nodes = await self.reader.nodes.load_many(ecs_ids)
        return [lineages.Version.of(self.reader, self.branch_id, node) for node in nodes if node]

    @field
    def step(self) -> StepExecution | None:
        """The step that made the call. Null for toolInvoke."""
        if self.thread_log is None or self.entry is None:
            return None
        return StepExecution(reader=self.reader, thread_log=self.thread_log, entry=self.entry.step)

    @field
    def final_arguments(self) -> JSON | None:
        """The arguments that the call ran with, which a hook or an approver may have changed."""
        if self.entry is None:
            return self.arguments
        return JSON(masked_arguments(self.entry.shown, self.reader.runtime.app._tools_named(self.tool)))

    @field
    async def inputs(self) -> list[links.Version]:
        """The root versions that the call read."""
        asked = self._latest_approval()
        ids = []
        if self.record.outcome:
            ids = [each.ecs_id for each in self.record.outcome.inputs]
        if asked and not ids:
            ids = [each.ecs_id for each in asked.request.inputs]
        if (
            self.thread_log
            and asked
            and asked.approval.approver
            and may_decide(self.reader.principal, self.thread_log.thread, asked.approval)
        ):
            # An approver may read these versions whoever owns them. Each link from them is checked as usual.
            nodes = await self.reader.main.unrestricted.versions(ids)
            return [lineages.Version.of(self.reader, self.branch_id, nodes[id]) for id in ids if id in nodes]
        return await self._versions(ids)

    @field
    async def outputs(self) -> list[links.Version]:
        """The entity versions that the call returned."""
        if self.record.outcome is None:
            return []
        return await self._versions([each.ecs_id for each in self.record.outcome.outputs])

    @field
    async def commit(self) -> links.Commit | None:
        """The commit that the call made. Null if the call changed nothing."""
        if self.record.outcome is None:
            return None
        return await commits.Commit.load(self.reader, self.record.outcome.commit_id)

    @field
    async def kept_on(self) -> links.Branch | None:
        """The branch that keeps an external call's edits, if the call had its effect but its edits did not merge."""
        if self.record.outcome is None or self.record.outcome.branch_id is None:
            return None
        return await commits.Branch.load(self.reader, self.record.outcome.branch_id)

    @field
    def approval(self) -> links.Approval | None:
        """The latest approval that the call asked for."""
        asked = self._latest_approval()
        if self.thread_log is None or asked is None:
            return None
        return approvals.Approval.of(self.reader, self.thread_log, asked)

    @field
    async def child_thread(self) -> links.Thread | None:
        """For a call of a sub-agent, the thread in which the sub-agent answered."""
        if self.entry is None or self.entry.child is None:
            return None
        return await threads.Thread.load(self.reader, self.entry.child.thread_id)
