"""Writes each batch with the fewest commands that keep it atomic.

A batch of one write needs no transaction. Lone appends to thread logs that arrive together share one insert, and small
batches that arrive together share one transaction.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from pymongo import errors

from wakeline.records.record import size_of
from wakeline.records.threads import Append
from wakeline.storage.documents import COLLECTIONS, Document, to_document
from wakeline.storage.mongo_driver import Database, awaited, in_one_hop
from wakeline.storage.mongo_errors import DUPLICATE_KEY
from wakeline.storage.mongo_operations import Operations
from wakeline.storage.mongo_transactions import Transactions
from wakeline.storage.store import Batch, Stale

_LOG = COLLECTIONS[Append]
_WIRE_VERSION_8 = 25
_NOT_SUPPORTED = 115
_SLOW_SECONDS = 0.25
_FINISH_SECONDS = 1
_SENDERS = 2
"""How documents inserts of appends may be in flight at once, unless a write is slow."""
# How documents batches may share a transaction, and how large each of those batches may be.
_MOST_SHARING = 50
_MOST_SHARED_RECORDS = 16
_MOST_SHARED_BYTES = 64 * 2**10
Done = asyncio.Future[None]
"""The future on which a caller waits for the outcome of its write."""


class Writer:
    """The writer of batches to one database. `hello` is the server's answer to that command, listing its abilities."""

    def __init__(self, database: Database, hello: Document, timeout: float) -> None:
        self._database = database
        self._transactions = Transactions(database, timeout)
        self._in_one_command = hello["maxWireVersion"] >= _WIRE_VERSION_8
        self.sharded = "setName" not in hello
        self._queued_appends: list[tuple[Document, Done]] = []
        """The appends that wait for the next insert."""
        self._senders = 0
        self._sharing: list[tuple[Operations, Done]] = []
        """The batches of the transaction that is about to start."""
        self._began: dict[int, float] = {}
        """When each write that is under way began, oldest first."""
        self.count = 0
        """How documents writes there have been."""
        self._watchdog: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._unblocking: asyncio.Task[None] | None = None

    async def write(self, batch: Batch) -> None:
        """Write a batch, leaving it to the caller to retry in an outage. Raise `Stale` or the driver's errors."""
        loop = asyncio.get_running_loop()
        self.count += 1
        number = self.count
        self._began[number] = loop.time()
        if self._watchdog is None:
            self._watchdog = loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes)
        try:
            if len(batch) == 1 and batch.inserts and type(batch.inserts[0]) is Append:
                done = loop.create_future()
                self._queued_appends.append((to_document(batch.inserts[0]), done))
                self._send_soon(_SENDERS)
                await done
            elif len(batch) == 1:
                await in_one_hop(self._database, self._operations(batch).apply)
            elif batch:
                await self._write_atomically(batch)
        finally:
            del self._began[number]

    async def _write_atomically(self, batch: Batch) -> None:
        in_one_command = self._in_one_command
        done = asyncio.get_running_loop().create_future()
        self._transact_soon(batch, done)
        try:
            await done
        except errors.OperationFailure as error:
            if not (in_one_command and error.code == _NOT_SUPPORTED):
                raise
            self._in_one_command = False  # MongoDB 8 at the feature level of 7, as in the middle of an upgrade.
            await self._write_atomically(batch)

    async def finish(self) -> None:
        """Give the writes whose callers were cancelled a moment to end, so that they leave nothing locked."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_FINISH_SECONDS)

    def _operations(self, batch: Batch) -> Operations:
        return Operations(batch, self._database.name, self._in_one_command)

    def _look_for_slow_writes(self) -> None:
        """If the oldest write is slow, let queued appends overtake it, and end any stalled transaction in its way.

        This timer callback schedules itself again for as long as any write is under way.
        """
        if not self._began:
            self._watchdog = None
            return
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes)
        oldest_began = next(iter(self._began.values()))
        if loop.time() - oldest_began >= _SLOW_SECONDS:
            self._send_soon(_SENDERS + 8)
            if self._unblocking is None or self._unblocking.done():
                self._unblocking = self._start(self._transactions.stalled.end())

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _send_soon(self, most_senders: int) -> None:
        """Start a task that inserts the queued appends, unless `most_senders` such tasks are running already."""
        if self._queued_appends and self._senders < most_senders:
            self._senders += 1
            self._start(self._send())

    async def _send(self) -> None:
        """Insert the queued appends until none is left. Appends share an insert, but each succeeds or fails alone."""
        try:
            while self._queued_appends:
                queued, self._queued_appends = self._queued_appends, []
                failures: dict[int, Exception] = {}
                try:
                    documents = [document for document, _ in queued]
                    await in_one_hop(self._database, partial(self._insert, documents))
                except Exception as error:
                    failures = _failures_by_index(error, len(queued))
                for index, (_, done) in enumerate(queued):
                    _settle(done, failures.get(index))
        finally:
            self._senders -= 1

    async def _insert(self, appends: list[Document], database: Database) -> None:
        """Insert append documents into the collection of thread logs, with one command."""
        if len(appends) > 1:
            await awaited(database[_LOG].insert_many(appends, ordered=False))
            return
        # A plain command spares MongoDB the record that it keeps for a retryable write. After a lost connection, the
        # append's id shows whether it was written.
        command = {"insert": _LOG, "documents": appends, "writeConcern": database.write_concern.document}
        answer = await awaited(database.command(command))
        if unconfirmed := answer.get("writeConcernError"):
            raise errors.WriteConcernError(unconfirmed.get("errmsg"), unconfirmed.get("code"), unconfirmed)
        if "writeErrors" in answer:
            raise errors.BulkWriteError(answer)

    def _transact_soon(self, batch: Batch, done: Done) -> None:
        """Schedule a batch's transaction, which a small batch shares with other small batches if it can.

        The transaction runs in its own task. If a cancelled caller dropped it half way, it would keep its locks.
        """
        waiting = self._operations(batch), done
        # Across shards, a shared transaction would need the two-phase commit that a single batch may avoid.
        if self.sharded or not _is_small(batch):
            self._start(self._transact([waiting]))
        elif 0 < len(self._sharing) < _MOST_SHARING:
            self._sharing.append(waiting)
        else:
            self._sharing = [waiting]
            self._start(self._transact(self._sharing))

    async def _transact(self, group: list[tuple[Operations, Done]]) -> None:
        """Write a group of batches in one transaction. If a shared transaction fails, write each batch separately."""
        if group is self._sharing:
            self._sharing = []
        failure = None
        try:
            if len(group) == 1:
                await self._transactions.run(group[0][0])
            elif not await self._transactions.try_together(operations for operations, _ in group):
                for waiting in group:
                    self._start(self._transact([waiting]))
                return
        except Exception as error:
            failure = error
        for _, done in group:
            _settle(done, failure)


def _settle(done: Done, failure: Exception | None) -> None:
    """Tell the caller who waits on `done` that its write succeeded, or failed with `failure`."""
    with suppress(asyncio.InvalidStateError):  # The caller was cancelled.
        if failure:
            done.set_exception(failure)
        else:
            done.set_result(None)


def _is_small(batch: Batch) -> bool:
    """Return whether a batch is small enough to share a transaction."""
    records = (*batch.inserts, *batch.puts)
    return len(batch) <= _MOST_SHARED_RECORDS and sum(map(size_of, records)) <= _MOST_SHARED_BYTES


def _failures_by_index(error: Exception, count: int) -> dict[int, Exception]:
    """Return the error of each document that failed in an unordered insert of `count` documents, by its index."""
    if not isinstance(error, errors.BulkWriteError) or error.details.get("writeConcernErrors"):
        return dict.fromkeys(range(count), error)
    failures: dict[int, Exception] = {}
    for details in error.details["writeErrors"]:
        if details["code"] == DUPLICATE_KEY:
            failures[details["index"]] = Stale()
        else:
            failures[details["index"]] = errors.WriteError(details["errmsg"], details["code"], details)
    return failures
