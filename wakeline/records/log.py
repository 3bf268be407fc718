"""The records of a thread's log. Those that are an `Event` also reach subscribers.

Class and field names are part of the stored format: an append holds one record a line, as its name and its JSON.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast

from wakeline.entities.classes.annotations import adapter_of
from wakeline.errors import SetupError
from wakeline.records.approvals import ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Continuation, Outcome, StepKind, StopReason, StopSignal
from wakeline.records.messages import Message, ToolCall, Usage
from wakeline.records.principal import Principal
from wakeline.records.record import now
from wakeline.records.threads import ThreadConfig, ThreadState


@dataclass(frozen=True, kw_only=True)
class LogRecord:
    """Something that happened in a thread."""

    turn_id: str | None = None
    at: datetime = field(default_factory=now)


@dataclass(frozen=True, kw_only=True)
class Event(LogRecord):
    """A record that subscribers see."""


@dataclass(frozen=True, kw_only=True)
class Attached(LogRecord):
    """A handle now names an entity that the model is shown at every step."""

    handle: str
    lineage_id: str


@dataclass(frozen=True, kw_only=True)
class Detached(LogRecord):
    """The model is no longer shown an entity. Its handle goes on naming it."""

    handle: str


@dataclass(frozen=True, kw_only=True)
class Renamed(LogRecord):
    """The thread has a new title."""

    title: str | None


@dataclass(frozen=True, kw_only=True)
class ConfigSet(LogRecord):
    """The thread has new settings."""

    config: ThreadConfig


@dataclass(frozen=True, kw_only=True)
class ContextSet(LogRecord):
    """A client gave context values for every turn."""

    context: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class StateSet(LogRecord):
    """The thread has a new state."""

    state: ThreadState


@dataclass(frozen=True, kw_only=True)
class ModeEntered(Event):
    """A mode was put on top of the stack."""

    mode: str
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModeExited(Event):
    """A mode was taken off the stack."""

    mode: str


@dataclass(frozen=True, kw_only=True)
class ModeScheduled(LogRecord):
    """When the next turn starts, this mode, or none, takes the place of the one on top."""

    mode: str | None
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CustomEvent(Event):
    """An event of the app's own."""

    name: str
    data: Any = None


@dataclass(frozen=True, kw_only=True)
class TurnQueued(Event):
    """A turn was accepted."""

    input: str | None
    principal: Principal
    idempotency_key: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    calls: tuple[ToolCall, ...] = ()
    """If there are any, the turn makes these calls and asks no model."""
    plain: bool = False
    """It runs without the handler of the thread's mode."""


@dataclass(frozen=True, kw_only=True)
class TurnStarted(Event):
    """A turn began to run. Until the next `TurnResumed`, only this holder may write its steps."""

    holder: str


@dataclass(frozen=True, kw_only=True)
class TurnPaused(LogRecord):
    """The holder let go of a turn, leaving what the next one needs and cannot read from the steps."""

    seconds: float
    waiting: bool = False
    """Nobody is to take it up until an approval is decided or it is cancelled."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TurnResumed(LogRecord):
    """A new holder has the turn. If it was not paused this is a take-over, and the old holder's next write fails."""

    holder: str


@dataclass(frozen=True, kw_only=True)
class CancelRequested(LogRecord):
    """Someone asked a running turn to stop."""

    rollback_by: str | None = None
    """The user on whose behalf its commits are then to be reverted."""


@dataclass(frozen=True, kw_only=True)
class OperationStarted(LogRecord):
    """A mode's handler did something, which it is not to do again when it is replayed."""

    position: int
    kind: str
    commit_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Assigned(LogRecord):
    """A hook, tool or event handler set a context value for the turn, or with `config` a setting."""

    name: str
    value: Any = None
    config: bool = False
    deleted: bool = False
    lost: bool = False
    """The value could not be stored, so only its own holder had it."""


@dataclass(frozen=True, kw_only=True)
class HooksRan(LogRecord):
    """What the next holder needs of some hooks' work: only the signals that are new, and metadata only if it is."""

    about: str | None = None
    """The turn, reply or call whose `before_turn`, `after_model` or `after_tool` hooks are not to run again."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    metadata: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class StepStarted(Event):
    """A step began. `shown` has, by lineage, the versions that are new to the model: empty for a deleted one."""

    step_number: int
    shown: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TextDelta(Event):
    """More text of a message. The offset counts UTF-16 code units, and 0 starts the message again."""

    message_id: str
    offset: int
    delta: str


@dataclass(frozen=True, kw_only=True)
class Replied(LogRecord):
    """The model's message is whole. If `streamed`, its text is left out here, since the deltas hold it."""

    message: Message
    usage: Usage = Usage()
    cut_off: str | None = None
    streamed: bool = False
    direct: bool = False
    """Its calls are those of a tool, hook or handler, and do not stand for the step's reply."""


@dataclass(frozen=True, kw_only=True)
class Answered(LogRecord):
    """The final answer fits the output type. `ecs_id` is set if it was stored as an entity."""

    output: Any
    ecs_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Summarised(LogRecord):
    """In requests, this text stands for the history up to and including a message."""

    through: str
    text: str
    usage: Usage = Usage()
    hiding: str | None = None
    """A digest of the messages that a scope hid from it. It serves only requests that hide the same."""


@dataclass(frozen=True, kw_only=True)
class Committed(LogRecord):
    """Something other than a tool call changed entities. This is stored in one transaction with the commit."""

    commit_id: str


@dataclass(frozen=True, kw_only=True)
class ChildReported(LogRecord):
    """What the sub-agent of a call has done so far."""

    call_id: str
    thread_id: str
    commit_ids: tuple[str, ...] = ()
    read_roots: tuple[str, ...] = ()
    usage: Usage = Usage()
    external: bool = False


@dataclass(frozen=True, kw_only=True)
class MessageAdded(Event):
    """A message that is neither a turn's input nor part of a step."""

    message: Message


@dataclass(frozen=True, kw_only=True)
class HistoryRewound(LogRecord):
    """The conversation goes on from its first `length` messages, and `then` from earlier ones with these ids."""

    length: int
    then: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CallRewritten(LogRecord):
    """A call is to run with other arguments than the model gave."""

    call_id: str
    arguments: Any


@dataclass(frozen=True, kw_only=True)
class ToolCallStarted(Event):
    """A call began. For a tool that is not idempotent, this is stored before it runs."""

    call_id: str
    external: bool = False


@dataclass(frozen=True, kw_only=True)
class ApprovalRequested(Event):
    """A call waits for a person."""

    approval_id: str
    request: ApprovalRequest
    expires_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class ApprovalDecided(Event):
    """An approval is no longer pending. `arguments` are those that its approver changed."""

    approval_id: str
    status: ApprovalStatus
    decided_by: str | None = None
    reason: str | None = None
    arguments: Any = None
    masked: dict[str, Any] = field(default_factory=dict)
    """How those of them that hold a secret are shown."""


@dataclass(frozen=True, kw_only=True)
class ToolCallCompleted(Event):
    """A call ended. This is stored in one transaction with its commit."""

    call_id: str
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class ContinuationEvaluated(Event):
    """The loop decided whether to go on."""

    step_number: int
    continuation: Continuation


@dataclass(frozen=True, kw_only=True)
class StateUpdated(Event):
    """The turn's totals after a step."""

    step_count: int
    usage: Usage


@dataclass(frozen=True, kw_only=True)
class StepCompleted(Event):
    """A step ended. `failed` counts towards the limit on failures in a row."""

    step_number: int
    kind: StepKind | None
    error: str | None = None
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class TurnFinished(Event):
    """A turn ended."""

    stop_reason: StopReason
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class TurnReverted(Event):
    """The last of a turn's commits that still stood was reverted."""

    commit_id: str


@dataclass(frozen=True, kw_only=True)
class ThreadDeleted(LogRecord):
    """Nothing follows this. It also replaces each earlier append, which stays to fence off late writers."""


_KINDS: dict[bytes, type[LogRecord]] = {
    cls.__name__.encode(): cls for cls in (*LogRecord.__subclasses__(), *Event.__subclasses__())
}
_AT = {"at"}


def encode_record(record: LogRecord) -> bytes:
    """One line of an append."""
    to_json = adapter_of(type(record)).serializer.to_json
    # Pydantic would take a time of this very millisecond for the default, and leave it out.
    rest = to_json(record, exclude_defaults=True, exclude=_AT, warnings="error")[1:-1]
    return b'%s {"at":"%s"%s}' % (type(record).__name__.encode(), record.at.isoformat().encode(), rest and b"," + rest)


def decode_record(line: bytes) -> LogRecord:
    """The record on one line of an append."""
    name, _, fields = line.partition(b" ")
    if name not in _KINDS:
        raise SetupError(f"This thread holds a {name.decode()} record from a newer Wakeline. Upgrade this server")
    return cast(LogRecord, adapter_of(_KINDS[name]).validator.validate_json(fields))


_PLAIN = {TurnStarted, TextDelta, ToolCallStarted, ContinuationEvaluated, StateUpdated, StepCompleted}
"""These hold nothing that JSON would alter, or that anyone can."""


def round_trip(record: LogRecord) -> tuple[bytes, LogRecord]:
    """A record's line, and what a reader will make of it. Raises for a value that nobody could read back."""
    line = encode_record(record)
    return line, record if type(record) in _PLAIN else decode_record(line)
