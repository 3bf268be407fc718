"""The entries of a thread's projection: its turns, steps, tool calls and approvals. The fold updates them in place."""

import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from wakeline.entities.classes.secret_fields import masked_like
from wakeline.records import log
from wakeline.records.approvals import Approval, ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Continuation, StopReason, StopSignal, ToolExecution, TurnStatus
from wakeline.records.messages import Message, MessageStatus, Role, ToolCall, Usage
from wakeline.records.threads import ThreadState
from wakeline.threads.fold.history import History
from wakeline.tools.call.approval_request import renewed_arguments


def thread_id_of(id: str) -> str:
    """Return the thread's id from the id of a turn, step, message, tool execution or approval, which starts with it."""
    return id.partition(".")[0]


def message_id(parent_id: str) -> str:
    """Make a new id for a message that is added to the turn or thread with the id `parent_id`."""
    return f"{parent_id}.{secrets.token_hex(5)}m"


@dataclass(slots=True, eq=False)
class ApprovalEntry:
    """The state of one approval of a tool call in a thread's projection."""

    call: "CallEntry"
    request: ApprovalRequest
    approval: Approval
    arguments: Any
    """The call's arguments when approval was requested, with the secrets that `approval` masks."""
    after_start: bool = False
    """Whether the call had started before approval was requested."""
    supersedes: "ApprovalEntry | None" = None
    edited_arguments: Any = None
    shown_edits: dict[str, Any] = field(default_factory=dict)
    """The arguments that the approver changed, with their secrets masked."""

    @property
    def pending(self) -> bool:
        """Whether the approval is yet to be decided."""
        return self.approval.status is ApprovalStatus.PENDING

    @property
    def renewed_arguments(self) -> Any:
        """The arguments with which the call asks again if this approval is superseded, with its approver's changes."""
        return renewed_arguments(self.arguments, self.request.pinned_arguments) | (self.edited_arguments or {})

    @property
    def latest(self) -> "ApprovalEntry":
        """The last in the chain of approvals that superseded this approval, or else this approval."""
        latest = self
        for entry in self.call.approvals:
            if entry.supersedes is latest:
                latest = entry
        return latest


@dataclass(slots=True, eq=False)
class CallEntry:
    """The state of one tool call in a thread's projection."""

    step: "StepEntry"
    call: ToolCall
    """The call with the arguments that it runs with, after any changes by hooks or an approver."""
    execution: ToolExecution
    given: Any
    """The arguments as they were given, with the secrets that `execution` masks."""
    shown: Any
    """The arguments of `call`, with their secrets masked."""
    approvals: tuple[ApprovalEntry, ...] = ()
    """The call's approvals, oldest first. There are several if the tool was run again and asked again."""
    child: log.ChildReported | None = None
    shown_edits: dict[str, Any] = field(default_factory=dict)
    """The call's arguments that an approver changed, with their secrets masked."""
    cut_off: str | None = None
    """Why the provider ended the reply with this call early, if it did."""

    def rewrite(self, arguments: Any, masked: Any) -> None:
        """Replace the call's arguments with those from a hook. An argument that was shown masked stays masked."""
        self.shown = masked_like(arguments, self.shown) if masked is None else masked
        rewritten = self.shown if isinstance(self.shown, dict) else {}
        shown_edits = {}
        for name, shown in self.shown_edits.items():
            if name in rewritten:
                was_masked = shown != self.call.arguments[name]
                shown_edits[name] = shown if was_masked else rewritten[name]
        self.shown_edits = shown_edits
        self.call = replace(self.call, arguments=arguments)
        if shown_edits:
            self.shown = self.shown | shown_edits

    @property
    def commit_ids(self) -> tuple[str, ...]:
        """The id of the call's own commit, or else the ids of the commits that its sub-agent made."""
        outcome = self.execution.outcome
        if outcome and outcome.commit_id:
            return (outcome.commit_id,)
        if self.child:
            return self.child.commit_ids
        return ()


@dataclass(slots=True, eq=False)
class StepEntry:
    """The state of one step of a turn in a thread's projection."""

    turn: "TurnEntry"
    number: int
    started_at: datetime
    replies: list[Message] = field(default_factory=list)
    streaming: tuple[str, list[str]] | None = None
    """The id of the message that is being streamed, and the pieces of its text so far."""
    calls: list[CallEntry] = field(default_factory=list)
    usage: Usage = Usage()
    cut_off: str | None = None
    continuation: Continuation | None = None
    answer: Message | None = None
    """The turn's final answer as it stood when this step ended, if there was one."""
    output: log.Answered | None = None
    end: log.StepCompleted | None = None
    last_seq: int | None = None
    logged_requests: list[log.Requested] | None = None
    """The step's requests, or None if the log says nothing of them."""
    previous_request: log.Requested | None = None
    """The thread's latest request when the step began."""

    @property
    def requests(self) -> list[log.Requested]:
        """The requests that the step sent to a model, oldest first."""
        if self.logged_requests is not None:
            return self.logged_requests
        if self.previous_request and (self.replies or self.streaming):
            return [self.previous_request]
        return []

    @property
    def id(self) -> str:
        """The step's id, which is the turn's id followed by the step's number."""
        return f"{self.turn.id}.{self.number}"

    @property
    def partial(self) -> Message | None:
        """The message that is being streamed, with its text so far, or None."""
        if self.streaming is None:
            return None
        id, pieces = self.streaming
        return Message(Role.ASSISTANT, "".join(pieces), id=id, status=MessageStatus.STREAMING)


@dataclass(slots=True, eq=False)
class OperationEntry:
    """One operation of a mode's handler, such as a call or an edit, with the state that a replay of it needs."""

    start: log.OperationStarted
    history: History
    """The thread's messages before the operation."""
    modes: tuple[log.ModeEntered, ...]
    """The thread's modes before the operation."""
    state: ThreadState | None
    """The thread's state after the operation."""
    steps: list[StepEntry] = field(default_factory=list)
    commits_before: int = 0
    """The number of commits that the turn had made before the operation."""
    end: log.OperationFinished | None = None
    """The operation's end, which is recorded only for work on a fork or another agent."""
    assigned: list[log.Assigned] = field(default_factory=list)
    """The context values and settings that were assigned during the operation's steps."""


@dataclass(slots=True, eq=False)
class TurnEntry:
    """The state of one turn in a thread's projection."""

    id: str
    queued: log.TurnQueued
    first_seq: int
    status: TurnStatus = TurnStatus.QUEUED
    agent_version: str | None = None
    holder: str | None = None
    """The name of the one runner that may write the turn's steps, or None while nobody runs the turn."""
    held_seq: int | None = None
    """The seq of the record with which the latest holder claimed the turn."""
    held_at: datetime | None = None
    earlier_seconds: float = 0
    """The time for which earlier holders ran the turn. A lost holder's time counts up to the start of its last step."""
    assigned: list[log.Assigned] = field(default_factory=list)
    """The context values and settings that were assigned outside the operations of a mode's handler."""
    hooks_ran_for: tuple[str, ...] = ()
    """The ids whose hooks have run and must not run again: of the turn, and of the open step's replies and calls."""
    signals: tuple[StopSignal, ...] = ()
    """The stop signals that have been raised since the last step ended."""
    continuation_requested: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    unstored: dict[str, Any] = field(default_factory=dict)
    """The headers that were assigned in this process, by the token in their record. No log has them."""
    take_overs: int = 0
    cancel_requested: bool = False
    rollback_by: str | None = None
    started_seq: int | None = None
    started_at: datetime | None = None
    modes: tuple[log.ModeEntered, ...] = ()
    """The thread's modes when the turn started."""
    state: ThreadState | None = None
    """The thread's state when the turn started, or as the turn's `before_turn` hooks left it."""
    operations: dict[int, OperationEntry] = field(default_factory=dict)
    """The operations of the mode's handler, by their position in the order in which the handler started them."""
    current_operation: OperationEntry | None = None
    """The operation of the mode's handler to which the turn's new steps belong."""
    output: log.Answered | None = None
    steps: list[StepEntry] = field(default_factory=list)
    usage: Usage = Usage()
    commit_ids: list[str] = field(default_factory=list)
    guest_reports: list[log.GuestReported] = field(default_factory=list)
    answer: Message | None = None
    end: log.TurnFinished | None = None
    last_seq: int | None = None

    @property
    def input(self) -> Message | None:
        """The user's message that started the turn, or None if the turn has no input."""
        if self.queued.input is None:
            return None
        return Message(Role.USER, self.queued.input, id=f"{self.id}.input")

    @property
    def open_step(self) -> StepEntry | None:
        """The step that has started and is not complete, or None."""
        if self.steps and self.steps[-1].end is None:
            return self.steps[-1]
        return None

    @property
    def pending_approvals(self) -> list[ApprovalEntry]:
        """The approvals that the turn is waiting for."""
        step = self.open_step
        if step is None:
            return []
        return [approval for call in step.calls for approval in call.approvals if approval.pending]

    @property
    def external_calls(self) -> list[ToolExecution]:
        """The calls of external tools that have begun to run: the turn's own, and then those of its guests."""
        own = [call.execution for step in self.steps for call in step.calls if call.execution.external]
        return own + [execution for report in self.guest_reports for execution in report.external]

    @property
    def stop_message(self) -> str | None:
        """Why the turn was stopped early, in words, or None if it was not."""
        if self.end is None or self.status is not TurnStatus.STOPPED:
            return None
        last = self.steps[-1].continuation if self.steps else None  # In format 1, only the step has the words.
        if last and last.stop_reason is self.end.stop_reason:
            return self.end.message or last.message
        return self.end.message

    @property
    def stop_reason(self) -> StopReason | None:
        """The reason why the turn ended, or None if it has not ended."""
        return self.end.stop_reason if self.end else None
