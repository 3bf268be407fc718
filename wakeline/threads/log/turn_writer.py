"""`TurnWriter`, through which a running turn writes to its thread's log.

The one runner that may write a turn's steps is the turn's holder. The log names the holder, and each append checks
that name, so a holder that was replaced can write nothing more.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Self

from wakeline.errors import Invalid, Unavailable
from wakeline.ledger.charges import store_charges
from wakeline.records import log
from wakeline.records.executions import Outcome, TurnStatus
from wakeline.records.ledger import Charge
from wakeline.records.messages import Message
from wakeline.records.text import require_text
from wakeline.registry.format.cache import VersionCache
from wakeline.storage.store import Batch
from wakeline.threads.fold.entries import TurnEntry, message_id
from wakeline.threads.fold.history import History, rewrite_records
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.results import completion_record, result_message, with_handles
from wakeline.threads.log.request_writer import RequestWriter
from wakeline.threads.log.thread_log import Decide, ThreadLog, catch_up

LINGER = 0.05
"""The seconds that a record may wait in the buffer, so that later records can share its append."""


class TurnTakenOver(Exception):
    """Raised in the runner of a turn when another holder has taken the turn over."""


class Interrupted(Exception):
    """Raised in the runner of a turn when the turn was cancelled."""


class Waiting(BaseException):
    """Raised to unwind a turn that cannot go on until one of its approvals is decided. User code must not catch it."""

    def __init__(self, approval_ids: Sequence[str]) -> None:
        self.approval_ids = approval_ids


class TurnWriter:
    """A buffer that gathers a turn's records into few appends, and stops writing once another holder has the turn."""

    def __init__(self, thread_log: ThreadLog, turn: TurnEntry, holder: str) -> None:
        self.thread_log = thread_log
        self.cache: VersionCache | None = None
        """The cache through which the turn's calls read entities. Long values are stored as deltas from those."""
        self.turn = turn
        self._holder = holder
        """This writer's name as holder, or empty once it must write no more."""
        self._versions: list[History] = []
        """The versions of the history since the last `resync`, whether or not their records are stored yet."""
        self._stored_versions = 0
        """The number of the projection's versions of the history that come before `_versions`."""
        self.resync()
        self.taken_over = thread_log.projection.handled_seq == turn.held_seq
        """Whether the turn was taken over from a holder that never let go of it."""
        self.requests = RequestWriter(thread_log.projection.requests, turn)
        self.running_calls = 0
        self.closed = False
        self.unstored_charges: list[Charge] = []
        """The charges for the ledger that the next append is to carry. Each goes with a buffered `Spent` record."""
        self.last_records: Callable[[], Sequence[log.LogRecord]] = tuple
        """Returns further records, which are buffered just before each write."""
        self._deferred: list[Message] = []
        """The messages that the app added during a tool call. They wait, so that they follow the call's result."""
        self._pending: list[log.LogRecord] = []
        """The buffer: the records that are not stored yet."""
        self._text: list[str] = []
        """The pieces of streamed text that are not in a `TextDelta` record yet."""
        self._streaming_id: str | None = None
        self._offset = 0
        """The UTF-16 code units of the streamed message that are in `TextDelta` records so far."""
        self._timer: asyncio.TimerHandle | None = None
        self._due: float | None = None
        """The event loop's time by which the buffer must be flushed, or None if no flush is due."""
        self._completing = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()

    @classmethod
    async def claim(cls, thread_log: ThreadLog, *, take_over: bool = False) -> Self | None:
        """Become the holder of the thread's next turn, and return its writer. Return None if no turn can be claimed.

        A turn that waits for approval cannot be claimed. A turn that has a holder is claimed only with `take_over`.
        """
        holder = secrets.token_hex(6)
        seen = thread_log.projection.next_turn
        # Only the holder that is seen now may be replaced, and not a rival that claims the turn first.
        replaceable = seen.holder if seen and take_over else None

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            turn = projection.next_turn
            if turn is None or projection.waiting or turn.holder not in (None, replaceable):
                return []
            if turn.status is not TurnStatus.QUEUED:
                return [log.TurnResumed(turn_id=turn.id, holder=holder)]
            records: list[log.LogRecord] = []
            scheduled = projection.settings.scheduled
            if scheduled and not turn.queued.calls:
                switch = projection.settings.mode_switch_records(scheduled.mode, scheduled.parameters, replacing=True)
                records = [replace(record, turn_id=turn.id) for record in switch]
            return [*records, log.TurnStarted(turn_id=turn.id, holder=holder)]

        await thread_log.append(decide)
        claimed = thread_log.projection.next_turn
        if claimed is None or claimed.holder != holder:
            return None
        return cls(thread_log, claimed, holder)

    @property
    def history(self) -> History:
        """The messages that the log will hold once the buffered records are stored."""
        return self._versions[-1]

    @property
    def versions(self) -> list[History]:
        """Every version of the thread's history, including versions that are buffered or wait for a call's result."""
        stored = self.thread_log.projection.versions[: self._stored_versions]
        deferred = [self.history.add(*self._deferred[: count + 1]) for count in range(len(self._deferred))]
        return [*stored, *self._versions, *deferred]

    @property
    def messages(self) -> History:
        """The history, followed by the messages that wait for a tool call's result."""
        return self.history.add(*self._deferred)

    def resync(self) -> None:
        """Reset this writer's history to the history in the log. Call this only while no message is buffered."""
        projection = self.thread_log.projection
        self._versions = [projection.history]
        self._stored_versions = len(projection.versions) - 1

    def add(self, record: log.LogRecord) -> None:
        """Buffer a record of this turn. It is stored within `LINGER` seconds, after the records before it."""
        self._buffer_text()
        if not record.turn_id:
            record = replace(record, turn_id=self.turn.id)
        self._pending += [*self.requests.records_before(record), record]
        self._flush_soon()

    def add_message(self, message: Message, record: log.LogRecord) -> History:
        """Buffer a record that adds `message` to the conversation, and return the history with that message."""
        self.add(record)
        self._versions.append(self.history.add(message))
        return self.history

    def append(self, *messages: Message) -> None:
        """Add the app's own messages to the conversation, after any that were deferred. Defer all while a call runs."""
        self._deferred += messages
        while self._deferred and not self.running_calls:
            message = self._deferred.pop(0)
            self.add_message(message, log.MessageAdded(message=message))

    def restore(self, target: History) -> None:
        """Buffer the records that turn the conversation's history into `target`."""
        for record in rewrite_records(self.history, target, self.thread_log.projection.messages_by_id):
            self.add(record)
            if isinstance(record, log.HistoryRewound):
                length = record.length + len(record.then)
            else:
                length = len(self.history) + 1
            self._versions.append(target._first(length))

    async def complete(self, call_id: str, outcome: Outcome, batch: Batch) -> Outcome:
        """Record the end of a tool call, and return its outcome with a handle for each entity in the result.

        If the call has a commit in `batch` or returns entities, the record is stored at once, in one transaction with
        the batch. Otherwise the record is buffered.
        """
        deferred: list[Message] = []
        completed: log.ToolCallCompleted | None = None

        def records(projection: ThreadProjection) -> list[log.LogRecord]:
            nonlocal outcome, deferred, completed
            if call_id in projection.calls and projection.calls[call_id].execution.outcome:
                raise Interrupted  # The call's step was aborted, which gave the call a result already.
            outcome = with_handles(outcome, projection.handle_of, projection.handles)
            deferred = list(self._deferred)
            added = (log.MessageAdded(turn_id=self.turn.id, message=message) for message in deferred)
            completed = completion_record(self.turn.id, call_id, outcome)
            return [completed, *added]

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            self.check()  # No commit may follow a cancel that has been acknowledged.
            return records(projection)

        async with self._completing:
            if batch or outcome.outputs:
                await self.flush(decide, batch)
            else:
                for record in records(self.thread_log.projection):
                    self.add(record)
            assert completed is not None
            for message in (result_message(completed), *deferred):
                self._versions.append(self.history.add(message))
            del self._deferred[: len(deferred)]
        return outcome

    def record_history_edits(self, messages: History, base: History) -> History:
        """Record the edits by which a hook or driver turned the history `base` into `messages`. Return the new history.

        Messages that the turn has added since `base` are kept.
        """
        if messages is base:
            return self.history
        messages = base._becoming(messages)
        shared = messages._shared_length(base)
        added = [self._storable(message) for message in messages._after(shared)]
        if shared == len(base):
            self.append(*added)
        else:
            said_since = self.history._after(self.history._shared_length(base))
            self.restore(base._first(shared).add(*added, *said_since))
        return self.history

    def _storable(self, message: Message) -> Message:
        """Return the app's message with an id and without its `output`. Raise `Invalid` if it cannot be stored."""
        if not isinstance(message, Message):
            raise Invalid(f"The state's messages hold a {type(message).__name__}. Use state.add_message(text)")
        require_text(message.text, "message")
        return replace(message, id=message.id or message_id(self.turn.id), output=None)

    def stream(self, id: str) -> Callable[[str], None]:
        """Start streaming a message's text, or start it again, and return the function that takes each piece."""
        self._buffer_text()
        if self._streaming_id == id and self._offset:  # Tell readers to drop the text of the earlier attempt.
            self.add(log.TextDelta(turn_id=self.turn.id, message_id=id, offset=0, delta=""))
        self._streaming_id = id
        self._offset = 0

        def take(piece: str) -> None:
            self._text.append(piece)
            self._flush_soon()

        return take

    @property
    def has_results(self) -> bool:
        """Whether the buffer holds the result of a tool call that is not stored yet."""
        return any(isinstance(record, log.ToolCallCompleted) for record in self._pending)

    async def flush(self, decide: Decide | None = None, batch: Batch | None = None) -> None:
        """Store the buffered records, then the records that `decide` returns, in one transaction with `batch`.

        The write goes on even if the calling task is cancelled.
        """
        flushing = self._start_flush(decide, batch)
        await asyncio.wait([flushing])  # Unlike awaiting the task, this does not pass a cancellation on to it.
        flushing.result()

    async def close(self) -> None:
        """Stop this writer from writing any more records, and wait for the writes that are under way."""
        self._holder = ""
        self.closed = True
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*self._flushes, return_exceptions=True)
        # The turn was taken over or its thread deleted, but the money has been spent.
        charges, self.unstored_charges = self.unstored_charges, []
        with suppress(Unavailable):
            await store_charges(self.thread_log.store, self.thread_log.thread.tenant, charges)

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """Cancel the block, raising `Interrupted` or `TurnTakenOver`, once the log shows a cancel or another holder."""
        self.check()
        scope = asyncio.timeout(None)  # A time-out with no deadline, used only as a way to cancel the block.

        def cancel_if_ended() -> None:
            if (self.turn.cancel_requested or self.turn.holder != self._holder) and not scope.expired():
                scope.reschedule(0)

        try:
            async with scope:
                self.thread_log.listeners.add(cancel_if_ended)
                yield
        except Exception:
            if not scope.expired():
                raise
        finally:
            self.thread_log.listeners.discard(cancel_if_ended)
        if scope.expired():
            self.check()

    async def catch_up(self) -> None:
        """Read the records that other writers have appended to the thread's log, such as a request to cancel."""
        await catch_up([self.thread_log])

    def check(self) -> None:
        """Raise `TurnTakenOver` if another holder has the turn, or `Interrupted` if the turn was cancelled."""
        if self.turn.holder != self._holder:
            raise TurnTakenOver
        if self.turn.cancel_requested:
            raise Interrupted

    def _buffer_text(self) -> None:
        """Move the pieces of text that were streamed so far into the buffer, as one `TextDelta` record."""
        if text := "".join(self._text):
            id = self._streaming_id or ""
            self._pending.append(log.TextDelta(turn_id=self.turn.id, message_id=id, offset=self._offset, delta=text))
            self._offset += len(text.encode("utf-16-le")) // 2
        self._text.clear()

    def _flush_soon(self) -> None:
        if self._due is None:
            loop = asyncio.get_running_loop()
            self._due = loop.time() + LINGER
            self._timer = self._timer or loop.call_at(self._due, self._flush_if_due, self._due)

    def _flush_if_due(self, set_for: float) -> None:
        """Flush if the deadline that the timer was set for still stands, or else set the timer for the newer deadline.

        Most flushes happen before the timer fires, so reusing one timer is cheaper than cancelling it for each flush.
        """
        self._timer = None
        if self._due == set_for:
            self._start_flush()
        elif self._due is not None:
            self._timer = asyncio.get_running_loop().call_at(self._due, self._flush_if_due, self._due)

    def _start_flush(self, decide: Decide | None = None, batch: Batch | None = None) -> "asyncio.Task[None]":
        self._due = None
        task = asyncio.create_task(self._flush(decide, batch))
        self._flushes.add(task)
        task.add_done_callback(self._flushed)
        return task

    def _flushed(self, task: "asyncio.Task[None]") -> None:
        self._flushes.discard(task)
        if not task.cancelled():
            task.exception()  # Nobody awaits a flush that the timer started, so asyncio would log its exception.

    async def _flush(self, decide: Decide | None, batch: Batch | None) -> None:
        count = 0  # Records can be buffered during the write, so only this many are removed after it.
        charges: list[Charge] = []

        def records(projection: ThreadProjection) -> Sequence[log.LogRecord]:
            nonlocal count
            self._buffer_text()
            self._pending += [replace(record, turn_id=self.turn.id) for record in self.last_records()]
            count = len(self._pending)
            charges[:] = self.unstored_charges
            if (count or decide) and self.turn.holder != self._holder:
                raise TurnTakenOver
            if decide is None:
                return list(self._pending)
            return [*self._pending, *decide(projection)]

        try:
            await self.thread_log.append(records, batch, self.cache, charges)
        except Unavailable:  # After an unknown outcome, writing the same records again could store them twice.
            self._holder = ""
            del self.unstored_charges[: len(charges)]
            raise
        del self._pending[:count]
        del self.unstored_charges[: len(charges)]
