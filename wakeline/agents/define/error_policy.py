"""`ErrorPolicy`, which tells the loop whether to retry, ignore or stop after an error."""

import random
from dataclasses import dataclass
from typing import Literal, get_args

from wakeline.agents.define.state import AgentState, Failure
from wakeline.errors import DefinitionError, ErrorKind, ModelError
from wakeline.records.executions import StopReason, StopSignal

Action = Literal["retry", "ignore", "stop"]


class OutOfRetries(ModelError):
    """The error for a failed model request that the policy will not retry again."""


@dataclass(frozen=True, kw_only=True)
class ErrorPolicy:
    """A policy that sets the action which an agent takes for each kind of error.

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
    """The most times that one model request is retried."""
    backoff: float = 0.5
    """The seconds to wait before the first retry. Each later retry waits about twice as long."""
    max_backoff: float = 60
    """The longest pause before a retry, in seconds. If the provider asks for a longer pause, the request fails."""

    def __post_init__(self) -> None:
        for kind in ErrorKind:
            if self._action(kind) not in get_args(Action):
                raise DefinitionError(f'ErrorPolicy({kind}={self._action(kind)!r}): use "retry", "ignore" or "stop"')
        for name in ("max_failed_steps", "max_retries", "backoff", "max_backoff"):
            value = getattr(self, name)
            if not (isinstance(value, int | float) and value >= 0):
                raise DefinitionError(f"ErrorPolicy({name}={value!r}): use a number of 0 or more")

    def _action(self, kind: ErrorKind) -> Action:
        """Return the action that this policy sets for a kind of error."""
        action: Action = getattr(self, kind)
        return action

    def _retry_delay(self, error: ModelError, retries: int) -> float:
        """Return the seconds to wait before retrying a failed request that has been retried `retries` times already.

        Raise `error` if this policy does not retry its kind, and `OutOfRetries` if the retries are used up or the
        provider asks for too long a pause.
        """
        if self._action(error.kind) != "retry":
            raise error
        requested_pause = error.retry_after or 0
        if retries >= self.max_retries or requested_pause > self.max_backoff:
            message = f"{error} (tried {retries + 1} times)" if retries else str(error)
            raise OutOfRetries(message, error.kind) from error
        backoff = self.backoff * 2.0**retries * random.uniform(0.75, 1.25)
        return max(requested_pause, min(backoff, self.max_backoff))

    def _apply(self, state: AgentState, failures: list[Failure]) -> AgentState:
        """Return the state after a step with the given failures, of which there may be none.

        The count of failed steps goes up or is reset. After a failure, the state has either a stop signal or a request
        for another step.
        """
        if not (failures or state.execution.failed_steps):
            return state
        counted = [failure for failure in failures if self._action(failure.kind) != "ignore"]
        failed_steps = state.execution.failed_steps + 1 if counted else 0
        state = state.with_(failed_steps=failed_steps)
        for failure in counted:
            if self._action(failure.kind) == "stop":
                return state.add_signal(StopSignal(StopReason.ERROR, failure.message, "error_policy"))
            if isinstance(failure.exception, OutOfRetries):
                return state.add_signal(StopSignal(StopReason.RETRY_LIMIT, failure.message, "error_policy"))
        if counted and failed_steps >= self.max_failed_steps:
            message = f"{failed_steps} steps in a row failed, the last with: {counted[0].message}"
            return state.add_signal(StopSignal(StopReason.RETRY_LIMIT, message, "error_policy"))
        if failures:
            return state.with_(continuation_requested=True)
        return state
