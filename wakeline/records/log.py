"""The records of a thread's log. The subclasses of `Event` also reach subscribers.

Class and field names are part of the stored format: an append holds one record per line, as its class name and its
JSON. A turn's holder is the one runner that may write the turn's steps at a given time.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast

from wakeline.entities.classes.annotations import adapter_of
from wakeline.errors import SetupError
from wakeline.records.approvals import ApprovalRequest, ApprovalStatus
from wakeline.records.executions import Continuation, Outcome, Output, StepKind, StopReason, StopSignal, ToolExecution
from wakeline.records.messages import Message, ToolCall, Usage
from wakeline.records.principal import Principal
from wakeline.records.record import now
from wakeline.records.requests import StoredRequest
from wakeline.records.threads import ThreadConfig, ThreadState


@dataclass(frozen=True, kw_only=True)
class LogRecord:
    """A record of one thing that happened in a thread. A thread's log is a sequence of these records."""

    turn_id: str | None = None
    at: datetime = field(default_factory=now)


@dataclass(frozen=True, kw_only=True)
class Event(LogRecord):
    """A record of a thread's log that is also sent to the thread's subscribers."""


@dataclass(frozen=True, kw_only=True)
class Attached(LogRecord):
    """An entity was attached to the thread under a handle, so the model is shown the entity at every step."""

    handle: str
    lineage_id: str


@dataclass(frozen=True, kw_only=True)
class Detached(LogRecord):
    """An entity was detached from the thread. The model is no longer shown it, but its handle still names it."""

    handle: str


@dataclass(frozen=True, kw_only=True)
class Renamed(LogRecord):
    """The thread has a new title."""

    title: str | None


@dataclass(frozen=True, kw_only=True)
class ConfigSet(LogRecord):
    """The thread has new settings, which override those of its agent."""

    config: ThreadConfig
    source: str | None = None
    """The writer, as in `StateSet`."""


@dataclass(frozen=True, kw_only=True)
class ContextSet(LogRecord):
    """A client set the context values that every turn of the thread gets."""

    context: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class StateSet(LogRecord):
    """The app stored new JSON as the thread's state."""

    state: ThreadState
    source: str | None = None
    """The writer, if it keeps a copy of the state and is not a turn of this thread: another thread's turn, or a script.

    A mode's handler adds "#" and the place of the write, so that its replay does not write again.
    """


@dataclass(frozen=True, kw_only=True)
class ModeEntered(Event):
    """A mode was put on top of the thread's stack of modes."""

    mode: str
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModeExited(Event):
    """The top mode was taken off the thread's stack of modes."""

    mode: str


@dataclass(frozen=True, kw_only=True)
class ModeScheduled(LogRecord):
    """A mode was scheduled to replace the thread's top mode when the next turn starts.

    If `mode` is None, the top mode is only left.
    """

    mode: str | None
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CustomEvent(Event):
    """The app's own code sent an event to the thread's subscribers."""

    name: str
    data: Any = None


@dataclass(frozen=True, kw_only=True)
class TurnQueued(Event):
    """A turn was accepted, and put at the end of the thread's queue."""

    input: str | None
    principal: Principal
    idempotency_key: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    calls: tuple[ToolCall, ...] = ()
    """Tool calls for the turn to make. If there are any, the turn asks no model."""
    plain: bool = False
    """Whether the turn runs without the handler of the thread's mode."""


@dataclass(frozen=True, kw_only=True)
class TurnStarted(Event):
    """A turn began to run. Until the next `TurnResumed`, only this holder may write its steps."""

    holder: str


@dataclass(frozen=True, kw_only=True)
class AgentVersioned(LogRecord):
    """A turn began to run under this version of its agent."""

    version: str


@dataclass(frozen=True, kw_only=True)
class TurnPaused(LogRecord):
    """A turn's holder let go of it. The fields carry the state that the next holder cannot read from the steps."""

    seconds: float
    waiting: bool = False
    """Whether the turn must stay paused until an approval is decided or the turn is cancelled."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TurnResumed(LogRecord):
    """A new holder took the turn. Unless the turn was paused, this is a take-over, and fences off the old holder."""

    holder: str


@dataclass(frozen=True, kw_only=True)
class CancelRequested(LogRecord):
    """Someone asked a running turn to stop."""

    rollback_by: str | None = None
    """The user on whose behalf the turn's commits are to be reverted once it stops. None keeps the commits."""


@dataclass(frozen=True, kw_only=True)
class OperationStarted(LogRecord):
    """A mode's handler began an operation, such as a call or an edit. A replay of the handler does not repeat it."""

    position: int
    kind: str
    commit_id: str | None = None
    digest: str | None = None
    """A digest of what the handler asked for, without the ids in it. None in format 1."""
    ids: tuple[str, ...] = ()
    """The first characters of each of those ids."""


@dataclass(frozen=True, kw_only=True)
class OperationFinished(LogRecord):
    """An operation of a mode's handler on a fork or another agent ended."""

    position: int
    next_position: int
    """The number of operations that the handler had begun by then."""
    seq: int = 0
    """The seq of the last record in the other conversation's log."""
    lines: tuple[str, ...] = ()
    """The records that the operation added to that log, if the log was only in memory."""
    commit_ids: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Assigned(LogRecord):
    """A hook, tool or event handler set a context value for the rest of the turn, or a setting if `config` is true."""

    name: str
    value: Any = None
    config: bool = False
    deleted: bool = False
    lost: bool = False
    """Whether the value could not be stored, so that later holders of the turn do not have it.

    For `extra_headers`, which are never stored, `value` is then a token under which their server remembers them.
    """
    edited: bool = False
    """Whether the value was edited in place. `value` is then tagged JSON, as an entity's values are."""


@dataclass(frozen=True, kw_only=True)
class HooksRan(LogRecord):
    """Hooks ran, and left state that the turn's next holder needs.

    `signals` has only the new stop signals, and `metadata` is None unless the metadata changed.
    """

    about: str | None = None
    """The id of the turn, reply or call whose `before_turn`, `after_model` or `after_tool` hooks must not run again."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    metadata: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class StepStarted(Event):
    """A step began. `shown` maps lineages to the version ids that are new to the model, or to "" if deleted."""

    step_number: int
    shown: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Requested(LogRecord):
    """A step sent a request to a model. A step with a reply and no such record sent the thread's latest request."""

    digest: str
    attachments: dict[str, str] = field(default_factory=dict)
    """The id of the version that was shown for each handle, or "" for a deleted entity."""
    request: StoredRequest | None = None
    """None if an earlier record with this digest has the request."""
    texts: dict[str, str] = field(default_factory=dict)
    """The request's texts, by digest, that are neither the agent's own nor in an earlier record."""


@dataclass(frozen=True, kw_only=True)
class NothingRequested(LogRecord):
    """A step's reply came from the app's own code, in a thread that has sent requests to a model before."""


@dataclass(frozen=True, kw_only=True)
class TextDelta(Event):
    """The model streamed more text of a message. `offset` counts UTF-16 code units, and 0 starts the message again."""

    message_id: str
    offset: int
    delta: str


@dataclass(frozen=True, kw_only=True)
class Replied(LogRecord):
    """The model finished a message. If `streamed`, the text is left out here, since `TextDelta` records hold it."""

    message: Message
    usage: Usage = Usage()
    """Only in format 1. `Spent` records now hold all usage."""
    cut_off: str | None = None
    streamed: bool = False
    direct: bool = False
    """Whether a tool, hook or handler made the message's calls itself. Such a message is not the step's reply."""
    unmasked: dict[str, Any] = field(default_factory=dict)
    """The arguments that each call with secrets runs with, by the call's id. The message has masks in their place."""


@dataclass(frozen=True, kw_only=True)
class Spent(LogRecord):
    """A request to a model ended, however it ended. The turn sent it, or an agent that the turn had started."""

    usage: Usage


@dataclass(frozen=True, kw_only=True)
class Answered(LogRecord):
    """The turn's final answer fits the agent's output type. This record is stored with the commit of its entities."""

    output: Any
    ecs_id: str | None = None
    """Only in format 1: the version that the answer was stored as, if the whole answer is one entity."""
    outputs: tuple[Output, ...] = ()
    """The stored entities in the answer, in order."""


@dataclass(frozen=True, kw_only=True)
class Summarised(LogRecord):
    """Older messages were summarised. In model requests, `text` replaces them up to and including the id `through`."""

    through: str
    text: str
    usage: Usage = Usage()
    """Only in format 1. `Spent` records now hold all usage."""
    hiding: str | None = None
    """A digest of the messages that a scope hid from the summary, which serves only requests that hide the same."""


@dataclass(frozen=True, kw_only=True)
class Shortened(LogRecord):
    """A request was shortened to fit its model, and later requests are shortened in the same way.

    They carry only the start of the messages whose ids are in `cut`, and `summary` for all up to the id `through`.
    """

    cut: tuple[str, ...] = ()
    through: str | None = None
    summary: str = ""
    hiding: str | None = None
    """As in `Summarised`."""
    limit: int | None = None
    """The estimated size that a request to `model` and its allowed reply are kept under, since more was refused."""
    model: str = ""


@dataclass(frozen=True, kw_only=True)
class HistoryShortened(Event):
    """A step's request was shortened to fit its model."""

    cut_messages: int = 0
    summarized_messages: int = 0


@dataclass(frozen=True, kw_only=True)
class Committed(LogRecord):
    """The turn changed entities outside any tool call. This record is stored in one transaction with the commit."""

    commit_id: str


@dataclass(frozen=True, kw_only=True)
class ChildReported(LogRecord):
    """A report of the work that a tool call's sub-agent has done so far. The values are totals, not increments."""

    call_id: str
    thread_id: str
    commit_ids: tuple[str, ...] = ()
    read_roots: tuple[str, ...] = ()
    usage: Usage = Usage()
    """Only in format 1. `Spent` records now hold all usage."""
    external: bool = False
    secret: bool = False
    """Whether the sub-agent gave a call a secret, which it can have learnt only from the calling thread."""


@dataclass(frozen=True, kw_only=True)
class GuestReported(LogRecord):
    """A report of the work that an agent did for one request of the turn's own code. Its log is not the turn's."""

    call_id: str | None = None
    """The tool call that made the request, or None if a hook or handler made it."""
    commit_ids: tuple[str, ...] = ()
    external: tuple[ToolExecution, ...] = ()
    """The agent's calls of external tools, without their arguments and results."""


@dataclass(frozen=True, kw_only=True)
class MessageAdded(Event):
    """A message was added that is neither a turn's input nor part of a step."""

    message: Message


@dataclass(frozen=True, kw_only=True)
class HistoryRewound(LogRecord):
    """The conversation was cut back to its first `length` messages.

    After these come the messages whose ids are in `then`, which earlier records of the log hold.
    """

    length: int
    then: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CallRewritten(LogRecord):
    """A hook changed the arguments of a tool call, which now runs with these and not with the model's."""

    call_id: str
    arguments: Any
    masked: Any = None
    """The arguments as they are shown, if they hold a secret."""


@dataclass(frozen=True, kw_only=True)
class ToolCallStarted(Event):
    """A tool call began. For a tool that is not idempotent, this record is stored before the tool runs."""

    call_id: str
    external: bool = False


@dataclass(frozen=True, kw_only=True)
class ApprovalRequested(Event):
    """A tool call began to wait for a person's approval."""

    approval_id: str
    request: ApprovalRequest
    expires_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class ApprovalDecided(Event):
    """An approval was decided, expired or was cancelled. `arguments` has only those that the approver changed.

    A second record ends an approved approval as superseded, if its data changed before the call could run.
    """

    approval_id: str
    status: ApprovalStatus
    decided_by: str | None = None
    reason: str | None = None
    arguments: Any = None
    masked: dict[str, Any] = field(default_factory=dict)
    """The changed arguments that hold a secret, in the masked form in which they are shown."""


@dataclass(frozen=True, slots=True)
class Wording:
    """How a call's outcome was put to the model: `lead` before the result, and `ending` after `kept` characters."""

    lead: str = ""
    kept: int | None = None
    ending: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolCallCompleted(Event):
    """A tool call ended. This record is stored in one transaction with the call's commit."""

    call_id: str
    outcome: Outcome
    wording: Wording | None = None
    """None in format 1."""


@dataclass(frozen=True, kw_only=True)
class ContinuationEvaluated(Event):
    """The agent loop decided whether the turn goes on after a step."""

    step_number: int
    continuation: Continuation


@dataclass(frozen=True, kw_only=True)
class StateUpdated(Event):
    """A step brought the turn's step count and token usage to these totals."""

    step_count: int
    usage: Usage


@dataclass(frozen=True, kw_only=True)
class StepCompleted(Event):
    """A step ended. If `failed`, the step counts towards the limit on failures in a row."""

    step_number: int
    kind: StepKind | None
    error: str | None = None
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class TurnFinished(Event):
    """A turn ended."""

    stop_reason: StopReason
    error: str | None = None
    message: str | None = None
    """Why the turn was stopped early, in words."""


@dataclass(frozen=True, kw_only=True)
class TurnReverted(Event):
    """A turn is now fully undone: the revert `commit_id` took back the last of its commits that still stood."""

    commit_id: str


@dataclass(frozen=True, kw_only=True)
class ThreadDeleted(LogRecord):
    """The thread was deleted, and no record follows.

    This record also overwrites the content of each earlier append. The appends stay, to fence off late writers.
    """


_CLASS_BY_NAME: dict[bytes, type[LogRecord]] = {
    cls.__name__.encode(): cls for cls in (*LogRecord.__subclasses__(), *Event.__subclasses__())
}
_TIME_FIELD = {"at"}


def encode_record(record: LogRecord) -> bytes:
    """Encode a log record as one line of an append: its class name, a space, and its JSON."""
    to_json = adapter_of(type(record)).serializer.to_json
    # The time is written by hand: Pydantic would take a time of this very millisecond for the default, and omit it.
    fields = to_json(record, exclude_defaults=True, exclude=_TIME_FIELD, warnings="error")[1:-1]
    if fields:
        fields = b"," + fields
    return b'%s {"at":"%s"%s}' % (type(record).__name__.encode(), record.at.isoformat().encode(), fields)


def decode_record(line: bytes) -> LogRecord:
    """Decode one line of an append. Raise `SetupError` if a newer Wakeline wrote a kind of record that is unknown."""
    name, _, fields = line.partition(b" ")
    if name not in _CLASS_BY_NAME:
        raise SetupError(f"This thread holds a {name.decode()} record from a newer Wakeline. Upgrade this server")
    return cast(LogRecord, adapter_of(_CLASS_BY_NAME[name]).validator.validate_json(fields))


_UNCHANGED_BY_JSON = {
    AgentVersioned,
    TurnStarted,
    TextDelta,
    ToolCallStarted,
    ContinuationEvaluated,
    StateUpdated,
    StepCompleted,
}
"""The record types that need no decoding after a write: JSON alters none of their values, and none is mutable."""


def round_trip(record: LogRecord) -> tuple[bytes, LogRecord]:
    """Return a record's encoded line, and the record as a reader will decode it. Raise if it cannot be read back."""
    line = encode_record(record)
    if type(record) in _UNCHANGED_BY_JSON:
        return line, record
    return line, decode_record(line)
