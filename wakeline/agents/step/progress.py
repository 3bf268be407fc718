"""TODO."""

from dataclasses import replace
from itertools import takewhile

from wakeline.agents.define.state import AgentState, Step
from wakeline.threads.log.turn_writer import TurnWriter


def state_of(turn_writer: TurnWriter) -> AgentState:
    """The state in which a new holder finds a turn."""
    turn = turn_writer.turn
    ends = [step.end for step in turn.steps if step.end]
    failed = sum(1 for _ in takewhile(lambda end: end.failed, reversed(ends)))
    state = with_progress(AgentState(), turn_writer).with_(step_count=len(ends), failed_steps=failed)
    if turn.signals or turn.metadata or turn.continuation_requested:
        requested = turn.continuation_requested and turn.open_step is not None
        state = state.with_(signals=turn.signals, metadata=turn.metadata, continuation_requested=requested)
    return state


def with_progress(state: AgentState, turn_writer: TurnWriter) -> AgentState:
    """A state with the messages, usage and open step of a log in which nothing waits to be written."""
    turn_writer.resync()
    turn_writer.append()
    state = replace(state, messages=turn_writer.history, usage=turn_writer.turn.usage)
    if (step := turn_writer.turn.open_step) is None:
        return state
    current = Step(step.id, step.number, step.started_at, tuple(step.replies), step.usage, step.cut_off)
    executions = (turn_writer.thread_log.projection.calls[call.id].execution for call in current.calls)
    return replace(state, current_step=current, current_tool_executions=tuple(e for e in executions if e.outcome))
