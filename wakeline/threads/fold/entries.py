"""The parts of a thread, as its log has made them so far."""

import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from wakeline.records import log
from wakeline.records.approvals import Approval, ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Continuation, StopReason, StopSignal, ToolExecution, TurnStatus
from wakeline.records.messages import Message, MessageStatus, Role, ToolCall, Usage
from wakeline.records.threads import ThreadState
from wakeline.threads.fold.history import History


def thread_id_of(id: str) -> str:
    """The thread of a turn, step, message, tool execution or approval. Each of their ids starts with its parent's."""
    return id.partition(".")[0]


def message_id(parent_id: str) -> str:
    """An id for a message that is added to a turn or a thread."""
    return f"{parent_id}.{secrets.token_hex(5)}m"


@dataclass(slots=True, eq=False)
class ApprovalEntry:
    """An approval of a call."""

    call: "CallEntry"
    request: ApprovalRequest
    approval: Approval
    edited_arguments: Any = None
    shown_edits: dict[str, Any] = field(default_factory=dict)
    """The edited arguments with their secrets masked."""

    @property
    def pending(self) -> bool:
        """Whether it is yet to be decided."""
        return self.approval.status is ApprovalStatus.PENDING


@dataclass(slots=True, eq=False)
class CallEntry:
    """A tool call in a step."""

    step: "StepEntry"
    call: ToolCall
    """With the arguments that it runs with."""
    execution: ToolExecution
    approvals: tuple[ApprovalEntry, ...] = ()
    """More than one if a tool was run again and asked again."""
    child: log.ChildReported | None = None
    shown_edits: dict[str, Any] = field(default_factory=dict)
    """Those of its arguments that an approver changed, with their secrets masked."""

    def rewrite(self, arguments: Any) -> None:
        """Take a hook's arguments. What was masked stays so."""
        old, new = self.call.arguments, arguments if isinstance(arguments, dict) else {}
        edits = self.shown_edits.items()
        self.shown_edits = {name: new[name] if it == old[name] else it for name, it in edits if name in new}
        self.call = replace(self.call, arguments=arguments)

    @property
    def commit_ids(self) -> tuple[str, ...]:
        """Its commit, or those of its sub-agent."""
        own = self.execution.outcome.commit_id if self.execution.outcome else None
        return (own,) if own else self.child.commit_ids if self.child else ()


@dataclass(slots=True, eq=False)
class StepEntry:
    """A step in a turn."""

    turn: "TurnEntry"
    number: int
    started_at: datetime
    replies: list[Message] = field(default_factory=list)
    streaming: tuple[str, list[str]] | None = None
    """The id and the pieces so far of a message that is not whole yet."""
    calls: list[CallEntry] = field(default_factory=list)
    usage: Usage = Usage()
    cut_off: str | None = None
    continuation: Continuation | None = None
    answer: Message | None = None
    """The turn's last word when this step ended."""
    output: log.Answered | None = None
    end: log.StepCompleted | None = None
    last_seq: int | None = None

    @property
    def id(self) -> str:
        """The step execution's id."""
        return f"{self.turn.id}.{self.number}"

    @property
    def partial(self) -> Message | None:
        """The message that is being streamed."""
        if self.streaming is None:
            return None
        return Message(Role.ASSISTANT, "".join(self.streaming[1]), id=self.streaming[0], status=MessageStatus.STREAMING)


@dataclass(slots=True, eq=False)
class OperationEntry:
    """Something that a mode's handler did."""

    kind: str
    history: History
    """The messages before it."""
    modes: tuple[log.ModeEntered, ...]
    """The thread's modes before it."""
    state: ThreadState | None
    """The thread's state after it."""
    steps: list[StepEntry] = field(default_factory=list)
    commit_id: str | None = None
    """Of an edit."""
    assigned: list[log.Assigned] = field(default_factory=list)
    """During its steps."""


@dataclass(slots=True, eq=False)
class TurnEntry:
    """A turn in a thread."""

    id: str
    queued: log.TurnQueued
    first_seq: int
    status: TurnStatus = TurnStatus.QUEUED
    holder: str | None = None
    """Who may write its steps. None while nobody runs it."""
    held_seq: int | None = None
    held_at: datetime | None = None
    paused: log.TurnPaused | None = None
    assigned: list[log.Assigned] = field(default_factory=list)
    """Outside the operations of a mode's handler."""
    hooked: tuple[str, ...] = ()
    """What each `HooksRan` was about: the turn, and the parts of the step that is not complete."""
    signals: tuple[StopSignal, ...] = ()
    """Those that no step has been evaluated with."""
    continuation_requested: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    take_overs: int = 0
    cancel_requested: bool = False
    rollback_by: str | None = None
    started_seq: int | None = None
    modes: tuple[log.ModeEntered, ...] = ()
    """The thread's modes when it started."""
    state: ThreadState | None = None
    """The thread's state when it started, or as its `before_turn` hooks left it."""
    operations: dict[int, OperationEntry] = field(default_factory=dict)
    """By position."""
    stepping: OperationEntry | None = None
    """The operation that its steps are part of."""
    output: log.Answered | None = None
    steps: list[StepEntry] = field(default_factory=list)
    usage: Usage = Usage()
    commit_ids: list[str] = field(default_factory=list)
    answer: Message | None = None
    end: log.TurnFinished | None = None
    last_seq: int | None = None

    @property
    def input(self) -> Message | None:
        """The user's message."""
        text = self.queued.input
        return None if text is None else Message(Role.USER, text, id=f"{self.id}.input")

    @property
    def open_step(self) -> StepEntry | None:
        """The step that has started and is not complete."""
        return self.steps[-1] if self.steps and self.steps[-1].end is None else None

    @property
    def pending_approvals(self) -> list[ApprovalEntry]:
        """The approvals that it waits for."""
        calls = self.open_step.calls if self.open_step else []
        return [each for call in calls for each in call.approvals if each.pending]

    @property
    def stop_reason(self) -> StopReason | None:
        """Why it ended."""
        return self.end.stop_reason if self.end else None
