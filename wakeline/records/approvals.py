"""The records of tool calls that wait for a person's approval."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from wakeline.entities.merge.diff import Change
from wakeline.errors import WakelineError
from wakeline.records.executions import EntityVersion, Outcome
from wakeline.records.messages import ToolCall
from wakeline.records.record import OrderedRecord


class ApprovalStatus(StrEnum):
    """What was decided. EXPIRED counts as a rejection. CANCELLED: its turn was stopped first.

    SUPERSEDED: the data that it showed has changed, so the call did not go ahead on this approval.
    """

    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    SUPERSEDED = "superseded"


@dataclass(frozen=True, slots=True)
class Proposal:
    """The edits and the outcome of a tool that has already run, held back until a person approves them."""

    changeset: str
    outcome: Outcome
    secret: bool = False
    """Whether the changeset holds a secret, and so must be stored encrypted."""


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A request to approve a tool call, with everything that is needed to go on with the call after the decision."""

    resolved_arguments: Any
    pinned_arguments: Any
    """The call's arguments in a form that names the same entities and values whenever it is resolved."""
    changes: tuple[Change, ...] = ()
    proposal: Proposal | None = None
    approver: str | None = None
    inputs: tuple[EntityVersion, ...] = ()
    """The versions of the roots that the call had read when it asked for approval."""
    relayed: tuple[str, ToolCall] | None = None
    """If a sub-agent is asking: the id of the approval in the sub-agent's thread, and the call that needs it."""
    reads: str | None = None
    """The read set that must stay true, as JSON. None says that the roots in `inputs` must stay at those versions."""
    secret_parameters: tuple[str, ...] = ()
    """The tool's parameters that can hold a secret, so that an approver's edits are masked without the tool."""


@dataclass(frozen=True, slots=True)
class Approval:
    """A person's decision on a tool call, whether it is still pending or has been made."""

    id: str
    call: ToolCall
    resolved_arguments: Any
    """The call's arguments as JSON, with each `@` reference replaced by the value that it stood for."""
    changes: tuple[Change, ...]
    """For a tool with `approval="changes"`, the diff of its edits at the time when approval was requested."""
    requested_by: str
    created_at: datetime
    expires_at: datetime | None = None
    status: ApprovalStatus = ApprovalStatus.PENDING
    decided_by: str | None = None
    reason: str | None = None
    approver: str | None = None
    """The scope that a user needs in order to decide. If None, the thread's creator decides."""
    supersedes: "Approval | None" = None
    """The call's earlier approval, which this approval replaced because the data had changed."""
    changed_since: tuple[Change, ...] = ()
    """The changes to the call's data since the approval in `supersedes` was requested."""
    outdated: bool = False
    """Whether the shown data had changed when the agent last stopped for this approval. Approving it then asks anew."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingApproval(OrderedRecord):
    """A record that exists, under an approval's id, until the approval is decided.

    It lets lists and time-outs find pending approvals without reading any thread's log.
    """

    agent: str
    owner: str
    requested_by: str
    approver: str | None
    expires_at: datetime | None


class ApprovalNeeded(WakelineError):
    """Raised when a turn that was run from Python waits for a person.

    The turn goes on with `await agent.decide(approval, approve)`.
    """

    def __init__(self, approvals: Sequence[Approval]) -> None:
        tools = ", ".join(approval.call.tool for approval in approvals)
        super().__init__(f"The turn waits for approval of {tools}. Pass each of agent.approvals to agent.decide()")
        self.approvals: list[Approval] = list(approvals)
