"""`ThreadProjection`, the state of a thread that results from applying its log records in order.

Applying a record is pure, so every server and every script arrives at the same state from the same log.
"""

import copy
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.executions import ToolExecution, TurnStatus, status_after
from wakeline.records.messages import Message, Role, ToolCall, Usage
from wakeline.threads.fold.approvals import add_approval, apply_decision
from wakeline.threads.fold.entries import ApprovalEntry, CallEntry, OperationEntry, StepEntry, TurnEntry
from wakeline.threads.fold.history import History
from wakeline.threads.fold.requests import ThreadRequests
from wakeline.threads.fold.results import result_message
from wakeline.threads.fold.settings import SettingWrite, ThreadSettings
from wakeline.threads.fold.shortenings import Shortenings

_COMMON_STEP_RECORDS: set[type] = {
    log.TextDelta,
    log.Replied,
    log.ToolCallStarted,
    log.ToolCallCompleted,
    log.ContinuationEvaluated,
    log.StateUpdated,
    log.StepCompleted,
}
"""The record types that make up most of a log. `apply` looks for them first, which saves trying every other case."""


class ThreadProjection:
    """The state of a thread after its log records up to `last_seq`: messages, turns, calls, handles and settings."""

    def __init__(self) -> None:
        self.deleted = False
        self.settings = ThreadSettings()
        self.requests = ThreadRequests()
        self.versions = [History()]
        """Every version of the conversation's history, oldest first. Each change to the history adds a version."""
        self.messages_by_id: dict[str, Message] = {}
        """Every message that is in any version of the history, by id."""
        self.summary: log.Summarised | None = None
        self.scoped_summary: log.Summarised | None = None
        """The latest summary that was made while a scope hid some messages."""
        self.shortenings = Shortenings()
        self.origins: dict[str, log.LogRecord] = {}
        """By message id, the log record that added the message, which gives the message's turn and time."""
        self.attachments: dict[str, str] = {}
        """The lineages of the attached entities, by handle."""
        self.handles: dict[str, str] = {}
        """The lineage for every handle: those of attachments, and those of entities that tools returned."""
        self.handle_of: dict[str, str] = {}
        """By lineage, the latest handle that the entity was given."""
        self.seen: dict[str, str] = {}
        """By lineage, the id of the version that the model had been shown when the latest step began."""
        self.unseen: dict[str, str] = {}
        """By lineage, the ids of the versions that tools have returned since the latest step began."""
        self.has_secret_arguments = False
        """Whether any call of the conversation was given a secret."""
        self.read_roots: set[str] = set()
        self.commit_ids: list[str] = []
        self._deferred: list[Message] = []
        """The messages that were added from outside a running turn. They join the history when that turn is over."""
        self.start_fork()

    def start_fork(self) -> None:
        """Prepare to apply the log of a fork, which starts again at seq 1.

        The conversation, handles and settings carry over. The turns, calls, approvals, events and usage start empty.
        """
        self._add_deferred_messages()
        self.last_seq = 0
        self.handled_seq = 0
        """The seq up to which earlier holders were responsible for passing events to the agent's event handlers."""
        self.events: list[tuple[int, log.Event]] = []
        self.turns: dict[str, TurnEntry] = {}
        self.open_turns: list[TurnEntry] = []
        """The turns that have not finished: the running turn first, then the queued turns."""
        self.turns_by_key: dict[str, TurnEntry] = {}
        """The turns that have an idempotency key, by that key."""
        self.setting_writes: list[SettingWrite] = []
        """Every write of the state or config, so that a writer with an older copy can keep what others changed."""
        self.calls: dict[str, CallEntry] = {}
        self.approvals: dict[str, ApprovalEntry] = {}
        self.usage = Usage()

    def forked(self) -> "ThreadProjection":
        """Return a copy of this projection for a fork that is kept in memory."""
        fork = ThreadProjection()
        vars(fork).update({name: copy.copy(value) for name, value in vars(self).items()})
        fork.start_fork()
        return fork

    @property
    def history(self) -> History:
        """The current messages of the conversation."""
        return self.versions[-1]

    @property
    def next_turn(self) -> TurnEntry | None:
        """The first turn that has not finished, whether it has started or is still queued, or None."""
        return self.open_turns[0] if self.open_turns else None

    @property
    def started_turn(self) -> TurnEntry | None:
        """The turn that has started and has not finished, or None."""
        turn = self.next_turn
        return turn if turn and turn.started_seq else None

    @property
    def waiting(self) -> bool:
        """Whether the thread's running turn is paused until an approval is decided."""
        return bool(self.open_turns) and self.open_turns[0].status is TurnStatus.WAITING

    def events_after(self, seq: int) -> Iterator[tuple[int, log.Event]]:
        """Yield each event after `seq` with its own seq, including events that are folded in during the iteration."""
        position = bisect_right(self.events, seq, key=lambda event: event[0])
        while position < len(self.events):
            yield self.events[position]
            position += 1

    def step(self, id: str) -> StepEntry | None:
        """Return the step with an id, or None if the thread has no such step."""
        turn_id, _, number = id.rpartition(".")
        is_number = number.isascii() and number.isdigit() and len(number) < 10
        if turn_id not in self.turns or not is_number:
            return None
        steps = self.turns[turn_id].steps
        if not 0 < int(number) <= len(steps):
            return None
        return steps[int(number) - 1]

    def messages(self) -> list[Message]:
        """Return the history, then the message being streamed, then the messages that wait to join the history."""
        messages = list(self.history)
        turn = self.next_turn
        if turn and turn.open_step and (partial := turn.open_step.partial):
            messages.append(partial)
        messages += self._deferred
        for turn in self.open_turns:
            if turn.status is TurnStatus.QUEUED and turn.input:
                messages.append(turn.input)
        return messages

    def apply(self, record: log.LogRecord) -> None:
        """Update the projection with the next record of the thread's log."""
        self.last_seq += 1
        if isinstance(record, log.Event):
            self.events.append((self.last_seq, record))
        match record:
            case _ if type(record) in _COMMON_STEP_RECORDS:
                self._apply_to_step(self.turns[record.turn_id or ""].steps[-1], record)
            case log.StateSet() | log.ConfigSet():
                settings = self.settings
                self.setting_writes.append(SettingWrite(self.last_seq, record, settings.state, settings.config))
                settings.apply(record)
                if isinstance(record, log.StateSet):
                    self._keep_state_for_replay(record)
            case _ if self.settings.apply(record):
                pass
            case log.CustomEvent() | log.TurnReverted():
                pass
            case log.Detached(handle=handle):
                self.attachments.pop(handle, None)
            case log.Attached(handle=handle, lineage_id=lineage_id):
                self.attachments[handle] = lineage_id
                self._set_handle(handle, lineage_id)
            case log.MessageAdded(message=message, turn_id=None) if self.started_turn:
                self._deferred.append(message)
                self.origins[message.id] = record
            case log.MessageAdded(message=message):
                self._add_message(message, record)
            case log.HistoryRewound(length=length):
                reused = [self.messages_by_id[id] for id in record.then]
                self.versions.append(self.history._first(length).add(*reused))
            case log.TurnQueued(turn_id=str(id)):
                turn = self.turns[id] = TurnEntry(id, record, self.last_seq)
                self.open_turns.append(turn)
                self.origins[f"{id}.input"] = record
                if record.idempotency_key is not None:
                    self.turns_by_key[record.idempotency_key] = turn
            case log.ThreadDeleted():
                for turn in self.open_turns:
                    turn.holder = None
                self.deleted = True
                self.open_turns = []
            case log.LogRecord(turn_id=str(id)):
                self._apply_to_turn(self.turns[id], record)

    def _keep_state_for_replay(self, record: log.StateSet) -> None:
        """Note a new thread state on the running turn or its latest operation, for a replay of the mode's handler."""
        turn = self.started_turn
        if turn is None:
            return
        if turn.operations:
            latest = next(reversed(turn.operations.values()))
            latest.state = record.state
        elif record.turn_id:
            turn.state = record.state

    def _apply_to_turn(self, turn: TurnEntry, record: log.LogRecord) -> None:
        match record:
            case log.TurnStarted():
                turn.status = TurnStatus.RUNNING
                self._set_holder(turn, record)
                turn.started_seq = self.last_seq
                turn.started_at = record.at
                turn.modes = self.settings.modes
                turn.state = self.settings.state
                if not turn.queued.calls:  # A turn that only makes given calls leaves a scheduled mode for the next.
                    self.settings.scheduled = None
                if turn.input:
                    self._add_message(turn.input, record)
            case log.AgentVersioned():
                turn.agent_version = record.version
            case log.Requested() | log.NothingRequested():
                self.requests.apply(turn.steps[-1], record)
            case log.TurnPaused():
                self.handled_seq = self.last_seq
                turn.holder = None
                turn.earlier_seconds = record.seconds
                turn.status = TurnStatus.WAITING if record.waiting else TurnStatus.RUNNING
                turn.signals = record.signals
                turn.metadata = record.metadata
                turn.continuation_requested = record.continuation_requested
            case log.HooksRan():
                if record.about:
                    turn.hooks_ran_for += (record.about,)
                turn.signals += record.signals
                turn.continuation_requested = record.continuation_requested
                if record.metadata is not None:
                    turn.metadata = record.metadata
            case log.Assigned():
                (turn.current_operation or turn).assigned.append(record)
            case log.TurnResumed():
                if turn.holder is not None:
                    turn.take_overs += 1
                    if turn.steps and turn.held_at:
                        turn.earlier_seconds += max((turn.steps[-1].started_at - turn.held_at).total_seconds(), 0)
                    self.handled_seq = self.last_seq
                self._set_holder(turn, record)
            case log.CancelRequested():
                turn.status = TurnStatus.RUNNING  # A waiting turn must be run again in order to end.
                turn.cancel_requested = True
                turn.rollback_by = record.rollback_by or turn.rollback_by
            case log.OperationStarted(position=position, kind=kind):
                operation = OperationEntry(
                    record, self.history, self.settings.modes, self.settings.state, commits_before=len(turn.commit_ids)
                )
                turn.operations[position] = operation
                if kind.startswith(("call", "invoke")):  # Only these operations take steps.
                    turn.current_operation = operation
            case log.OperationFinished():
                turn.operations[record.position].end = record
            case log.Committed(commit_id=id):
                self._add_commits(turn, [id])
            case log.GuestReported():
                turn.guest_reports.append(record)
            case log.Spent(usage=usage):
                turn.usage += usage
                self.usage += usage
                if turn.open_step:
                    turn.open_step.usage += usage
            case log.Answered():
                turn.output = record
                if turn.open_step:
                    turn.open_step.output = record
            case log.StepStarted():
                turn.steps.append(StepEntry(turn, record.step_number, record.at, previous_request=self.requests.latest))
                if turn.current_operation:
                    turn.current_operation.steps.append(turn.steps[-1])
                self.seen |= record.shown
                self.unseen = {}
            case log.TurnFinished():
                if turn.status is not TurnStatus.QUEUED:
                    turn.answer = self._final_answer(turn)
                    self.handled_seq = self.last_seq
                    self._add_deferred_messages()
                turn.status = status_after(record.stop_reason)
                turn.holder = None
                turn.end = record
                turn.unstored.clear()
                turn.last_seq = self.last_seq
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
                if not record.direct:
                    step.streaming = None
                    step.cut_off = record.cut_off
                    step.replies.append(message)
                self._add_usage(step, record.usage)
                self.has_secret_arguments |= bool(record.unmasked)
                for call in message.calls:
                    given = record.unmasked.get(call.id, call.arguments)
                    execution = ToolExecution(call.id, call.tool, call.arguments)
                    entry = CallEntry(step, ToolCall(call.tool, given, call.id), execution, given, call.arguments)
                    entry.cut_off = record.cut_off
                    self.calls[call.id] = entry
                    step.calls.append(entry)
                self._add_message(message, record)
            case log.Summarised():
                if record.hiding:
                    self.scoped_summary = record
                else:
                    self.summary = record
                self._add_usage(step, record.usage)
            case log.Shortened():
                self.shortenings.apply(record, self.history)
            case log.ChildReported():
                self._apply_child_report(self.calls[record.call_id], record)
            case log.CallRewritten(call_id=id):
                self.calls[id].rewrite(record.arguments, record.masked)
                self.has_secret_arguments |= bool(record.masked)
            case log.ApprovalRequested():
                call_id, _, _ = record.approval_id.rpartition(".")
                self.approvals[record.approval_id] = add_approval(self.calls[call_id], record)
            case log.ApprovalDecided():
                apply_decision(self.approvals[record.approval_id], record)
                self.has_secret_arguments |= bool(record.masked)
            case log.ToolCallStarted(call_id=id, external=external):
                self.calls[id].execution = replace(self.calls[id].execution, started_at=record.at, external=external)
            case log.ToolCallCompleted(call_id=id, outcome=outcome):
                self.calls[id].execution = replace(self.calls[id].execution, outcome=outcome, completed_at=record.at)
                if outcome.commit_id:
                    self._add_commits(step.turn, [outcome.commit_id])
                self.read_roots.update(version.lineage_id for version in outcome.inputs)
                for output in outcome.outputs:
                    self._set_handle(output.handle or "", output.lineage_id)
                    self.unseen[output.lineage_id] = output.ecs_id
                self._add_message(result_message(record), record)
            case log.ContinuationEvaluated():
                step.continuation = record.continuation
            case log.StepCompleted():
                turn = step.turn
                step.end = record
                step.last_seq = self.last_seq
                step.answer = self._final_answer(turn)
                turn.signals = ()
                turn.continuation_requested = False
                turn.hooks_ran_for = (
                    (turn.id,) if turn.id in turn.hooks_ran_for else ()
                )  # The step's own ids are no longer needed.

    def _set_holder(self, turn: TurnEntry, record: log.TurnStarted | log.TurnResumed) -> None:
        turn.holder = record.holder
        turn.held_seq = self.last_seq
        turn.held_at = record.at

    def _add_usage(self, step: StepEntry, usage: Usage) -> None:
        if not usage.total_tokens:
            return
        step.usage += usage
        step.turn.usage += usage
        self.usage += usage

    def _add_commits(self, turn: TurnEntry, commit_ids: Sequence[str]) -> None:
        turn.commit_ids += commit_ids
        self.commit_ids += commit_ids

    def _apply_child_report(self, call: CallEntry, record: log.ChildReported) -> None:
        """Add a sub-agent's work to the calling turn. A report holds totals, so only the part that is new is added."""
        before = call.child or replace(record, commit_ids=(), usage=Usage())
        self._add_commits(call.step.turn, record.commit_ids[len(before.commit_ids) :])
        self.read_roots.update(record.read_roots)
        if record.usage.total_tokens:
            self._add_usage(call.step, record.usage - before.usage)
        self.has_secret_arguments |= record.secret
        call.child = record
        call.execution = replace(call.execution, external=record.external)

    def _add_deferred_messages(self) -> None:
        while self._deferred:
            message = self._deferred.pop(0)
            self._add_message(message, self.origins[message.id])

    def _set_handle(self, handle: str, lineage_id: str) -> None:
        self.handles[handle] = lineage_id
        self.handle_of[lineage_id] = handle

    def _add_message(self, message: Message, record: log.LogRecord) -> None:
        self.versions.append(self.history.add(message))
        self.messages_by_id[message.id] = message
        self.origins.setdefault(message.id, record)

    def _final_answer(self, turn: TurnEntry) -> Message | None:
        """Return a turn's latest reply as hooks have left it, or None if there is none or that reply calls tools."""
        for message in reversed(self.history):
            origin = self.origins[message.id]
            if origin.turn_id != turn.id:
                break
            if message.role is Role.ASSISTANT and not (isinstance(origin, log.Replied) and origin.direct):
                return None if message.calls else message
        return None
