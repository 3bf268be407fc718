"""Tool calls that wait for a person."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from wakeline.entities.merge.diff import Change
from wakeline.errors import (
    WakelineError,
)
from wakeline.records.executions import EntityVersion, Outcome
from wakeline.records.messages import ToolCall
from wakeline.records.record import OrderedRecord


class ApprovalStatus(StrEnum):
    """What was decided. EXPIRED counts as a rejection. CANCELLED: its turn was stopped first."""

    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a tool that has already run would commit and answer."""

    changeset: str
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What a person is asked to approve, with all that it takes to go on once they have."""

    resolved_arguments: Any
    pinned_arguments: Any
    """Arguments that name the same entities and values whenever they are resolved."""
    changes: tuple[Change, ...] = ()
    proposal: Proposal | None = None
    approver: str | None = None
    inputs: tuple[EntityVersion, ...] = ()
    """The roots that the call had read."""
    relayed: tuple[str, ToolCall] | None = None
    """Where a sub-agent asks: the id of the approval in its thread, and the call that it is about."""


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool call that waits, or has waited, for a person."""

    id: str
    call: ToolCall
    resolved_arguments: Any
    """As JSON, with each reference replaced by what it stood for."""
    changes: tuple[Change, ...]
    """For `approval="changes"`, the diff as it was when it was requested."""
    requested_by: str
    created_at: datetime
    expires_at: datetime | None = None
    status: ApprovalStatus = ApprovalStatus.PENDING
    decided_by: str | None = None
    reason: str | None = None
    approver: str | None = None
    """The scope whose holders decide it. With none, the thread's creator does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingApproval(OrderedRecord):
    """Exists, under an approval's id, until that is decided. Lists and time-outs find it without reading a log."""

    agent: str
    owner: str
    requested_by: str
    approver: str | None
    expires_at: datetime | None


class ApprovalNeeded(WakelineError):
    """A turn that was run from Python waits for a person. It goes on with `await agent.decide(approval, approve)`."""

    def __init__(self, approvals: Sequence[Approval]) -> None:
        tools = ", ".join(approval.call.tool for approval in approvals)
        super().__init__(f"The turn waits for approval of {tools}. Pass each of agent.approvals to agent.decide()")
        self.approvals: list[Approval] = list(approvals)
