"""A batch as the fewest commands that keep it atomic."""

import asyncio
import logging
import random
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne, errors
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.read_concern import ReadConcern

from wakeline.records.threads import Append
from wakeline.storage import documents
from wakeline.storage.documents import COLLECTIONS, Document, document_id, to_document
from wakeline.storage.mongo_driver import awaited, renew_connections
from wakeline.storage.mongo_errors import DUPLICATE_KEY, is_sessionless, unwrapped
from wakeline.storage.store import Batch, Stale

logger = logging.getLogger("wakeline")
Operation = DeleteOne | InsertOne[Document] | ReplaceOne[Document] | UpdateOne
_SLOW_SECONDS = 0.25
_STALLED_SECONDS = 0.7
_SENDERS = 2


class Writer:
    """Writes to one database. `in_one_command` says that the server can write to several collections in one."""

    def __init__(self, database: AsyncDatabase[Document], app_name: str, timeout: float, in_one_command: bool) -> None:
        self._database, self._app_name, self._timeout = database, app_name, timeout
        self._in_one_command = in_one_command
        self._log = database[COLLECTIONS[Append]]
        self._queued: list[tuple[Document, asyncio.Future[None]]] = []
        self._senders = 0
        self._sessions: set[Any] = set()
        self._began: dict[object, float] = {}
        """When each write that is under way began, oldest first."""
        self._watchdog: asyncio.TimerHandle | None = None
        self._idle_since: dict[tuple[Any, Any], float] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unblocking: asyncio.Task[None] | None = None

    async def write(self, batch: Batch) -> None:
        """Make one attempt. Raises `Stale`, or the driver's exceptions."""
        loop = asyncio.get_running_loop()
        self._began[key := object()] = loop.time()
        self._watchdog = self._watchdog or loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes)
        try:
            if len(batch) == 1 and batch.inserts and type(batch.inserts[0]) is Append:
                self._queued.append((to_document(batch.inserts[0]), done := loop.create_future()))
                self._send_soon(_SENDERS)
                await done
            elif len(batch) == 1:
                await self._apply(self._operations(batch), None)
            elif batch:
                # A transaction that was dropped half way would go on locking its documents.
                await asyncio.shield(self._start(self._transact(self._operations(batch))))
        finally:
            del self._began[key]

    def _look_for_slow_writes(self) -> None:
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(_SLOW_SECONDS, self._look_for_slow_writes) if self._began else None
        if loop.time() - next(iter(self._began.values()), loop.time()) >= _SLOW_SECONDS:
            self._send_soon(_SENDERS + 8)
            if self._unblocking is None or self._unblocking.done():
                self._unblocking = self._start(self._end_stalled_transactions())

    def _start(self, work: Any) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Whoever waited for it may have been cancelled.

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
                    await (self._log.insert_many(many, ordered=False) if many[1:] else self._log.insert_one(many[0]))
                except Exception as error:
                    faults = _faults(error, len(queued))
                for index, (_, done) in enumerate(queued):
                    if not done.done():
                        done.set_exception(faults[index]) if index in faults else done.set_result(None)
        finally:
            self._senders -= 1

    async def _transact(self, operations: dict[str, list[Operation]]) -> None:
        deadline, pause = time.monotonic() + self._timeout, 0.002
        session = await awaited(self._database.client.start_session())
        self._sessions.add(own := session.session_id["id"])
        try:
            committing = False
            while True:
                try:
                    if not committing:
                        await awaited(session.start_transaction(ReadConcern("snapshot")))
                        await self._apply(operations, session)
                    committing = True
                    return await session.commit_transaction()
                except errors.PyMongoError as caught:
                    if is_sessionless(unwrapped(caught)):  # Otherwise the next attempt gets the same connection.
                        await renew_connections(self._database.client)
                    if session.in_transaction:
                        await session.abort_transaction()
                    if not isinstance(error := unwrapped(caught), errors.PyMongoError):
                        raise error from None
                    committing = committing and error.has_error_label("UnknownTransactionCommitResult")
                    passing = committing or error.has_error_label("TransientTransactionError")
                    if not passing or time.monotonic() > deadline:
                        raise error from None
                await asyncio.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.25)
        finally:
            self._sessions.discard(own)
            await session.end_session()

    async def _apply(self, operations: dict[str, list[Operation]], session: AsyncClientSession | None) -> None:
        every = [operation for each in operations.values() for operation in each]
        if self._in_one_command and len(operations) > 1:
            results: list[Any] = [await self._database.client.bulk_write(every, session=session)]
        else:
            results = [
                await self._database[name].bulk_write(each, session=session) for name, each in operations.items()
            ]
        matched = sum(result.matched_count + result.upserted_count for result in results)
        if matched < sum(isinstance(each, ReplaceOne | UpdateOne) for each in every):
            raise Stale

    def _operations(self, batch: Batch) -> dict[str, list[Operation]]:
        found: dict[str, list[Operation]] = defaultdict(list)

        def add(kind: Any, operation: Any, *arguments: Any, **options: Any) -> None:
            name = COLLECTIONS[kind]
            found[name].append(operation(*arguments, namespace=f"{self._database.name}.{name}", **options))

        for kind, tenant, id in batch.deletes:
            add(kind, DeleteOne, {"_id": document_id(tenant, id)})
        for record in batch.inserts:
            add(type(record), InsertOne, to_document(record))
        for record in batch.puts:
            document = to_document(record)
            add(type(record), ReplaceOne, {"_id": document["_id"]}, document, upsert=True)
        for (kind, tenant, id), expected, values in batch.updates:
            # The counter makes a mere check a write, which is what lets MongoDB see two transactions clash.
            change = {"$inc": {"writes": 1}, "$set": {name: documents.stored(name, it) for name, it in values.items()}}
            add(kind, UpdateOne, {"_id": document_id(tenant, id), **documents.equalities(expected)}, change)
        return found

    async def _end_stalled_transactions(self) -> None:
        """One that a dead or frozen server left open would block its thread and its heads for a minute.

        Ending one is always safe: if its server is alive after all, that starts it again.
        """
        admin = self._database.client.get_database("admin", read_concern=ReadConcern("local"))
        idle = {"active": False, "appName": self._app_name, "transaction": {"$exists": True}}
        pipeline: list[Document] = [{"$currentOp": {"idleSessions": True}}, {"$match": idle}]
        with suppress(errors.PyMongoError):
            found = await (await awaited(admin.aggregate(pipeline))).to_list(None)
            found = [each for each in found if each["lsid"]["id"] not in self._sessions]
            # One that has done no work between two looks has been idle all that time.
            states = {(each["lsid"]["id"], each["transaction"].get("timeActiveMicros")) for each in found}
            self._idle_since = {state: self._idle_since.get(state, time.monotonic()) for state in states}
            if stalled := {id for (id, _), at in self._idle_since.items() if time.monotonic() - at > _STALLED_SECONDS}:
                await admin.command("killSessions", [{"id": id} for id in stalled])
                logger.warning("Ended %d transactions that a stopped server had left open", len(stalled))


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
