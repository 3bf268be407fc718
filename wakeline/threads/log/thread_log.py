"""A thread's log in a store, with its fold kept up to date."""

import asyncio
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta

from wakeline.errors import LimitExceeded, NotFound, Unavailable
from wakeline.records import log
from wakeline.records.threads import Append, Thread, append_id, split_append_id
from wakeline.storage.store import AnyOf, Batch, Query, Stale, Store, Where
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.indexes import bookkeeping

_APPEND_BYTES = 15 * 2**20
_nonces = random.Random()  # Asking the system for each would let go of the GIL, and wait to get it back.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_nonces.seed)
Decide = Callable[[ThreadProjection], Sequence[log.LogRecord]]


class ThreadLog:
    """Reads and appends to one thread. Its transcript holds only what is durable."""

    def __init__(
        self,
        store: Store,
        thread: Thread,
        lease_seconds: float = 0,
        projection: ThreadProjection | None = None,
        writer: str = "",
    ) -> None:
        self.store, self.thread, self._writer = store, thread, writer
        self.projection = projection or ThreadProjection()
        self.size = 0
        """Bytes of log that the transcript was folded from."""
        self.heard_seq = 0
        """Where the latest append that another writer is known to have made starts."""
        self.listeners: set[Callable[[], None]] = set()
        """Called after the transcript has grown."""
        self._lease = timedelta(seconds=lease_seconds)
        self._writing = asyncio.Lock()
        self._inheritance = list(zip(thread.ancestors, thread.fork_seqs, strict=True))
        """The parts of other logs that are yet to be read. They come before a fork's own."""

    @property
    def is_behind(self) -> bool:
        """Whether an append that was heard of is yet to be read."""
        return self.heard_seq > self.projection.last_seq

    async def append(self, decide: Decide, batch: Batch | None = None) -> None:
        """Store the records that `decide` returns, atomically with a batch.

        If another writer got in first, its records are folded in and `decide` is asked again, so it always rules on
        the whole thread. Raises `Stale` if it is the batch that no longer holds, and `NotFound` once it is deleted.
        """
        async with self._writing:
            while records := decide(self.projection):
                if self.projection.deleted:
                    raise NotFound(f"Thread {self.thread.id} was deleted")
                first_seq, nonce = self.projection.last_seq + 1, f"{self._writer}{_nonces.getrandbits(48):012x}"
                lines, as_read = zip(*map(log.round_trip, records), strict=True)
                appends = self._appends(lines, first_seq, nonce)
                beside = bookkeeping(self.thread, self.projection, records, self._lease) + (batch or Batch())
                try:
                    await self.store.write(Batch(inserts=[*appends]) + beside)
                except Stale:
                    found = await self.store.find(
                        Append, Query(self.thread.tenant, log_range(self.thread.id, first_seq))
                    )
                    self._fold(found)
                    if not found and batch:
                        raise
                    if not found:  # What took the seq was rolled back in an election.
                        raise Unavailable("The database has changed its primary. Try again shortly") from None
                    if found[0].nonce == nonce:  # Our own write, whose acknowledgement was lost.
                        return
                else:
                    if self.projection.last_seq + 1 == first_seq:
                        self._apply(as_read, sum(map(len, lines)))
                        self.notify()
                    else:  # A read was quicker.
                        self._fold(appends)
                    return

    def beginning(self, records: Sequence[log.LogRecord]) -> Batch:
        """The write that stores a new thread with its first records."""
        return Batch(inserts=[self.thread, *self._appends([log.round_trip(each)[0] for each in records], 1, "")])

    async def changed(self) -> None:
        """Wait until the transcript grows."""
        event = asyncio.Event()
        self.listeners.add(event.set)
        try:
            await event.wait()
        finally:
            self.listeners.discard(event.set)

    def notify(self) -> None:
        """Call the listeners."""
        for listener in list(self.listeners):
            listener()

    def _appends(self, lines: Sequence[bytes], first_seq: int, nonce: str) -> list[Append]:
        """One document, unless the records are too large for one. Then the write is a transaction."""
        groups: dict[int, list[bytes]] = {}
        start, size = first_seq, 0
        for seq, line in enumerate(lines, first_seq):
            if len(line) > _APPEND_BYTES:
                raise LimitExceeded(
                    f"One record of a thread can take {_APPEND_BYTES:,} bytes, and this takes {len(line):,}"
                )
            start, size = (seq, len(line)) if size + len(line) > _APPEND_BYTES else (start, size + len(line) + 1)
            groups.setdefault(start, []).append(line)
        return [
            Append(tenant=self.thread.tenant, id=append_id(self.thread.id, seq), nonce=nonce, records=b"\n".join(group))
            for seq, group in groups.items()
        ]

    def _unread(self) -> list[list[Where]]:
        inherited = [log_range(id, 1, last_seq) for id, last_seq in self._inheritance]
        return [*inherited, log_range(self.thread.id, self.projection.last_seq + 1)]

    def _inherit(self, found: Mapping[str, list[Append]]) -> None:
        for id, last_seq in self._inheritance:
            self._fold(found.get(id, ()), last_seq)
            self.projection.start_fork()
        self._inheritance = []

    def _apply(self, records: Sequence[log.LogRecord], size: int) -> None:
        for record in records:
            self.projection.apply(record)
        self.size += size

    def _fold(self, appends: Iterable[Append], last_seq: int | None = None) -> None:
        before = self.projection.last_seq
        for append in appends:
            if split_append_id(append.id)[1] == self.projection.last_seq + 1:  # Otherwise another task was quicker.
                wanted = None if last_seq is None else last_seq - self.projection.last_seq
                self._apply([*map(log.decode_record, append.records.split(b"\n")[:wanted])], len(append.records))
        if self.projection.last_seq > before:
            self.notify()


def log_range(thread_id: str, first_seq: int = 1, last_seq: int | None = None) -> list[Where]:
    """The appends of a thread that start between two seqs."""
    end = f"{thread_id}0" if last_seq is None else append_id(thread_id, last_seq + 1)
    return [Where("id", "gte", append_id(thread_id, first_seq)), Where("id", "lt", end)]


async def catch_up(thread_logs: Sequence[ThreadLog]) -> None:
    """Fold in what others have appended to these threads of one tenant, in one read."""
    if thread_logs:
        ranges = AnyOf([each for thread_log in thread_logs for each in thread_log._unread()])
        found: dict[str, list[Append]] = {}
        for append in await thread_logs[0].store.find(Append, Query(thread_logs[0].thread.tenant, [ranges])):
            found.setdefault(split_append_id(append.id)[0], []).append(append)
        for thread_log in thread_logs:
            thread_log._inherit(found)
            thread_log._fold(found.get(thread_log.thread.id, ()))


async def read_thread_log(store: Store, tenant: str, thread_id: str) -> ThreadLog | None:
    """A journal of one's own for a thread, unless there is no such thread."""
    thread = (await store.get(Thread, tenant, [thread_id])).get(thread_id)
    if thread is None or thread.deleted:
        return None
    await catch_up([thread_log := ThreadLog(store, thread)])
    return thread_log
