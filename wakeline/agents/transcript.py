"""A thread as its log makes it. Folding is pure, so every server, and a script, arrives at the same thread."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from wakeline.agents.continuation import status_after
from wakeline.agents.history import History
from wakeline.agents.prompts import result_message
from wakeline.records import log
from wakeline.records.executions import Continuation, StopReason, ToolExecution, TurnStatus
from wakeline.records.messages import Message, MessageStatus, Role, ToolCall, Usage


def thread_id_of(id: str) -> str:
    """The thread of a turn, step, message or tool execution. Each of their ids starts with its parent's."""
    return id.partition(".")[0]


@dataclass(slots=True, eq=False)
class CallEntry:
    """A tool call in a step."""

    step: "StepEntry"
    call: ToolCall
    """With the arguments that it runs with."""
    execution: ToolExecution


@dataclass(slots=True, eq=False)
class StepEntry:
    """A step in a turn."""

    turn: "TurnEntry"
    number: int
    started_at: datetime
    replies: list[Message] = field(default_factory=list)
    streaming: tuple[str, list[str]] | None = None
    """The id and the pieces so far of a message that is not whole yet."""
    calls: list[CallEntry] = field(default_factory=list)
    usage: Usage = Usage()
    cut_off: str | None = None
    continuation: Continuation | None = None
    end: log.StepCompleted | None = None

    @property
    def id(self) -> str:
        """The step execution's id."""
        return f"{self.turn.id}.{self.number}"

    @property
    def partial(self) -> Message | None:
        """The message that is being streamed."""
        if self.streaming is None:
            return None
        return Message(Role.ASSISTANT, "".join(self.streaming[1]), self.streaming[0], status=MessageStatus.STREAMING)


@dataclass(slots=True, eq=False)
class TurnEntry:
    """A turn in a thread."""

    id: str
    queued: log.TurnQueued
    first_seq: int
    status: TurnStatus = TurnStatus.QUEUED
    holder: str | None = None
    """Who may write its steps. None while nobody runs it."""
    held_since: datetime | None = None
    paused: log.TurnPaused | None = None
    take_overs: int = 0
    cancel_requested: bool = False
    steps: list[StepEntry] = field(default_factory=list)
    usage: Usage = Usage()
    commit_ids: list[str] = field(default_factory=list)
    answer: Message | None = None
    end: log.TurnFinished | None = None
    last_seq: int | None = None

    @property
    def input(self) -> Message | None:
        """The user's message."""
        text = self.queued.input
        return None if text is None else Message(Role.USER, text, f"{self.id}.input")

    @property
    def open_step(self) -> StepEntry | None:
        """The step that has started and is not complete."""
        return self.steps[-1] if self.steps and self.steps[-1].end is None else None

    @property
    def stop_reason(self) -> StopReason | None:
        """Why it ended."""
        return self.end.stop_reason if self.end else None


class Transcript:
    """The fold of a thread's log up to `last_seq`."""

    def __init__(self) -> None:
        self.last_seq = 0
        self.events: list[tuple[int, log.Event]] = []
        self.history = History()
        self.origins: dict[str, log.LogRecord] = {}
        """By message id, the record that brought it, which has its turn and time."""
        self.turns: dict[str, TurnEntry] = {}
        self.open_turns: list[TurnEntry] = []
        """Those that have not finished: the one that runs, then the queue."""
        self.turns_by_key: dict[str, TurnEntry] = {}
        self.calls: dict[str, CallEntry] = {}
        self.usage = Usage()
        self.attachments: dict[str, str] = {}
        """Lineages by handle."""
        self.handles: dict[str, str] = {}
        """The attachments, and the entities that tools returned."""
        self.handle_of: dict[str, str] = {}
        self.seen: dict[str, str] = {}
        """By lineage, the version that the model had been shown when the latest step began."""
        self.unseen: dict[str, str] = {}
        """The versions that tools have returned since."""

    def events_after(self, seq: int) -> Iterator[tuple[int, log.Event]]:
        """The events that follow a seq, including those that are folded in meanwhile."""
        position = bisect_right(self.events, seq, key=lambda event: event[0])
        while position < len(self.events):
            yield self.events[position]
            position += 1

    def step(self, id: str) -> StepEntry | None:
        """The step with this id."""
        turn_id, _, number = id.rpartition(".")
        steps = self.turns[turn_id].steps if turn_id in self.turns else []
        known = number.isascii() and number.isdigit() and len(number) < 10 and 0 < int(number) <= len(steps)
        return steps[int(number) - 1] if known else None

    def messages(self) -> list[Message]:
        """The history, then the message that is being streamed, then those of the queued turns."""
        step = self.open_turns[0].open_step if self.open_turns else None
        waiting = [turn.input for turn in self.open_turns if turn.status is TurnStatus.QUEUED]
        return [*self.history, *(message for message in (step and step.partial, *waiting) if message)]

    def apply(self, record: log.LogRecord) -> None:
        """Fold in the next record."""
        self.last_seq += 1
        if isinstance(record, log.Event):
            self.events.append((self.last_seq, record))
        match record:
            case log.Attached(handle=handle, lineage_id=lineage_id):
                self.attachments[handle] = lineage_id
                self._name(handle, lineage_id)
            case log.MessageAdded(message=message):
                self._say(message, record)
            case log.HistoryRewound(length=length):
                self.history = self.history.first(length)
            case log.TurnQueued(turn_id=str(id)):
                turn = self.turns[id] = TurnEntry(id, record, self.last_seq)
                self.open_turns.append(turn)
                self.origins[f"{id}.input"] = record
                if record.idempotency_key is not None:
                    self.turns_by_key[record.idempotency_key] = turn
            case log.LogRecord(turn_id=str(id)):
                self._apply_to_turn(self.turns[id], record)

    def _apply_to_turn(self, turn: TurnEntry, record: log.LogRecord) -> None:
        match record:
            case log.TurnStarted(holder=holder):
                turn.status, turn.holder, turn.held_since = TurnStatus.RUNNING, holder, record.at
                if turn.input:
                    self.history = self.history.add(turn.input)
            case log.TurnPaused():
                turn.holder, turn.paused = None, record
            case log.TurnResumed(holder=holder):
                turn.take_overs += turn.holder is not None
                turn.holder, turn.held_since = holder, record.at
            case log.CancelRequested():
                turn.cancel_requested = True
            case log.StepStarted():
                turn.steps.append(StepEntry(turn, record.step_number, record.at))
                self.seen |= record.shown
                self.unseen = {}
            case log.TurnFinished():
                if turn.status is not TurnStatus.QUEUED:
                    turn.answer = self._answer(turn)
                turn.status, turn.holder = status_after(record.stop_reason), None
                turn.end, turn.last_seq = record, self.last_seq
                self.open_turns.remove(turn)
            case _:
                self._apply_to_step(turn.steps[-1], record)

    def _apply_to_step(self, step: StepEntry, record: log.LogRecord) -> None:
        match record:
            case log.TextDelta():
                if record.offset == 0 or step.streaming is None:
                    step.streaming = record.message_id, []
                    self.origins.setdefault(record.message_id, record)
                step.streaming[1].append(record.delta)
            case log.Replied(message=message):
                if record.streamed and step.partial:
                    message = replace(message, text=step.partial.text)
                step.streaming, step.cut_off = None, record.cut_off
                step.replies.append(message)
                step.usage, step.turn.usage = step.usage + record.usage, step.turn.usage + record.usage
                self.usage += record.usage
                for call in message.calls:
                    entry = self.calls[call.id] = CallEntry(
                        step, call, ToolExecution(call.id, call.tool, call.arguments)
                    )
                    step.calls.append(entry)
                self._say(message, record)
            case log.CallRewritten(call_id=id):
                self.calls[id].call = replace(self.calls[id].call, arguments=record.arguments)
            case log.ToolCallStarted(call_id=id):
                self.calls[id].execution = replace(self.calls[id].execution, started_at=record.at)
            case log.ToolCallCompleted(call_id=id, outcome=outcome):
                self.calls[id].execution = replace(self.calls[id].execution, outcome=outcome, completed_at=record.at)
                step.turn.commit_ids += [outcome.commit_id] if outcome.commit_id else []
                for output in outcome.outputs:
                    self._name(output.handle or "", output.lineage_id)
                    self.unseen[output.lineage_id] = output.ecs_id
                self._say(result_message(id, outcome), record)
            case log.ContinuationEvaluated():
                step.continuation = record.continuation
            case log.StepCompleted():
                step.end = record

    def _name(self, handle: str, lineage_id: str) -> None:
        self.handles[handle], self.handle_of[lineage_id] = lineage_id, handle

    def _say(self, message: Message, record: log.LogRecord) -> None:
        self.history = self.history.add(message)
        self.origins.setdefault(message.id, record)

    def _answer(self, turn: TurnEntry) -> Message | None:
        """The turn's last word, as hooks have left it."""
        for message in reversed(self.history):
            if message.role is Role.ASSISTANT and self.origins[message.id].turn_id == turn.id:
                return None if message.calls else message
            if self.origins[message.id].turn_id != turn.id:
                break
        return None
