"""Deciding whether a turn goes on after a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wakeline.agents.define.state import AgentState
from wakeline.agents.env.meter import limit_signal
from wakeline.records.executions import Continuation, StopReason, StopSignal

_RANK = {reason: rank for rank, reason in enumerate(StopReason)}
"""`StopReason` lists its members from the strongest to the weakest, so the lowest rank wins."""


@dataclass(frozen=True, slots=True)
class TurnLimits:
    """The most steps, tokens and seconds that one turn may use. None means no limit."""

    max_steps: int | None = 50
    max_tokens: int | None = None
    max_seconds: float | None = None

    def reached(self, state: AgentState, seconds: float) -> Iterator[StopSignal]:
        """Yield a stop signal for each limit that the turn has reached."""
        for reason, name, used, unit in (
            (StopReason.STEPS_LIMIT, "max_steps", state.execution.step_count, "steps"),
            (StopReason.TOKEN_LIMIT, "max_tokens", state.usage.total_tokens, "tokens"),
            (StopReason.TIME_LIMIT, "max_seconds", seconds, "seconds"),
        ):
            limit = getattr(self, name)
            if limit is not None and used >= limit:
                yield limit_signal(reason, name, limit, unit)


def evaluate(state: AgentState, limits: TurnLimits, seconds: float) -> Continuation:
    """Decide whether the turn takes another step.

    Any stop signal ends the turn. Without a signal, the turn goes on if the step called a tool or a hook asked for
    another step. A limit stops only a turn that would otherwise go on.
    """
    signals = list(state.execution.signals)
    wants_more = bool(state.current_tool_executions) or state.execution.continuation_requested
    if wants_more:
        signals += limits.reached(state, seconds)
    elif state.current_step and state.current_step.cut_off:
        signals.append(
            StopSignal(StopReason.FINISH_REASON, f"The answer was cut off: {state.current_step.cut_off}", "model")
        )
    if stop := strongest_stop(signals):
        return stop
    if wants_more:
        return Continuation(True)
    return Continuation(False, StopReason.COMPLETED)


def strongest_stop(signals: Sequence[StopSignal]) -> Continuation | None:
    """Return a stop for the signal with the strongest reason, the earliest on a tie, or None if there is no signal."""
    if not signals:
        return None
    signal = min(signals, key=lambda signal: _RANK[signal.reason])
    return Continuation(False, signal.reason, signal.message, signal.source)
