"""The writing end of a running turn."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Self

from wakeline.errors import Invalid, Unavailable
from wakeline.records import log
from wakeline.records.executions import Outcome, TurnStatus
from wakeline.records.messages import Message
from wakeline.records.text import require_text
from wakeline.storage.store import Batch
from wakeline.threads.fold.entries import TurnEntry, message_id
from wakeline.threads.fold.handles import with_handles
from wakeline.threads.fold.history import History, rewriting
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.results import result_message
from wakeline.threads.log.thread_log import Decide, ThreadLog, catch_up

LINGER = 0.05
"""Seconds that a record may wait for others to share its append."""


class TurnTakenOver(Exception):
    """Another holder has the turn now."""


class Interrupted(Exception):
    """The turn was cancelled."""


class Waiting(BaseException):
    """Unwinds a turn that cannot go on until one of these approvals is decided. User code must let it pass."""

    def __init__(self, approval_ids: Sequence[str]) -> None:
        self.approval_ids = approval_ids


class TurnWriter:
    """Gathers a turn's records into few appends. Each is refused once another holder has taken the turn over."""

    def __init__(self, thread_log: ThreadLog, turn: TurnEntry, holder: str) -> None:
        self.thread_log, self.turn, self._holder = thread_log, turn, holder
        self._versions: list[History] = []
        self._stored_versions = 0
        self.resync()
        self.taken_over = thread_log.projection.handled_seq == turn.held_seq
        """Whether its last holder never let go of it."""
        self.running_calls = 0
        self._aside: list[Message] = []
        """Messages that were appended during a call, and follow its result."""
        self._pending: list[log.LogRecord] = []
        self._text: list[str] = []
        self._streaming: str | None = None
        self._offset = 0
        self._timer: asyncio.TimerHandle | None = None
        self._due: float | None = None
        self._completing = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()

    @classmethod
    async def claim(cls, thread_log: ThreadLog, *, take_over: bool = False) -> Self | None:
        """Become the holder of the thread's next turn, if it has one that is free or is to be taken over."""
        holder = secrets.token_hex(6)
        first = thread_log.projection.open_turns[:1]
        lapsed = first[0].holder if first and take_over else None

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            turn = projection.open_turns[0] if projection.open_turns else None
            if turn is None or projection.waiting or turn.holder not in (None, lapsed):
                return []
            if turn.status is not TurnStatus.QUEUED:
                return [log.TurnResumed(turn_id=turn.id, holder=holder)]
            due = None if turn.queued.calls else projection.settings.scheduled
            switch = projection.settings.switching(due.mode, due.parameters, replacing=True) if due else []
            return [
                *(replace(each, turn_id=turn.id) for each in switch),
                log.TurnStarted(turn_id=turn.id, holder=holder),
            ]

        await thread_log.append(decide)
        return next(
            (cls(thread_log, turn, holder) for turn in thread_log.projection.open_turns[:1] if turn.holder == holder),
            None,
        )

    @property
    def history(self) -> History:
        """The messages that the log will hold once everything is flushed."""
        return self._versions[-1]

    @property
    def versions(self) -> list[History]:
        """Those that it will hold, with the messages that wait for a call's result."""
        aside = [self.history.add(*self._aside[: count + 1]) for count in range(len(self._aside))]
        return [*self.thread_log.projection.versions[: self._stored_versions], *self._versions, *aside]

    @property
    def messages(self) -> History:
        """The history, with the messages that wait for a call's result."""
        return self.history.add(*self._aside)

    def resync(self) -> None:
        """Go on from the messages of the log, in which nothing waits to be written."""
        projection = self.thread_log.projection
        self._versions, self._stored_versions = [projection.history], len(projection.versions) - 1

    def add(self, record: log.LogRecord) -> None:
        """Write a record of this turn soon, after those before it."""
        self._seal_text()
        self._pending.append(record if record.turn_id else replace(record, turn_id=self.turn.id))
        self._flush_soon()

    def say(self, message: Message, record: log.LogRecord) -> History:
        """Write a record that brings a message, and return the messages with it."""
        self.add(record)
        self._versions.append(self.history.add(message))
        return self.history

    def append(self, *messages: Message) -> None:
        """Write messages of the app's own, and any that were put aside, unless a call is yet to get its result."""
        self._aside += messages
        while self._aside and not self.running_calls:
            message = self._aside.pop(0)
            self.say(message, log.MessageAdded(message=message))

    def restore(self, target: History) -> None:
        """Make these the messages."""
        for record in rewriting(self.history, target, self.thread_log.projection.said):
            self.add(record)
            rewound = record if isinstance(record, log.HistoryRewound) else None
            self._versions.append(
                target._first(rewound.length + len(rewound.then) if rewound else len(self.history) + 1)
            )

    async def complete(self, call_id: str, outcome: Outcome, batch: Batch) -> Outcome:
        """Record the end of a call, at once and atomically with its commit if it has one."""
        aside: list[Message] = []

        def records(projection: ThreadProjection) -> list[log.LogRecord]:
            nonlocal outcome, aside
            if call_id in projection.calls and projection.calls[call_id].execution.outcome:
                raise Interrupted  # Its step broke off, and has given it a result.
            outcome, aside = with_handles(outcome, projection), list(self._aside)
            added = (log.MessageAdded(turn_id=self.turn.id, message=message) for message in aside)
            return [log.ToolCallCompleted(turn_id=self.turn.id, call_id=call_id, outcome=outcome), *added]

        def decide(projection: ThreadProjection) -> list[log.LogRecord]:
            self.check()  # Once a cancel is acknowledged, no commit follows it.
            return records(projection)

        async with self._completing:
            if batch or outcome.outputs:
                await self.flush(decide, batch)
            else:
                for record in records(self.thread_log.projection):
                    self.add(record)
            for message in (result_message(call_id, outcome), *aside):
                self._versions.append(self.history.add(message))
            del self._aside[: len(aside)]
        return outcome

    def follow(self, messages: History, base: History) -> History:
        """Record what a hook or driver made of the messages in `base`, keeping what has been said since."""
        if messages is not base:
            messages = base._becoming(messages)
            shared = messages._shared_length(base)
            added = [*map(self._storable, messages._after(shared))]
            if shared == len(base):
                self.append(*added)
            else:
                self.restore(base._first(shared).add(*added, *self.history._after(self.history._shared_length(base))))
        return self.history

    def _storable(self, message: Message) -> Message:
        if not isinstance(message, Message):
            raise Invalid(f"The state's messages hold a {type(message).__name__}. Use state.add_message(text)")
        require_text(message.text, "message")
        return replace(message, id=message.id or message_id(self.turn.id), output=None)

    def stream(self, id: str) -> Callable[[str], None]:
        """Start a message's text, or start it again, and return the function that takes each piece."""
        self._seal_text()
        if self._streaming == id and self._offset:
            self.add(log.TextDelta(turn_id=self.turn.id, message_id=id, offset=0, delta=""))
        self._streaming, self._offset = id, 0

        def take(piece: str) -> None:
            self._text.append(piece)
            self._flush_soon()

        return take

    @property
    def has_results(self) -> bool:
        """Whether a tool's result is waiting to be written."""
        return any(isinstance(record, log.ToolCallCompleted) for record in self._pending)

    async def flush(self, decide: Decide | None = None, batch: Batch | None = None) -> None:
        """Store what is waiting, then what `decide` adds, with a batch. It goes on even if the caller is cancelled."""
        await asyncio.wait([flushing := self._start_flush(decide, batch)])
        flushing.result()

    async def close(self) -> None:
        """Write nothing more."""
        self._holder = ""
        if self._timer:
            self._timer.cancel()
        await asyncio.gather(*self._flushes, return_exceptions=True)

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """Cancel what runs inside, with `Interrupted` or `TurnTakenOver`, once the log says that it should end."""
        self.check()
        scope = asyncio.timeout(None)

        def look() -> None:
            if (self.turn.cancel_requested or self.turn.holder != self._holder) and not scope.expired():
                scope.reschedule(0)

        try:
            async with scope:
                self.thread_log.listeners.add(look)
                yield
        except Exception:
            if not scope.expired():
                raise
        finally:
            self.thread_log.listeners.discard(look)
        if scope.expired():
            self.check()

    async def look(self) -> None:
        """Learn what others have appended."""
        await catch_up([self.thread_log])

    def check(self) -> None:
        """Raise if the turn was taken over or cancelled."""
        if self.turn.holder != self._holder:
            raise TurnTakenOver
        if self.turn.cancel_requested:
            raise Interrupted

    def _seal_text(self) -> None:
        if text := "".join(self._text):
            self._pending.append(
                log.TextDelta(turn_id=self.turn.id, message_id=self._streaming or "", offset=self._offset, delta=text)
            )
            self._offset += len(text.encode("utf-16-le")) // 2
        self._text.clear()

    def _flush_soon(self) -> None:
        if self._due is None:
            loop = asyncio.get_running_loop()
            self._due = loop.time() + LINGER
            self._timer = self._timer or loop.call_at(self._due, self._flush_if_due, self._due)

    def _flush_if_due(self, set_for: float) -> None:
        """One timer serves many flushes, since most come before it does."""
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
            task.exception()  # Nobody waits for one that the timer started.

    async def _flush(self, decide: Decide | None, batch: Batch | None) -> None:
        count = 0

        def records(projection: ThreadProjection) -> Sequence[log.LogRecord]:
            nonlocal count
            self._seal_text()
            count = len(self._pending)
            if (count or decide) and self.turn.holder != self._holder:
                raise TurnTakenOver
            return [*self._pending, *(decide(projection) if decide else ())]

        try:
            await self.thread_log.append(records, batch)
        except Unavailable:  # After an unknown outcome, writing the same records again could store them twice.
            self._holder = ""
            raise
        del self._pending[:count]
