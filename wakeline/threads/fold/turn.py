"""Turns as a script sees them."""

from dataclasses import dataclass

from wakeline.records.approvals import Approval
from wakeline.records.executions import StopReason, ToolExecution, TurnStatus
from wakeline.records.messages import Usage
from wakeline.threads.fold.entries import CallEntry, TurnEntry


@dataclass(frozen=True, slots=True)
class Turn:
    """A message and what the agent did about it, as it stood when it was asked for."""

    id: str
    status: TurnStatus
    stop_reason: StopReason | None
    input: str | None
    reply: str | None
    error: str | None
    tool_executions: tuple[ToolExecution, ...]
    commit_ids: tuple[str, ...]
    usage: Usage


@dataclass(frozen=True, slots=True)
class Trace:
    """How a commit came about in a conversation."""

    tool_execution: ToolExecution
    step_number: int
    turn: Turn
    approval: Approval | None


def turn_of(entry: TurnEntry) -> Turn:
    """A turn as it stands."""
    executions = tuple(call.execution for step in entry.steps for call in step.calls)
    texts = entry.queued.input, entry.answer.text if entry.answer else None, entry.end.error if entry.end else None
    return Turn(entry.id, entry.status, entry.stop_reason, *texts, executions, tuple(entry.commit_ids), entry.usage)


def trace_of(call: CallEntry) -> Trace:
    """The trace that ends in a call."""
    approval = call.approvals[-1].approval if call.approvals else None
    return Trace(call.execution, call.step.number, turn_of(call.step.turn), approval)
