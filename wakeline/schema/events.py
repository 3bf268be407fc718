"""The GraphQL types of a thread's events, one for each kind of log record that subscribers see."""

from datetime import datetime
from typing import Any

from strawberry import ID, Private

from wakeline.records import log
from wakeline.schema.approvals import Approval
from wakeline.schema.commits import Commit
from wakeline.schema.decorators import field, interface, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.steps import StepExecution, ToolExecution
from wakeline.schema.threads import Message
from wakeline.schema.turns import Turn
from wakeline.schema.values import Continuation, ThreadState, Usage
from wakeline.threads.log.thread_log import ThreadLog


@interface
class ThreadEvent:
    """Something that happened in a thread. The objects inside an event show their state now, not at the event."""

    seq: int = plain("The event's rising number within the thread. Subscribe with it as `after` to go on from here.")
    at: datetime = plain("When the event happened.")
    thread_id: ID = plain("The id of the event's thread.")
    turn_id: ID | None = plain("The id of the event's turn, if the event is part of a turn.")


@object_type
class TurnQueued(ThreadEvent):
    """A turn was accepted."""

    turn: Turn = plain("The turn.")


@object_type
class TurnStarted(ThreadEvent):
    """A turn began to run."""

    turn: Turn = plain("The turn.")


@object_type
class StepStarted(ThreadEvent):
    """A step began."""

    step_number: int = plain("The step's number within its turn, from 1.")


@object_type
class TextDelta(ThreadEvent):
    """More text of a message. Keep the text before `offset`, and put `delta` after it."""

    message_id: ID = plain("The id of the message that the text belongs to.")
    offset: int = plain(
        "Where the text goes, in UTF-16 code units as in JavaScript. 0 restarts the message after a retry."
    )
    delta: str = plain("The new text.")


@object_type
class MessageAdded(ThreadEvent):
    """A message was added that is neither a turn's input nor part of a step."""

    message: Message = plain("The message.")


@object_type
class ToolCallStarted(ThreadEvent):
    """A tool call began."""

    tool_execution: ToolExecution = plain("The call.")


@object_type
class ToolCallCompleted(ThreadEvent):
    """A tool call ended, and any changes that it made are committed."""

    tool_execution: ToolExecution = plain("The call.")


@object_type
class ApprovalRequested(ThreadEvent):
    """A tool call waits for a person."""

    approval: Approval = plain("The approval.")


@object_type
class ApprovalDecided(ThreadEvent):
    """An approval is no longer pending."""

    approval: Approval = plain("The approval.")


@object_type
class ContinuationEvaluated(ThreadEvent):
    """The agent's loop decided whether the turn goes on after a step."""

    step_number: int = plain("The step's number within its turn, from 1.")
    continuation: Continuation = plain("The decision.")


@object_type
class HistoryShortened(ThreadEvent):
    """A step's request was shortened to fit the model's context window. The thread's messages stay whole."""

    cut_messages: int = plain("The number of further messages, mostly tool results, of which only the start was sent.")
    summarized_messages: int = plain("The number of further messages that were summarised or left out.")


@object_type
class StateUpdated(ThreadEvent):
    """A turn's totals after a step."""

    step_count: int = plain("The number of steps that the turn has taken so far.")
    usage: Usage = plain("The tokens that the turn has used so far.")
    state: ThreadState | None = plain("The thread's state.")


@object_type
class StepCompleted(ThreadEvent):
    """A step ended."""

    step: StepExecution = plain("The step.")


@object_type
class TurnFinished(ThreadEvent):
    """A turn ended."""

    turn: Turn = plain("The turn.")


@object_type
class TurnReverted(ThreadEvent):
    """A turn's commits were undone."""

    reader: Private[Reader]
    commit_id: Private[str]

    @field
    async def commit(self) -> Commit:
        """The commit that undid the turn's commits."""
        return await Commit.require(self.reader, self.commit_id)


@object_type
class ModeEntered(ThreadEvent):
    """A mode was put on top of the thread's stack."""

    mode: str = plain("The mode's name.")


@object_type
class ModeExited(ThreadEvent):
    """A mode was taken off the thread's stack."""

    mode: str = plain("The mode's name.")


@object_type
class CustomEvent(ThreadEvent):
    """An event that the app's own code emitted."""

    name: str = plain("The event's name.")
    data: JSON | None = plain("The data that the app sent with the event.")


EVENT_TYPES: dict[str, type[ThreadEvent]] = {cls.__name__: cls for cls in ThreadEvent.__subclasses__()}


def event_of(reader: Reader, thread_log: ThreadLog, seq: int, record: log.Event) -> ThreadEvent:
    """Build the GraphQL event for a record of a thread log."""
    turn_id = ID(record.turn_id) if record.turn_id else None
    own = _own_fields(reader, thread_log, record)
    return EVENT_TYPES[type(record).__name__](
        seq=seq, at=record.at, thread_id=ID(thread_log.thread.id), turn_id=turn_id, **own
    )


def _own_fields(reader: Reader, thread_log: ThreadLog, record: log.Event) -> dict[str, Any]:
    """Return the fields that this kind of event has beyond the fields of `ThreadEvent`."""
    projection = thread_log.projection
    match record:
        case log.TurnQueued() | log.TurnStarted() | log.TurnFinished():
            return {"turn": Turn(reader=reader, thread_log=thread_log, entry=projection.turns[record.turn_id or ""])}
        case log.StepStarted():
            return {"step_number": record.step_number}
        case log.TextDelta():
            return {"message_id": record.message_id, "offset": record.offset, "delta": record.delta}
        case log.MessageAdded():
            return {"message": Message.of(reader, thread_log, record.message)}
        case log.ToolCallStarted() | log.ToolCallCompleted():
            return {"tool_execution": ToolExecution.of(reader, thread_log, projection.calls[record.call_id])}
        case log.ApprovalRequested() | log.ApprovalDecided():
            return {"approval": Approval.of(reader, thread_log, projection.approvals[record.approval_id])}
        case log.TurnReverted():
            return {"reader": reader, "commit_id": record.commit_id}
        case log.ContinuationEvaluated():
            return {"step_number": record.step_number, "continuation": Continuation.of(record.continuation)}
        case log.StateUpdated():
            state = None
            if reader.principal.owns(thread_log.thread.owner):  # An approver may see the turn, but not the thread.
                state = ThreadState.of(projection.settings.state)
            return {"step_count": record.step_count, "usage": Usage.of(record.usage), "state": state}
        case log.HistoryShortened():
            return {"cut_messages": record.cut_messages, "summarized_messages": record.summarized_messages}
        case log.ModeEntered() | log.ModeExited():
            return {"mode": record.mode}
        case log.CustomEvent():
            return {"name": record.name, "data": record.data}
        case log.StepCompleted():
            entry = projection.turns[record.turn_id or ""].steps[record.step_number - 1]
            return {"step": StepExecution(reader=reader, thread_log=thread_log, entry=entry)}
    raise TypeError(f"{type(record).__name__} has no GraphQL type")
