"""A thread's log in a store, with its fold kept up to date."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta

from wakeline.agents.transcript import Transcript
from wakeline.errors import LimitExceeded
from wakeline.records import log
from wakeline.records.record import now
from wakeline.records.threads import Append, Lease, Thread, append_id, split_append_id
from wakeline.storage.store import Address, AnyOf, Batch, Query, Stale, Store, Where

_APPEND_BYTES = 15 * 2**20
Decide = Callable[[Transcript], Sequence[log.LogRecord]]


class Journal:
    """Reads and appends to one thread. Its transcript holds only what is durable."""

    def __init__(self, store: Store, thread: Thread, lease_seconds: float = 0) -> None:
        self.store, self.thread = store, thread
        self.transcript = Transcript()
        self.size = 0
        """Bytes of log that the transcript was folded from."""
        self.listeners: set[Callable[[], None]] = set()
        """Called after the transcript has grown."""
        self._lease = timedelta(seconds=lease_seconds)
        self._writing = asyncio.Lock()

    async def append(self, decide: Decide, batch: Batch | None = None) -> None:
        """Store the records that `decide` returns, atomically with a batch.

        If another writer got in first, its records are folded in and `decide` is asked again, so it always rules on
        the whole thread. Raises `Stale` if it is the batch that no longer holds.
        """
        async with self._writing:
            while records := decide(self.transcript):
                first_seq, nonce = self.transcript.last_seq + 1, secrets.token_hex(6)
                appends = self._appends(records, first_seq, nonce)
                try:
                    await self.store.write(Batch(inserts=[*appends]) + self._leasing(records) + (batch or Batch()))
                except Stale:
                    found = await self.store.find(Append, Query(self.thread.tenant, self._from(first_seq)))
                    self._fold(found)
                    if not found:
                        raise
                    if found[0].nonce == nonce:  # Our own write, whose acknowledgement was lost.
                        return
                else:
                    self._fold(appends)
                    return

    async def begin(self, records: Sequence[log.LogRecord], batch: Batch) -> None:
        """Store the first records of a new thread with a batch. Raises `Stale` if it has a log already."""
        await self.store.write(Batch(inserts=[*self._appends(records, 1, "")]) + batch)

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

    def _from(self, seq: int) -> list[Where]:
        return [Where("id", "gte", append_id(self.thread.id, seq)), Where("id", "lt", f"{self.thread.id}0")]

    def _appends(self, records: Sequence[log.LogRecord], first_seq: int, nonce: str) -> list[Append]:
        """One document, unless the records are too large for one. Then the write is a transaction."""
        groups: dict[int, list[bytes]] = {}
        start, size = first_seq, 0
        for seq, line in enumerate(map(log.encode_record, records), first_seq):
            if len(line) > _APPEND_BYTES:
                raise LimitExceeded(
                    f"One record of a thread can take {_APPEND_BYTES:,} bytes, and this takes {len(line):,}"
                )
            start, size = (seq, len(line)) if size + len(line) > _APPEND_BYTES else (start, size + len(line) + 1)
            groups.setdefault(start, []).append(line)
        return [
            Append(tenant=self.thread.tenant, id=append_id(self.thread.id, seq), nonce=nonce, records=b"\n".join(lines))
            for seq, lines in groups.items()
        ]

    def _leasing(self, records: Sequence[log.LogRecord]) -> Batch:
        """The write that keeps a lease in being exactly while the thread has a turn to run."""
        before = len(self.transcript.open_turns)
        after = before + sum(isinstance(r, log.TurnQueued) - isinstance(r, log.TurnFinished) for r in records)
        handed_over = any(isinstance(record, log.TurnPaused) for record in records)
        if before and not after:
            return Batch(deletes=[Address(Lease, self.thread.tenant, self.thread.id)])
        if handed_over or (after and not before):
            expires_at = now() if handed_over else now() + self._lease
            return Batch(
                puts=[
                    Lease(tenant=self.thread.tenant, id=self.thread.id, agent=self.thread.agent, expires_at=expires_at)
                ]
            )
        return Batch()

    def _fold(self, appends: Iterable[Append]) -> None:
        before = self.transcript.last_seq
        for append in appends:
            if split_append_id(append.id)[1] == self.transcript.last_seq + 1:  # Otherwise another task was quicker.
                for record in [*map(log.decode_record, append.records.split(b"\n"))]:
                    self.transcript.apply(record)
                self.size += len(append.records)
        if self.transcript.last_seq > before:
            self.notify()


async def catch_up(journals: Sequence[Journal]) -> None:
    """Fold in what others have appended to these threads of one tenant, in one read."""
    if journals:
        by_thread = {journal.thread.id: journal for journal in journals}
        ranges = AnyOf([journal._from(journal.transcript.last_seq + 1) for journal in by_thread.values()])
        found: dict[str, list[Append]] = {}
        for append in await journals[0].store.find(Append, Query(journals[0].thread.tenant, [ranges])):
            found.setdefault(split_append_id(append.id)[0], []).append(append)
        for thread_id, appends in found.items():
            by_thread[thread_id]._fold(appends)
