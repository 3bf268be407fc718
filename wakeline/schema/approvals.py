"""The GraphQL type of an approval."""

from __future__ import annotations

from datetime import datetime

from strawberry import ID, Private

from wakeline.records.approvals import ApprovalStatus
from wakeline.registry.read.view import View
from wakeline.schema import commits, links, steps
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.threads.access import may_decide
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.log.thread_log import ThreadLog
from wakeline.threads.outdated_approvals import changed_since, is_outdated, requester_view

enums(ApprovalStatus)


@object_type
class Approval:
    """A tool call that waits, or has waited, for a person's decision."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    entry: Private[ApprovalEntry]
    id: ID = plain("The approval's id.")
    resolved_arguments: JSON = plain(
        "The call's arguments, with references resolved. An entity past 64 KiB stays a reference."
    )
    status: ApprovalStatus = plain("Whether the approval is pending, or how it ended.")
    requested_by: str = plain("The user whose turn made the call.")
    approver: str | None = plain(
        "The scope that is needed to decide the approval. Null if the thread's creator decides."
    )
    decided_by: str | None = plain("The user who decided the approval.")
    reason: str | None = plain("The reason for the decision, if one was given.")
    created_at: datetime = plain("When the approval was requested.")
    expires_at: datetime | None = plain("When the approval expires if nobody has decided.")

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, entry: ApprovalEntry) -> Approval:
        """Build the GraphQL object for an approval in a thread log."""
        names = "id resolved_arguments status requested_by approver decided_by reason created_at expires_at"
        copied = {name: getattr(entry.approval, name) for name in names.split()}
        return cls(reader=reader, thread_log=thread_log, entry=entry, **copied)

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Approval | None:
        """Return the approval with this id, or None if there is no such approval that the caller may read."""
        thread_log = await reader.thread_log_around(id)
        if thread_log is None or id not in thread_log.projection.approvals:
            return None
        return cls.of(reader, thread_log, thread_log.projection.approvals[id])

    @field
    async def tool_execution(self) -> links.ToolExecution:
        """The tool call that needs the approval, which may be a sub-agent's call."""
        if self.entry.request.relayed:
            sub_agent_call = await steps.ToolExecution.load(self.reader, self.entry.approval.call.id)
            if sub_agent_call:
                return sub_agent_call
        return steps.ToolExecution.of(self.reader, self.thread_log, self.entry.call)

    @field
    def changes(self) -> list[links.Change]:
        """The changes to approve, as they were when approval was requested. Empty if the tool is yet to run."""
        return commits.Change.all(self.reader, self.thread_log.thread.branch_id, self.entry.approval.changes)

    @field
    async def outdated(self) -> bool:
        """Whether the approval is pending although the data that it shows has changed. Approving it then runs nothing,
        and the turn waits for a new approval. Use approvalRefresh to get that approval first."""
        return self.entry.pending and await is_outdated(self.entry, await self._requester_view())

    @field
    def supersedes(self) -> Approval | None:
        """The call's earlier approval, which this approval replaced because the data had changed."""
        if self.entry.supersedes is None:
            return None
        return Approval.of(self.reader, self.thread_log, self.entry.supersedes)

    @field
    async def changed_since(self) -> list[links.Change]:
        """The changes to the call's data since the superseded approval was requested. Empty for a first approval."""
        if self.entry.supersedes is None:
            return []
        thread = self.thread_log.thread
        approver = self.approver is not None and may_decide(self.reader.principal, thread, self.entry.approval)
        changes = await changed_since(self.entry, await self._requester_view(), self.reader.main, approver=approver)
        return commits.Change.all(self.reader, thread.branch_id, changes)

    async def _requester_view(self) -> View | None:
        return await requester_view(self.reader.main, self.thread_log.thread, self.entry)

    @field
    def can_decide(self) -> bool:
        """Whether the approval is pending and the caller may decide it."""
        return (
            self.entry.pending
            and not self.thread_log.thread.parent_call_id
            and may_decide(self.reader.principal, self.thread_log.thread, self.entry.approval)
        )
