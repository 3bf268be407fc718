"""What came of tool calls and steps."""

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
    """A version, with its lineage."""

    lineage_id: str
    ecs_id: str


@dataclass(frozen=True, slots=True)
class Output:
    """An entity in a tool's result."""

    lineage_id: str
    ecs_id: str
    type: str
    path: tuple[str | int, ...] = ()
    handle: str | None = None
    as_loaded: bool = False
    """Whether it is a copy from before the tool's edits."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """The end of a tool call."""

    status: ToolStatus
    result: Any = None
    error: str | None = None
    inputs: tuple[EntityVersion, ...] = ()
    """The roots that it read."""
    outputs: tuple[Output, ...] = ()
    commit_id: str | None = None
    error_kind: ErrorKind | None = None
    """Set if the call failed."""
    note: str | None = None
    """What the model is told beside the result."""


@dataclass(frozen=True, slots=True)
class ToolExecution:
    """A tool call, with its outcome once there is one."""

    id: str
    tool: str
    arguments: Any
    """As given, with references unresolved."""
    outcome: Outcome | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    external: bool = False
    """Whether a tool that acts outside the data has begun to run."""

    @property
    def status(self) -> ToolStatus:
        """How the call went, or how far it is."""
        if self.outcome:
            return self.outcome.status
        return ToolStatus.RUNNING if self.started_at else ToolStatus.PENDING

    @property
    def result(self) -> Any:
        """What the tool returned, as JSON."""
        return self.outcome and self.outcome.result

    @property
    def error(self) -> str | None:
        """Why the call did not succeed."""
        return self.outcome.error if self.outcome else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Invocation(Record):
    """A tool execution outside any thread."""

    user: str
    branch_id: str
    execution: bytes
    """The `ToolExecution` as JSON."""
    deadline: datetime
    """When it can no longer be running."""
    root_ids: list[str] = field(default_factory=list)
    """The roots that it read or wrote. Purging one erases this record, which may quote it."""


class StopReason(StrEnum):
    """Why a turn ends, from the strongest reason to the weakest."""

    ERROR = "error"
    STOP_REQUESTED = "stop_requested"
    USER_REQUESTED = "user_requested"
    STEPS_LIMIT = "steps_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    RETRY_LIMIT = "retry_limit"
    FINISH_REASON = "finish_reason"
    COMPLETED = "completed"


@dataclass(frozen=True, slots=True)
class StopSignal:
    """A reason to end the turn after this step."""

    reason: StopReason = StopReason.STOP_REQUESTED
    message: str | None = None
    source: str | None = None


@dataclass(frozen=True, slots=True)
class Continuation:
    """Whether a turn goes on after a step, and why."""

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
    """The status of a turn that ended for this reason."""
    if reason in (StopReason.ERROR, StopReason.RETRY_LIMIT):
        return TurnStatus.FAILED
    return TurnStatus.COMPLETED if reason is StopReason.COMPLETED else TurnStatus.STOPPED
