"""Rebuilding an `AgentState` from the thread log, when a turn is resumed or a step breaks off."""

from dataclasses import replace

from wakeline.agents.define.state import AgentState, Step
from wakeline.threads.log.turn_writer import TurnWriter


def state_from_log(turn_writer: TurnWriter) -> AgentState:
    """Return the state from which a new holder starts or resumes a turn."""
    turn = turn_writer.turn
    ends = [step.end for step in turn.steps if step.end]
    failed_in_a_row = 0
    for end in reversed(ends):
        if not end.failed:
            break
        failed_in_a_row += 1
    state = with_progress(AgentState(), turn_writer).with_(step_count=len(ends), failed_steps=failed_in_a_row)
    if turn.signals or turn.metadata or turn.continuation_requested:
        requested = turn.continuation_requested and turn.open_step is not None  # A request lasts only for its step.
        state = state.with_(signals=turn.signals, metadata=turn.metadata, continuation_requested=requested)
    return state


def with_progress(state: AgentState, turn_writer: TurnWriter) -> AgentState:
    """Return `state` with the thread log's messages, usage and open step. The turn writer must have been flushed."""
    turn_writer.resync()
    turn_writer.append()  # Writes the messages that were held back while a call ran.
    state = replace(state, messages=turn_writer.history, usage=turn_writer.turn.usage)
    entry = turn_writer.turn.open_step
    if entry is None:
        return state
    step = Step(entry.id, entry.number, entry.started_at, tuple(entry.replies), entry.usage, entry.cut_off)
    executions = [turn_writer.thread_log.projection.calls[call.id].execution for call in step.calls]
    finished = tuple(execution for execution in executions if execution.outcome)
    return replace(state, current_step=step, current_tool_executions=finished)
