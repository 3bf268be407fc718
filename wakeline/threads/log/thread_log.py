"""`ThreadLog`, which reads and appends to a thread's stored log and keeps its projection up to date.

A record's seq is its number in the log. An append is a document of consecutive records whose id holds its first seq,
so when two writers race for the next seq, the store refuses one of them.
"""

import asyncio
import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta

from wakeline.errors import LimitExceeded, NotFound, Unavailable
from wakeline.ledger.charges import carrying
from wakeline.records import log
from wakeline.records.ledger import Charge
from wakeline.records.threads import Append, Thread, append_id, split_append_id
from wakeline.registry.format.cache import VersionCache
from wakeline.storage.store import AnyOf, Batch, Query, Stale, Store, Update, Where
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.compression import compressed
from wakeline.threads.log.confidential import confidential, encryption_of, first_seq_with_secret, must_encrypt
from wakeline.threads.log.earlier_secrets import with_masks
from wakeline.threads.log.indexes import index_writes
from wakeline.threads.log.quoting import edits_long_values, stored_line, whole_appends
from wakeline.threads.log.setting_edits import resolved

_APPEND_BYTES = 15 * 2**20  # A MongoDB document holds 16 MiB.
_nonces = random.Random()  # Asking the system for each nonce would release the GIL, and then wait to get it back.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_nonces.seed)
Decide = Callable[[ThreadProjection], Sequence[log.LogRecord]]
"""A function that looks at a thread's projection and returns the records to append. It may be called repeatedly."""


class ThreadLog:
    """A reader and writer of one thread's log. Its projection holds only records that are durably stored."""

    def __init__(
        self,
        store: Store,
        thread: Thread,
        lease_seconds: float = 0,
        projection: ThreadProjection | None = None,
        writer: str = "",
    ) -> None:
        self.store = store
        self.thread = thread
        self._writer = writer
        """The prefix of this log's nonces, by which a server tells its own appends from those of other servers."""
        self.projection = projection or ThreadProjection()
        self.size = 0
        """The number of bytes of log that have been folded into the projection."""
        self.heard_seq = 0
        """The first seq of the latest append that another writer is known to have made."""
        self.listeners: set[Callable[[], None]] = set()
        """The functions to call whenever records have been folded into the projection."""
        self._lease = timedelta(seconds=lease_seconds)
        self._writing = asyncio.Lock()
        self._compressed_turn = ""
        """The id of the latest turn that edited a long value. Its appends are compressed from then on."""
        self._unread_ancestors = list(zip(thread.ancestors, thread.fork_seqs, strict=True))
        """For a fork, each ancestor's id and last inherited seq, until those records are read. They precede its own."""

    @property
    def is_behind(self) -> bool:
        """Whether another writer is known to have made an append that has not been read yet."""
        return self.heard_seq > self.projection.last_seq

    async def append(
        self,
        decide: Decide,
        batch: Batch | None = None,
        cache: VersionCache | None = None,
        charges: Sequence[Charge] = (),
    ) -> None:
        """Store the log records that `decide` returns for the current projection, in one transaction with `batch`.

        If another writer appended first, its records are folded in and `decide` is called again, so `decide` always
        rules on the whole log. If it returns no records, nothing is written. Raise `Stale` if a condition of `batch`
        no longer holds, and `NotFound` if the thread was deleted. Long values are stored as deltas from the
        versions in `cache`. The append carries `charges`, which `decide` may fill, to the ledger.
        """
        async with self._writing:
            while records := decide(self.projection):
                if self.projection.deleted:
                    raise NotFound(f"Thread {self.thread.id} was deleted")
                first_seq = self.projection.last_seq + 1
                nonce = self._new_nonce()
                records = [resolved(record, self.projection) for record in records]
                lines, decoded = zip(*map(log.round_trip, records), strict=True)
                appends = self._pack(self._stored_lines(records, lines, cache), first_seq, nonce)
                appends[0] = carrying(appends[0], charges)
                if records[0].turn_id == self._compressed_turn:
                    appends = list(map(compressed, appends))
                other_writes = index_writes(self.thread, self.projection, records, self._lease) + (batch or Batch())
                if must_encrypt(records, self.projection, self.store):
                    appends = list(map(confidential, appends))
                    other_writes.updates += await self._encryption_of_turn(records, first_seq)
                try:
                    await self.store.write(Batch(inserts=list(appends)) + other_writes)
                except Stale:
                    query = Query(self.thread.tenant, log_range(self.thread.id, first_seq))
                    newer = await self.store.find(Append, query)
                    self._fold(await whole_appends(self.store, newer))
                    if not newer and batch:  # No append took the seq, so the batch itself was refused.
                        raise
                    if not newer:  # The append that took the seq was rolled back in a database election.
                        raise Unavailable("The database has changed its primary. Try again shortly") from None
                    if newer[0].nonce == nonce:  # Our own write succeeded, but its acknowledgement was lost.
                        return
                else:
                    if self.projection.last_seq + 1 == first_seq:
                        self._apply(decoded, sum(map(len, lines)))
                        self.notify()
                    else:  # Another task read from the store during the write, and has folded in these records.
                        self._fold(await whole_appends(self.store, appends))
                    return

    async def _encryption_of_turn(self, records: Sequence[log.LogRecord], first_seq: int) -> list[Update]:
        """Return the writes that encrypt earlier appends, if these records have the thread's first secret."""
        seq = first_seq_with_secret(records, self.projection)
        if seq is None:
            return []
        tenant, id = self.thread.tenant, self.thread.id
        # The turn's first record need not be the first of its append.
        start = Query(tenant, log_range(id, 1, seq), descending=True, limit=1)
        rest = Query(tenant, log_range(id, seq + 1, first_seq - 1))
        return [encryption_of(append) for query in (start, rest) for append in await self.store.find(Append, query)]

    def creation_batch(self, records: Sequence[log.LogRecord]) -> Batch:
        """Return the batch that stores this thread for the first time, together with its first log records."""
        lines = [line for line, _ in map(log.round_trip, records)]
        appends = self._pack(lines, first_seq=1, nonce="")
        if must_encrypt(records, self.projection, self.store):
            appends = list(map(confidential, appends))
        return Batch(inserts=[self.thread, *appends])

    async def read_until(self, last_seq: int) -> None:
        """Fold in the stored records up to and including `last_seq`, which must be the last record of an append."""
        by_thread = await _read_appends(self.store, self.thread.tenant, self._unread_ranges())
        self._fold_ancestors(by_thread)
        appends = by_thread.get(self.thread.id, ())
        self._fold(append for append in appends if split_append_id(append.id)[1] <= last_seq)

    async def changed(self) -> None:
        """Wait until the listeners are next called, which happens when records are folded into the projection."""
        event = asyncio.Event()
        self.listeners.add(event.set)
        try:
            await event.wait()
        finally:
            self.listeners.discard(event.set)

    def notify(self) -> None:
        """Call every function in `listeners`, to wake the tasks that wait for this thread to change."""
        for listener in list(self.listeners):
            listener()

    def _new_nonce(self) -> str:
        return f"{self._writer}{_nonces.getrandbits(48):012x}"

    def _stored_lines(
        self, records: Sequence[log.LogRecord], lines: Sequence[bytes], cache: VersionCache | None
    ) -> Sequence[bytes]:
        """Return the records' lines with deltas in place of long values, and note a turn that edits such values."""
        if cache is None:
            return lines
        stored = []
        for record, line in zip(records, lines, strict=True):
            if record.turn_id and edits_long_values(record, self.thread.tenant, cache):
                self._compressed_turn = record.turn_id
            stored.append(stored_line(record, line, self.thread.tenant, cache))
        return stored

    def _pack(self, lines: Sequence[bytes], first_seq: int, nonce: str) -> list[Append]:
        """Pack encoded records into one `Append`, or into several if they are too large for one document."""
        groups: dict[int, list[bytes]] = {}
        start = first_seq
        size = 0
        for seq, line in enumerate(lines, first_seq):
            if len(line) > _APPEND_BYTES:
                raise LimitExceeded(
                    f"One record of a thread can take {_APPEND_BYTES:,} bytes, and this takes {len(line):,}"
                )
            if size + len(line) > _APPEND_BYTES:
                start = seq
                size = len(line)
            else:
                size += len(line) + 1
            groups.setdefault(start, []).append(line)
        return [
            Append(tenant=self.thread.tenant, id=append_id(self.thread.id, seq), nonce=nonce, records=b"\n".join(group))
            for seq, group in groups.items()
        ]

    def _unread_ranges(self) -> list[list[Where]]:
        """Return the query conditions for each range of appends, inherited or own, that has not been read yet."""
        inherited = [log_range(id, 1, last_seq) for id, last_seq in self._unread_ancestors]
        return [*inherited, log_range(self.thread.id, self.projection.last_seq + 1)]

    def _fold_ancestors(self, appends_by_thread: Mapping[str, list[Append]]) -> None:
        """Fold in the records that a fork inherits from its ancestors, unless that has been done already."""
        for id, last_seq in self._unread_ancestors:
            self._fold(appends_by_thread.get(id, ()), last_seq)
            self.projection.start_fork()
        self._unread_ancestors = []

    def _apply(self, records: Sequence[log.LogRecord], size: int) -> None:
        for record in records:
            self.projection.apply(record)
        self.size += size

    def _fold(self, appends: Iterable[Append], last_seq: int | None = None) -> None:
        """Fold in the appends that continue the projection, up to `last_seq` if given, and call the listeners."""
        before = self.projection.last_seq
        for append in appends:
            _, first_seq = split_append_id(append.id)
            if first_seq != self.projection.last_seq + 1:  # Another task has folded this append in already.
                continue
            lines = append.records.split(b"\n")
            if last_seq is not None:
                lines = lines[: last_seq - self.projection.last_seq]
            records = list(map(log.decode_record, lines))
            if maskers := self.store._keyring.maskers.get(self.thread.agent):
                records = [with_masks(record, maskers) for record in records]
            self._apply(records, len(append.records))
        if self.projection.last_seq > before:
            self.notify()


def log_range(thread_id: str, first_seq: int = 1, last_seq: int | None = None) -> list[Where]:
    """Return the query conditions for a thread's appends that start from `first_seq` up to and including `last_seq`."""
    # "0" is the character after "/", so that id sorts just after every append of the thread.
    end = f"{thread_id}0" if last_seq is None else append_id(thread_id, last_seq + 1)
    return [Where("id", "gte", append_id(thread_id, first_seq)), Where("id", "lt", end)]


async def catch_up(thread_logs: Sequence[ThreadLog]) -> None:
    """Bring the projections of several threads of one tenant up to date with their stored logs, in one read."""
    if not thread_logs:
        return
    store, tenant = thread_logs[0].store, thread_logs[0].thread.tenant
    unread = [conditions for thread_log in thread_logs for conditions in thread_log._unread_ranges()]
    appends_by_thread = await _read_appends(store, tenant, unread)
    for thread_log in thread_logs:
        thread_log._fold_ancestors(appends_by_thread)
        thread_log._fold(appends_by_thread.get(thread_log.thread.id, ()))


async def _read_appends(store: Store, tenant: str, ranges: list[list[Where]]) -> dict[str, list[Append]]:
    """Return the appends in some ranges, by thread id."""
    appends_by_thread: dict[str, list[Append]] = {}
    for append in await whole_appends(store, await store.find(Append, Query(tenant, [AnyOf(ranges)]))):
        thread_id, _ = split_append_id(append.id)
        appends_by_thread.setdefault(thread_id, []).append(append)
    return appends_by_thread


async def append_together(store: Store, records: Mapping[ThreadLog, Sequence[log.LogRecord]], batch: Batch) -> None:
    """Append records to the logs of any number of threads, in one transaction with `batch`.

    Raise `NotFound` if a thread was deleted, and `Stale` if a condition of `batch` no longer holds. The batch must
    insert a record, so that a write whose acknowledgement was lost raises `Stale` too, and is not made twice.
    """
    thread_logs = sorted(records, key=lambda each: each.thread.id)  # One order for all, so the locks cannot deadlock.
    async with AsyncExitStack() as locks:
        for thread_log in thread_logs:
            await locks.enter_async_context(thread_log._writing)
        while True:
            last_seqs = [thread_log.projection.last_seq for thread_log in thread_logs]
            appends = {}
            writes = Batch()
            for thread_log in thread_logs:
                thread, projection = thread_log.thread, thread_log.projection
                if projection.deleted:
                    raise NotFound(f"Thread {thread.id} was deleted")
                lines = [line for line, _ in map(log.round_trip, records[thread_log])]
                appends[thread_log] = thread_log._pack(lines, projection.last_seq + 1, thread_log._new_nonce())
                if must_encrypt(records[thread_log], projection, store):
                    appends[thread_log] = list(map(confidential, appends[thread_log]))
                writes += Batch(inserts=list(appends[thread_log]))
                writes += index_writes(thread, projection, records[thread_log], thread_log._lease)
            try:
                await store.write(writes + batch)
            except Stale:
                await catch_up(thread_logs)
                if last_seqs == [thread_log.projection.last_seq for thread_log in thread_logs]:
                    raise  # No append took a seq, so the batch itself was refused.
            else:
                for thread_log in thread_logs:
                    thread_log._fold(appends[thread_log])
                return


async def read_thread_log(store: Store, tenant: str, thread_id: str) -> ThreadLog | None:
    """Read a thread into a new `ThreadLog` that no other task shares. Return None if it is missing or deleted."""
    thread = (await store.get(Thread, tenant, [thread_id])).get(thread_id)
    if thread is None or thread.deleted:
        return None
    thread_log = ThreadLog(store, thread)
    await catch_up([thread_log])
    return thread_log
