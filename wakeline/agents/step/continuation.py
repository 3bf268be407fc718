"""Whether a turn goes on after a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wakeline.agents.define.state import AgentState
from wakeline.records.executions import Continuation, StopReason, StopSignal

_STRENGTH = {reason: rank for rank, reason in enumerate(StopReason)}


@dataclass(frozen=True, slots=True)
class TurnLimits:
    """How far one turn may go. None is no limit."""

    max_steps: int | None = 50
    max_tokens: int | None = None
    max_seconds: float | None = None

    def reached(self, state: AgentState, seconds: float) -> Iterator[StopSignal]:
        """A signal for each limit that is used up."""
        for reason, name, used, unit in (
            (StopReason.STEPS_LIMIT, "max_steps", state.execution.step_count, "steps"),
            (StopReason.TOKEN_LIMIT, "max_tokens", state.usage.total_tokens, "tokens"),
            (StopReason.TIME_LIMIT, "max_seconds", seconds, "seconds"),
        ):
            if (limit := getattr(self, name)) is not None and used >= limit:
                yield StopSignal(reason, f"The turn reached its limit of {limit:,} {unit}", name)


def evaluate(state: AgentState, limits: TurnLimits, seconds: float) -> Continuation:
    """The strongest signal stops the turn, the earliest on a tie. A limit stops only a turn that would go on."""
    signals = list(state.execution.signals)
    wants_more = bool(state.current_tool_executions) or state.execution.continuation_requested
    if wants_more:
        signals += limits.reached(state, seconds)
    elif state.current_step and state.current_step.cut_off:
        signals.append(
            StopSignal(StopReason.FINISH_REASON, f"The answer was cut off: {state.current_step.cut_off}", "model")
        )
    return strongest(signals) or (Continuation(True) if wants_more else Continuation(False, StopReason.COMPLETED))


def strongest(signals: Sequence[StopSignal]) -> Continuation | None:
    """The stop that some signals come to."""
    signal = min(signals, key=lambda signal: _STRENGTH[signal.reason], default=None)
    return Continuation(False, signal.reason, signal.message, signal.source) if signal else None
