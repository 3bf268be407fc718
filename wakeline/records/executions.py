"""The outcomes of tool calls, steps and turns."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from wakeline.errors import ErrorKind
from wakeline.records.record import Record


class ToolStatus(StrEnum):
    """How a call went. REFUSED: it raised ToolError. BLOCKED: by a hook. REJECTED: by a person. UNKNOWN: its server
    died."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    REFUSED = "refused"
    FAILED = "failed"
    CONFLICTED = "conflicted"
    BLOCKED = "blocked"
    REJECTED = "rejected"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class EntityVersion:
    """The id of one version of an entity, with the id of the entity's lineage."""

    lineage_id: str
    ecs_id: str


@dataclass(frozen=True, slots=True)
class Output:
    """An entity in a tool's result. `path` leads to the entity within the result's JSON."""

    lineage_id: str
    ecs_id: str
    type: str
    path: tuple[str | int, ...] = ()
    handle: str | None = None
    as_loaded: bool = False
    """Whether the tool returned the entity as it was loaded, before the tool's own edits."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """The outcome of a tool call: its status, its result or error, and the entities that it read and returned."""

    status: ToolStatus
    result: Any = None
    error: str | None = None
    inputs: tuple[EntityVersion, ...] = ()
    """The versions of the roots that the call read."""
    outputs: tuple[Output, ...] = ()
    commit_id: str | None = None
    error_kind: ErrorKind | None = None
    """The kind of the failure, if the call failed."""
    note: str | None = None
    """A remark that the model is shown before the result."""
    branch_id: str | None = None
    """The branch that keeps an external tool's edits, if they could not be merged. `error` then says why."""


@dataclass(frozen=True, slots=True)
class ToolExecution:
    """A tool call, with its outcome once there is one."""

    id: str
    tool: str
    arguments: Any
    """The arguments as they were given, with `@` references unresolved and secrets masked."""
    outcome: Outcome | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    external: bool = False
    """Whether a tool that acts outside the data has begun to run."""

    @property
    def status(self) -> ToolStatus:
        """The status of the call's outcome, or else whether the call is pending or running."""
        if self.outcome:
            return self.outcome.status
        return ToolStatus.RUNNING if self.started_at else ToolStatus.PENDING

    @property
    def result(self) -> Any:
        """The tool's return value as JSON, or None while the call has no outcome."""
        return self.outcome and self.outcome.result

    @property
    def error(self) -> str | None:
        """The message that says why the call did not succeed, or None."""
        return self.outcome.error if self.outcome else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Invocation(Record):
    """The stored record of a tool call that was made outside any thread."""

    user: str
    branch_id: str
    execution: bytes
    """The `ToolExecution` as JSON, in which a long result may be a delta from stored versions."""
    deadline: datetime
    """The time after which the call can no longer be running."""
    root_ids: list[str] = field(default_factory=list)
    """The roots that the call read or wrote. Purging any of them erases this record, which may quote that root."""
    nonce: str = ""
    """A random token by which a caller that lost the store's answer can tell whether this record is its own."""
    asked: str = ""
    """For a call with an idempotency key, a hash of the arguments as sent, if they were rewritten or are masked."""


class StopReason(StrEnum):
    """Why a turn ends, from the strongest reason to the weakest."""

    ERROR = "error"
    STOP_REQUESTED = "stop_requested"
    USER_REQUESTED = "user_requested"
    STEPS_LIMIT = "steps_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    BUDGET_LIMIT = "budget_limit"
    RETRY_LIMIT = "retry_limit"
    FINISH_REASON = "finish_reason"
    COMPLETED = "completed"


@dataclass(frozen=True, slots=True)
class StopSignal:
    """A request to end the turn after the current step, with its reason."""

    reason: StopReason = StopReason.STOP_REQUESTED
    message: str | None = None
    source: str | None = None


@dataclass(frozen=True, slots=True)
class Continuation:
    """The decision whether a turn goes on after a step, with the reason for it."""

    should_continue: bool
    stop_reason: StopReason | None = None
    message: str | None = None
    source: str | None = None


class StepKind(StrEnum):
    """What a step came to."""

    TOOL_EXECUTION = "tool_execution"
    FINAL_RESPONSE = "final_response"
    ERROR = "error"


class TurnStatus(StrEnum):
    """How far a turn is."""

    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"


def status_after(reason: StopReason) -> TurnStatus:
    """Return the final status of a turn that ended for the given reason."""
    if reason in (StopReason.ERROR, StopReason.RETRY_LIMIT):
        return TurnStatus.FAILED
    if reason is StopReason.COMPLETED:
        return TurnStatus.COMPLETED
    return TurnStatus.STOPPED
