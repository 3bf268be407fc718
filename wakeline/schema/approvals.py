"""Approvals."""

from __future__ import annotations

from datetime import datetime

from strawberry import ID, Private

from wakeline.records.approvals import ApprovalStatus
from wakeline.schema import commits, links, steps
from wakeline.schema.decorators import enums, field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.threads.access import may_decide
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.log.thread_log import ThreadLog

enums(ApprovalStatus)


@object_type
class Approval:
    """A tool call that waits, or has waited, for a person."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    entry: Private[ApprovalEntry]
    id: ID = plain("Its id.")
    resolved_arguments: JSON = plain("With what each reference stood for. An entity past 64 KiB stays a reference.")
    status: ApprovalStatus = plain("What was decided.")
    requested_by: str = plain("The user whose turn made the call.")
    approver: str | None = plain("The scope whose holders decide it. Null if its thread's creator does.")
    decided_by: str | None = plain("The user who decided it.")
    reason: str | None = plain("Why, if they said.")
    created_at: datetime = plain("When it was requested.")
    expires_at: datetime | None = plain("When it expires unless it is decided.")

    @classmethod
    def of(cls, reader: Reader, thread_log: ThreadLog, entry: ApprovalEntry) -> Approval:
        """An approval in a thread."""
        names = "id resolved_arguments status requested_by approver decided_by reason created_at expires_at"
        return cls(
            reader=reader, thread_log=thread_log, entry=entry, **{n: getattr(entry.approval, n) for n in names.split()}
        )

    @classmethod
    async def load(cls, reader: Reader, id: str) -> Approval | None:
        """The approval with an id, if there is one."""
        thread_log, _ = await reader.turn(id) or (None, None)
        entry = thread_log.projection.approvals.get(id) if thread_log else None
        return cls.of(reader, thread_log, entry) if thread_log and entry else None

    @field
    async def tool_execution(self) -> links.ToolExecution:
        """The call, which may be a sub-agent's."""
        relayed = (
            await steps.ToolExecution.load(self.reader, self.entry.approval.call.id)
            if self.entry.request.relayed
            else None
        )
        return relayed or steps.ToolExecution.of(self.reader, self.thread_log, self.entry.call)

    @field
    def changes(self) -> list[links.Change]:
        """As when it was requested. Empty for a tool that is yet to run."""
        return commits.Change.all(self.reader, self.thread_log.thread.branch_id, self.entry.approval.changes)

    @field
    def can_decide(self) -> bool:
        """Whether it is pending, and the caller may decide it."""
        return (
            self.entry.pending
            and not self.thread_log.thread.parent_call_id
            and may_decide(self.reader.principal, self.thread_log.thread, self.entry.approval)
        )
