"""A turn's state from its log: at its start, under a new holder, and after a step broke off."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from wakeline.agents.state import AgentState, Step
from wakeline.agents.turn_log import TurnLog
from wakeline.records import log
from wakeline.records.approvals import ApprovalStatus
from wakeline.records.executions import Outcome, ToolStatus
from wakeline.records.messages import MessageStatus


def state_of(turn_log: TurnLog) -> AgentState:
    """The state in which a new holder finds a turn."""
    turn = turn_log.turn
    ends = [step.end for step in turn.steps if step.end]
    failed = sum(1 for _ in takewhile(lambda end: end.failed, reversed(ends)))
    state = _with_progress(AgentState(), turn_log).with_(step_count=len(ends), failed_steps=failed)
    if paused := turn.paused:
        state = state.with_(signals=paused.signals, metadata=paused.metadata)
        state = state.with_(continuation_requested=paused.continuation_requested and turn.open_step is not None)
    return state


async def close_step(turn_log: TurnLog, state: AgentState, why: str) -> AgentState:
    """End what a step left open: keep the text that was streamed, and give each call its one result."""
    await turn_log.flush()
    turn_id, step = turn_log.turn.id, turn_log.turn.open_step
    if step and (partial := step.partial) and partial.text:
        message = replace(partial, text="", status=MessageStatus.INTERRUPTED)
        turn_log.add(log.Replied(turn_id=turn_id, message=message, streamed=True))

    def closing() -> Iterator[log.LogRecord]:
        for entry in step.calls if step else ():
            for each in entry.approvals:
                if each.pending:
                    yield log.ApprovalDecided(
                        turn_id=turn_id, approval_id=each.approval.id, status=ApprovalStatus.CANCELLED
                    )
            if entry.execution.started_at is None:
                yield log.ToolCallStarted(turn_id=turn_id, call_id=entry.call.id)
            if entry.execution.outcome is None:
                outcome = Outcome(ToolStatus.CANCELLED, error=f"{why} It changed no entity.")
                yield log.ToolCallCompleted(turn_id=turn_id, call_id=entry.call.id, outcome=outcome)

    await turn_log.flush(lambda _: list(closing()))
    return _with_progress(state, turn_log)


def _with_progress(state: AgentState, turn_log: TurnLog) -> AgentState:
    """A state with the messages, usage and open step of a log in which nothing waits to be written."""
    turn_log.history = turn_log.journal.transcript.history
    state = replace(state, messages=turn_log.history, usage=turn_log.turn.usage)
    if (step := turn_log.turn.open_step) is None:
        return state
    return replace(
        state,
        current_step=Step(step.id, step.number, step.started_at, tuple(step.replies), step.usage, step.cut_off),
        current_tool_executions=tuple(entry.execution for entry in step.calls if entry.execution.outcome),
    )
