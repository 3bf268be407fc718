"""The public `Turn` and `Trace`, which are immutable copies of parts of a thread's projection."""

from dataclasses import dataclass

from wakeline.records.approvals import Approval
from wakeline.records.executions import StopReason, ToolExecution, TurnStatus
from wakeline.records.messages import Usage
from wakeline.threads.fold.entries import CallEntry, TurnEntry


@dataclass(frozen=True, slots=True)
class Turn:
    """One message to an agent and the work that answered it. This is a snapshot, which does not follow the turn."""

    id: str
    status: TurnStatus
    stop_reason: StopReason | None
    input: str | None
    reply: str | None
    error: str | None
    tool_executions: tuple[ToolExecution, ...]
    commit_ids: tuple[str, ...]
    usage: Usage
    agent_version: str | None = None
    """The version of the agent when the turn began. None until then, and for the turns of release 0.1.0."""
    stop_message: str | None = None
    """Why the turn was stopped early, in words for its user."""


@dataclass(frozen=True, slots=True)
class Trace:
    """The origin of a commit in a conversation: the tool call that made it, with its step, turn and approval."""

    tool_execution: ToolExecution
    step_number: int
    turn: Turn
    approval: Approval | None


def turn_of(entry: TurnEntry) -> Turn:
    """Return a snapshot of a turn's entry in the projection, as the public `Turn`."""
    return Turn(
        id=entry.id,
        status=entry.status,
        stop_reason=entry.stop_reason,
        input=entry.queued.input,
        reply=entry.answer.text if entry.answer else None,
        error=entry.end.error if entry.end else None,
        tool_executions=tuple(call.execution for step in entry.steps for call in step.calls),
        commit_ids=tuple(entry.commit_ids),
        usage=entry.usage,
        agent_version=entry.agent_version,
        stop_message=entry.stop_message,
    )


def trace_of(call: CallEntry) -> Trace:
    """Return the `Trace` of a tool call: its execution, step, turn and latest approval."""
    approval = call.approvals[-1].approval if call.approvals else None
    return Trace(call.execution, call.step.number, turn_of(call.step.turn), approval)
