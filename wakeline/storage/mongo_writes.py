"""A batch as the fewest commands that keep it atomic. Writes that come at the same moment share them."""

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
_MOST_SHARING, _MOST_SHARED_RECORDS, _MOST_SHARED_BYTES = 50, 16, 64 * 2**10
"""How many batches share a transaction, and how large each of them may be."""
Done = asyncio.Future[None]


class Writer:
    """Writes to one database, whose server has answered with this `hello`."""

    def __init__(self, database: Database, hello: Document, app_name: str, timeout: float) -> None:
        self._database, self._transactions = database, Transactions(database, app_name, timeout)
        self._in_one_command = hello["maxWireVersion"] >= _WIRE_VERSION_8
        self.sharded = "setName" not in hello
        self._queued: list[tuple[Document, Done]] = []
        self._senders = 0
        self._sharing: list[tuple[Operations, Done]] = []
        """The batches of the transaction that is about to start."""
        self._began: dict[int, float] = {}
        """When each write that is under way began, oldest first."""
        self.count = 0
        """How many writes there have been."""
        self._watchdog: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._unblocking: asyncio.Task[None] | None = None

    async def write(self, batch: Batch) -> None:
        """Make one attempt. Raises `Stale`, or the driver's exceptions."""
        loop = asyncio.get_running_loop()
        self.count = number = self.count + 1
        self._began[number] = loop.time()
        self._watchdog = self._watchdog or loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes)
        try:
            if len(batch) == 1 and batch.inserts and type(batch.inserts[0]) is Append:
                self._queued.append((to_document(batch.inserts[0]), done := loop.create_future()))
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
        self._transact_soon(batch, done := asyncio.get_running_loop().create_future())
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
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes) if self._began else None
        if loop.time() - next(iter(self._began.values()), loop.time()) >= _SLOW_SECONDS:
            self._send_soon(_SENDERS + 8)
            if self._unblocking is None or self._unblocking.done():
                self._unblocking = self._start(self._transactions.end_stalled())

    def _start(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _send_soon(self, most_senders: int) -> None:
        if self._queued and self._senders < most_senders:
            self._senders += 1
            self._start(self._send())

    async def _send(self) -> None:
        """Appends that arrive while others are in flight share one insert, in which each succeeds or fails alone."""
        try:
            while self._queued:
                queued, self._queued = self._queued, []
                faults: dict[int, Exception] = {}
                try:
                    many = [document for document, _ in queued]
                    await in_one_hop(self._database, partial(self._insert, many))
                except Exception as error:
                    faults = _faults(error, len(queued))
                for index, (_, done) in enumerate(queued):
                    _settle(done, faults.get(index))
        finally:
            self._senders -= 1

    async def _insert(self, appends: list[Document], database: Database) -> None:
        if appends[1:]:
            await awaited(database[_LOG].insert_many(appends, ordered=False))
            return
        # As a plain command, MongoDB keeps no record for retrying it. An append is settled by its id instead.
        command = {"insert": _LOG, "documents": appends, "writeConcern": database.write_concern.document}
        answer = await awaited(database.command(command))
        if unconfirmed := answer.get("writeConcernError"):
            raise errors.WriteConcernError(unconfirmed.get("errmsg"), unconfirmed.get("code"), unconfirmed)
        if "writeErrors" in answer:
            raise errors.BulkWriteError(answer)

    def _transact_soon(self, batch: Batch, done: Done) -> None:
        """In a task of its own, since a transaction that was dropped half way would go on locking its documents."""
        waiting = self._operations(batch), done
        # Across shards, a shared transaction would need the two-phase commit that each alone may be spared.
        if self.sharded or not _is_small(batch):
            self._start(self._transact([waiting]))
        elif 0 < len(self._sharing) < _MOST_SHARING:
            self._sharing.append(waiting)
        else:
            self._sharing = [waiting]
            self._start(self._transact(self._sharing))

    async def _transact(self, group: list[tuple[Operations, Done]]) -> None:
        """Batches share one attempt. If that fails, each goes on alone."""
        if group is self._sharing:
            self._sharing = []
        fault = None
        try:
            if len(group) == 1:
                await self._transactions.run(group[0][0])
            elif not await self._transactions.try_together(operations for operations, _ in group):
                for each in group:
                    self._start(self._transact([each]))
                return
        except Exception as error:
            fault = error
        for _, done in group:
            _settle(done, fault)


def _settle(done: Done, fault: Exception | None) -> None:
    with suppress(asyncio.InvalidStateError):  # Whoever waited for it was cancelled.
        done.set_exception(fault) if fault else done.set_result(None)


def _is_small(batch: Batch) -> bool:
    records = (*batch.inserts, *batch.puts)
    return len(batch) <= _MOST_SHARED_RECORDS and sum(map(size_of, records)) <= _MOST_SHARED_BYTES


def _faults(error: Exception, count: int) -> dict[int, Exception]:
    """What each document of an unordered insert failed with."""
    if not isinstance(error, errors.BulkWriteError) or error.details.get("writeConcernErrors"):
        return dict.fromkeys(range(count), error)
    return {
        each["index"]: Stale()
        if each["code"] == DUPLICATE_KEY
        else errors.WriteError(each["errmsg"], each["code"], each)
        for each in error.details["writeErrors"]
    }
