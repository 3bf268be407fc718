"""A thread as its log makes it. Folding is pure, so every server, and a script, arrives at the same thread."""

import copy
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.approvals import Approval, ApprovalStatus
from wakeline.records.executions import ToolExecution, TurnStatus, status_after
from wakeline.records.messages import Message, Role, Usage
from wakeline.threads.fold.entries import ApprovalEntry, CallEntry, OperationEntry, StepEntry, TurnEntry
from wakeline.threads.fold.history import History
from wakeline.threads.fold.results import result_message
from wakeline.threads.fold.settings import ThreadSettings

_OF_EVERY_STEP: set[type] = {log.TextDelta, log.Replied, log.ToolCallStarted, log.ToolCallCompleted}
_OF_EVERY_STEP |= {log.ContinuationEvaluated, log.StateUpdated, log.StepCompleted}


class ThreadProjection:
    """The fold of a thread's log up to `last_seq`."""

    def __init__(self) -> None:
        self.deleted = False
        self.settings = ThreadSettings()
        self.versions = [History()]
        """The history after each change to it."""
        self.said: dict[str, Message] = {}
        """Every message that any version holds."""
        self.summary: log.Summarised | None = None
        self.scoped_summary: log.Summarised | None = None
        """The latest that was made while messages were hidden."""
        self.origins: dict[str, log.LogRecord] = {}
        """By message id, the record that brought it, which has its turn and time."""
        self.attachments: dict[str, str] = {}
        """Lineages by handle."""
        self.handles: dict[str, str] = {}
        """The attachments, and the entities that tools returned."""
        self.handle_of: dict[str, str] = {}
        self.seen: dict[str, str] = {}
        """By lineage, the version that the model had been shown when the latest step began."""
        self.unseen: dict[str, str] = {}
        """The versions that tools have returned since."""
        self.read_roots: set[str] = set()
        self.commit_ids: list[str] = []
        self._held: list[Message] = []
        """Messages from outside, which join the history when the running turn is over."""
        self.start_fork()

    def start_fork(self) -> None:
        """Go on with another thread's log. The conversation carries over, and nothing that is set here does."""
        self._release()
        self.last_seq = 0
        self.handled_seq = 0
        """Where the last holder left off passing events to the agent's handlers."""
        self.events: list[tuple[int, log.Event]] = []
        self.turns: dict[str, TurnEntry] = {}
        self.open_turns: list[TurnEntry] = []
        """Those that have not finished: the one that runs, then the queue."""
        self.turns_by_key: dict[str, TurnEntry] = {}
        self.calls: dict[str, CallEntry] = {}
        self.approvals: dict[str, ApprovalEntry] = {}
        self.usage = Usage()

    def forked(self) -> "ThreadProjection":
        """A transcript for a fork that is kept in memory."""
        fork = ThreadProjection()
        vars(fork).update({name: copy.copy(value) for name, value in vars(self).items()})
        fork.start_fork()
        return fork

    @property
    def history(self) -> History:
        """The conversation."""
        return self.versions[-1]

    @property
    def started_turn(self) -> TurnEntry | None:
        """The turn that has started and has not finished."""
        return next((turn for turn in self.open_turns[:1] if turn.started_seq), None)

    @property
    def waiting(self) -> bool:
        """Whether nothing happens here until an approval is decided."""
        return bool(self.open_turns) and self.open_turns[0].status is TurnStatus.WAITING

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
        """The history, then the message that is being streamed, then those that wait to join it."""
        step = self.open_turns[0].open_step if self.open_turns else None
        waiting = [turn.input for turn in self.open_turns if turn.status is TurnStatus.QUEUED]
        return [*self.history, *(message for message in (step and step.partial, *self._held, *waiting) if message)]

    def apply(self, record: log.LogRecord) -> None:
        """Fold in the next record."""
        self.last_seq += 1
        if isinstance(record, log.Event):
            self.events.append((self.last_seq, record))
        match record:
            case _ if type(record) in _OF_EVERY_STEP:
                self._apply_to_step(self.turns[record.turn_id or ""].steps[-1], record)
            case _ if self.settings.apply(record):
                if isinstance(record, log.StateSet) and (turn := self.started_turn):
                    if turn.operations:
                        next(reversed(turn.operations.values())).state = record.state
                    elif record.turn_id:
                        turn.state = record.state
            case log.CustomEvent() | log.TurnReverted():
                pass
            case log.Detached(handle=handle):
                self.attachments.pop(handle, None)
            case log.Attached(handle=handle, lineage_id=lineage_id):
                self.attachments[handle] = lineage_id
                self._name(handle, lineage_id)
            case log.MessageAdded(message=message, turn_id=None) if self.started_turn:
                self._held.append(message)
                self.origins[message.id] = record
            case log.MessageAdded(message=message):
                self._say(message, record)
            case log.HistoryRewound(length=length):
                self.versions.append(self.history._first(length).add(*map(self.said.__getitem__, record.then)))
            case log.TurnQueued(turn_id=str(id)):
                turn = self.turns[id] = TurnEntry(id, record, self.last_seq)
                self.open_turns.append(turn)
                self.origins[f"{id}.input"] = record
                if record.idempotency_key is not None:
                    self.turns_by_key[record.idempotency_key] = turn
            case log.ThreadDeleted():
                for turn in self.open_turns:
                    turn.holder = None
                self.deleted, self.open_turns = True, []
            case log.LogRecord(turn_id=str(id)):
                self._apply_to_turn(self.turns[id], record)

    def _apply_to_turn(self, turn: TurnEntry, record: log.LogRecord) -> None:
        match record:
            case log.TurnStarted(holder=holder):
                turn.status = TurnStatus.RUNNING
                turn.holder, turn.held_seq, turn.held_at = holder, self.last_seq, record.at
                turn.started_seq, turn.modes, turn.state = self.last_seq, self.settings.modes, self.settings.state
                self.settings.scheduled = self.settings.scheduled if turn.queued.calls else None
                if turn.input:
                    self._say(turn.input, record)
            case log.TurnPaused():
                turn.holder, turn.paused, self.handled_seq = None, record, self.last_seq
                turn.status = TurnStatus.WAITING if record.waiting else TurnStatus.RUNNING
                turn.signals, turn.metadata = record.signals, record.metadata
                turn.continuation_requested = record.continuation_requested
            case log.HooksRan():
                turn.hooked += (record.about,) if record.about else ()
                turn.signals += record.signals
                turn.continuation_requested = record.continuation_requested
                turn.metadata = turn.metadata if record.metadata is None else record.metadata
            case log.Assigned():
                (turn.stepping or turn).assigned.append(record)
            case log.TurnResumed(holder=holder):
                if turn.holder is not None:
                    turn.take_overs, self.handled_seq = turn.take_overs + 1, self.last_seq
                turn.holder, turn.held_seq, turn.held_at = holder, self.last_seq, record.at
            case log.CancelRequested():
                turn.status, turn.cancel_requested = TurnStatus.RUNNING, True
                turn.rollback_by = record.rollback_by or turn.rollback_by
            case log.OperationStarted(position=position, kind=kind):
                turn.operations[position] = OperationEntry(kind, self.history, self.settings.modes, self.settings.state)
                turn.operations[position].commit_id = record.commit_id
                turn.stepping = turn.operations[position] if kind.startswith(("call", "invoke")) else turn.stepping
            case log.Committed(commit_id=id):
                self._committed(turn, [id])
            case log.Answered():
                turn.output = record
                if turn.open_step:
                    turn.open_step.output = record
            case log.StepStarted():
                turn.steps.append(StepEntry(turn, record.step_number, record.at))
                if turn.stepping:
                    turn.stepping.steps.append(turn.steps[-1])
                self.seen |= record.shown
                self.unseen = {}
            case log.TurnFinished():
                if turn.status is not TurnStatus.QUEUED:
                    turn.answer, self.handled_seq = self._answer(turn), self.last_seq
                    self._release()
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
                if not record.direct:
                    step.streaming, step.cut_off = None, record.cut_off
                    step.replies.append(message)
                self._used(step, record.usage)
                for call in message.calls:
                    entry = self.calls[call.id] = CallEntry(
                        step, call, ToolExecution(call.id, call.tool, call.arguments)
                    )
                    step.calls.append(entry)
                self._say(message, record)
            case log.Summarised():
                if record.hiding:
                    self.scoped_summary = record
                else:
                    self.summary = record
                self._used(step, record.usage)
            case log.ChildReported():
                self._report(self.calls[record.call_id], record)
            case log.CallRewritten(call_id=id):
                self.calls[id].rewrite(record.arguments)
            case log.ApprovalRequested():
                self._request(step.turn, record)
            case log.ApprovalDecided():
                self._decide(self.approvals[record.approval_id], record)
            case log.ToolCallStarted(call_id=id, external=external):
                self.calls[id].execution = replace(self.calls[id].execution, started_at=record.at, external=external)
            case log.ToolCallCompleted(call_id=id, outcome=outcome):
                self.calls[id].execution = replace(self.calls[id].execution, outcome=outcome, completed_at=record.at)
                self._committed(step.turn, [outcome.commit_id] if outcome.commit_id else [])
                self.read_roots.update(each.lineage_id for each in outcome.inputs)
                for output in outcome.outputs:
                    self._name(output.handle or "", output.lineage_id)
                    self.unseen[output.lineage_id] = output.ecs_id
                self._say(result_message(id, outcome), record)
            case log.ContinuationEvaluated():
                step.continuation = record.continuation
            case log.StepCompleted():
                step.end, step.last_seq, step.answer = record, self.last_seq, self._answer(step.turn)
                step.turn.signals, step.turn.continuation_requested = (), False
                step.turn.hooked = (step.turn.id,) if step.turn.id in step.turn.hooked else ()

    def _used(self, step: StepEntry, usage: Usage) -> None:
        step.usage, step.turn.usage, self.usage = step.usage + usage, step.turn.usage + usage, self.usage + usage

    def _committed(self, turn: TurnEntry, commit_ids: Sequence[str]) -> None:
        turn.commit_ids += commit_ids
        self.commit_ids += commit_ids

    def _report(self, call: CallEntry, record: log.ChildReported) -> None:
        before = call.child or replace(record, commit_ids=(), usage=Usage())
        self._committed(call.step.turn, record.commit_ids[len(before.commit_ids) :])
        self.read_roots.update(record.read_roots)
        self._used(call.step, record.usage - before.usage)
        call.child, call.execution = record, replace(call.execution, external=record.external)

    def _request(self, turn: TurnEntry, record: log.ApprovalRequested) -> None:
        id, request, user = record.approval_id, record.request, turn.queued.principal.user
        call = self.calls[id.rpartition(".")[0]]
        shown = request.resolved_arguments, request.changes
        self.approvals[id] = ApprovalEntry(
            call,
            request,
            Approval(
                id,
                request.relayed[1] if request.relayed else call.call,
                *shown,
                user,
                record.at,
                record.expires_at,
                approver=request.approver,
            ),
        )
        call.approvals += (self.approvals[id],)

    def _decide(self, entry: ApprovalEntry, record: log.ApprovalDecided) -> None:
        entry.approval = replace(
            entry.approval, status=record.status, decided_by=record.decided_by, reason=record.reason
        )
        if (turn := entry.call.step.turn).status is TurnStatus.WAITING:
            turn.status = TurnStatus.RUNNING
        entry.edited_arguments, entry.shown_edits = record.arguments, (record.arguments or {}) | record.masked
        if record.status is ApprovalStatus.APPROVED and not entry.request.relayed:
            arguments = entry.request.pinned_arguments | (record.arguments or {})
            entry.call.call = replace(entry.call.call, arguments=arguments)
            edits = entry.call.shown_edits | entry.shown_edits
            entry.call.shown_edits = {name: it for name, it in edits.items() if name in arguments}

    def _release(self) -> None:
        while self._held:
            message = self._held.pop(0)
            self._say(message, self.origins[message.id])

    def _name(self, handle: str, lineage_id: str) -> None:
        self.handles[handle], self.handle_of[lineage_id] = lineage_id, handle

    def _say(self, message: Message, record: log.LogRecord) -> None:
        self.versions.append(self.history.add(message))
        self.said[message.id] = message
        self.origins.setdefault(message.id, record)

    def _answer(self, turn: TurnEntry) -> Message | None:
        """The turn's last word, as hooks have left it."""
        for message in reversed(self.history):
            if (origin := self.origins[message.id]).turn_id != turn.id:
                break
            if message.role is Role.ASSISTANT and not (isinstance(origin, log.Replied) and origin.direct):
                return None if message.calls else message
        return None
