"""What the loop does about errors."""

import random
from dataclasses import dataclass
from typing import Literal, get_args

from wakeline.agents.define.state import AgentState, Failure
from wakeline.errors import DefinitionError, ErrorKind, ModelError
from wakeline.records.executions import StopReason, StopSignal

Action = Literal["retry", "ignore", "stop"]


class OutOfRetries(ModelError):
    """A model request failed as often as the policy allows."""


@dataclass(frozen=True, kw_only=True)
class ErrorPolicy:
    """An action for each kind of error.

    `"retry"` repeats a failed model request after a pause, and hands any other error to the model, until
    `max_failed_steps` steps in a row have failed. `"ignore"` goes on without counting, and `"stop"` fails the turn.
    """

    tool: Action = "retry"
    validation: Action = "retry"
    model: Action = "stop"
    rate_limit: Action = "retry"
    timeout: Action = "retry"
    unknown: Action = "stop"
    max_failed_steps: int = 3
    max_retries: int = 4
    """Of one model request."""
    backoff: float = 0.5
    """Seconds before the first retry. Each later one waits about twice as long."""
    max_backoff: float = 60
    """The longest pause. A provider that asks for a longer one is not tried again."""

    def __post_init__(self) -> None:
        for kind in ErrorKind:
            if self._action(kind) not in get_args(Action):
                raise DefinitionError(f'ErrorPolicy({kind}={self._action(kind)!r}): use "retry", "ignore" or "stop"')
        for name in ("max_failed_steps", "max_retries", "backoff", "max_backoff"):
            if not (isinstance(value := getattr(self, name), int | float) and value >= 0):
                raise DefinitionError(f"ErrorPolicy({name}={value!r}): use a number of 0 or more")

    def _action(self, kind: ErrorKind) -> Action:
        """The action for a kind of error."""
        action: Action = getattr(self, kind)
        return action

    def _pause(self, error: ModelError, retries: int) -> float:
        """Seconds to wait before repeating a request that was already retried so often. Raises if it is not to be."""
        if self._action(error.kind) != "retry":
            raise error
        if retries >= self.max_retries or (error.retry_after or 0) > self.max_backoff:
            raise OutOfRetries(f"{error} (tried {retries + 1} times)" if retries else str(error), error.kind) from error
        return max(
            error.retry_after or 0, min(self.backoff * 2.0**retries * random.uniform(0.75, 1.25), self.max_backoff)
        )

    def _apply(self, state: AgentState, failures: list[Failure]) -> AgentState:
        """The state after a step with these failures, which may be none."""
        counted = [failure for failure in failures if self._action(failure.kind) != "ignore"]
        if not (failures or state.execution.failed_steps):
            return state
        state = state.with_(failed_steps=state.execution.failed_steps + 1 if counted else 0)
        for failure in counted:
            if self._action(failure.kind) == "stop":
                return state.add_signal(StopSignal(StopReason.ERROR, failure.message, "error_policy"))
            if isinstance(failure.exception, OutOfRetries):
                return state.add_signal(StopSignal(StopReason.RETRY_LIMIT, failure.message, "error_policy"))
        if counted and state.execution.failed_steps >= self.max_failed_steps:
            message = f"{state.execution.failed_steps} steps in a row failed, the last with: {counted[0].message}"
            return state.add_signal(StopSignal(StopReason.RETRY_LIMIT, message, "error_policy"))
        return state.with_(continuation_requested=True) if failures else state
