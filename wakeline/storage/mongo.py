"""The store on MongoDB."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from pymongo import errors
from pymongo.read_concern import ReadConcern

from wakeline.entities.codec.collector import collector_paused
from wakeline.errors import SetupError, Unavailable
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Thread
from wakeline.records.versions import Head
from wakeline.storage import documents
from wakeline.storage.documents import COLLECTIONS, Document, document_id, from_document, to_filter
from wakeline.storage.mongo_changes import Pace, changes
from wakeline.storage.mongo_driver import Client, Database, MongoDriver, awaited, close_client, in_one_hop, new_client
from wakeline.storage.mongo_errors import FAULTS, cause_of, is_outage, translated, without_secrets
from wakeline.storage.mongo_writes import Writer
from wakeline.storage.store import OUTAGE_TIMEOUT, Address, Batch, Query, R, Urgent, always

logger = logging.getLogger("wakeline")
T = TypeVar("T")

_NAMESPACE_EXISTS = 48
_WIRE_VERSION_5 = 13
_IDS_PER_READ = 50_000
_WHOLE_BATCH = 1_000_000  # The default first batch of 101 documents would cost most reads a second round trip.
# Waiting for a primary happens in `_run`, where it holds no thread. The rest notices a frozen node in seconds.
_DEFAULTS = {
    "appname": "wakeline",
    "serverSelectionTimeoutMS": 250,
    "connectTimeoutMS": 5000,
    "heartbeatFrequencyMS": 2000,
}


class MongoStore:
    """Records in a replica set or sharded cluster, in the URL's database or else in `wakeline`.

    It connects on first use. `timeout` is how many seconds of an outage to ride out before raising `Unavailable`.
    `driver` is `"motor"` or `"pymongo"`.
    """

    def __init__(
        self, url: str, *, timeout: float = 10, _suffix: str = "", driver: MongoDriver = "motor", **client_options: Any
    ) -> None:
        self._url, self._timeout, self._suffix, self._driver = url, timeout, _suffix, driver
        query = url.rpartition("?")[2].lower()
        self._options = {name: it for name, it in _DEFAULTS.items() if f"{name.lower()}=" not in query} | client_options
        self._where = without_secrets(url)
        self._database: Database | None = None
        self._opening = asyncio.Lock()
        self._warned_at = 0.0

    async def open(self) -> None:
        """Connect, check the server and the stored format, and create the indexes. Raises `SetupError`."""
        await self._open(to_restore=False)

    async def _open(self, *, to_restore: bool) -> None:
        async with self._opening:
            if self._database is not None:
                return
            bad_url = f"{self._where} is not a MongoDB URL like mongodb://host:27017/name"
            if not self._url.startswith(("mongodb://", "mongodb+srv://")):  # The driver would take it for a host.
                raise SetupError(bad_url)
            client: Client | None = None
            try:
                consistency = {"w": "majority", "readConcernLevel": "majority", "readPreference": "primary"}
                client = new_client(self._url, self._driver, tz_aware=True, **consistency, **self._options)
                database = client[client.get_default_database("wakeline").name + self._suffix]
                await self._persist(lambda: self._prepare(database, to_restore), self._timeout, warn=False)
                self._database = database
            except (errors.ConfigurationError, errors.InvalidName, ValueError) as error:
                # The driver quotes what it could not parse, which may be a piece of the password.
                cause = "percent-encode any @ : / ? or % in the user and password" if "@" in self._url else error
                raise SetupError(f"{bad_url}: {cause}") from None
            except errors.OperationFailure as error:
                cause = (error.details or {}).get("errmsg", "no reason given").rstrip(".")
                fix = "Check the URL's user and password"
                raise SetupError(f"MongoDB at {self._where} refused: {cause}. {fix}") from None
            except errors.PyMongoError as error:
                fix = "Check that it is running and that the URL is right"
                raise SetupError(f"{self._unreachable(error)}. {fix}") from None
            finally:
                if client is not None and self._database is None:
                    await close_client(client)

    async def _prepare(self, database: Database, to_restore: bool) -> None:
        hello = await database.command("hello")
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise SetupError(
                f"MongoDB at {self._where} is a standalone server, which has no transactions. Make it a replica set "
                "of one: start mongod with --replSet rs0, then run rs.initiate() in mongosh"
            )
        if hello["maxWireVersion"] < _WIRE_VERSION_5:
            raise SetupError(f"MongoDB at {self._where} is older than 5.0, and has no snapshot reads. Upgrade it")
        app_name = self._options.get("appname") or database.client.options.pool_options.appname or ""
        self._writer = Writer(database, hello, str(app_name), self._timeout)
        found = await database["meta"].find_one({"_id": "format"})
        if found and found["version"] > documents.FORMAT:
            raise SetupError(
                f"The database {database.name} is in format {found['version']}, and this Wakeline reads up to "
                f"{documents.FORMAT}. Upgrade Wakeline"
            )
        if found and found.get("restoring") and not to_restore:
            raise SetupError(
                f"A restore into the database {database.name} has not finished. Wait for it, or run it again"
            )

        async def create(kind: type[Record]) -> None:
            if indexes := documents.INDEXES.get(kind):
                await database[COLLECTIONS[kind]].create_indexes(indexes)
            elif not found:  # A transaction that spans shards cannot create a collection.
                await database.command("create", COLLECTIONS[kind], allowable_errors=[_NAMESPACE_EXISTS])

        await asyncio.gather(*map(create, COLLECTIONS))
        if not found:
            await database["meta"].update_one({"_id": "format"}, {"$max": {"version": documents.FORMAT}}, upsert=True)

    def _unreachable(self, error: Exception) -> str:
        return f"MongoDB at {self._where} cannot be reached ({cause_of(error)})"

    async def _persist(self, attempt: Callable[[], Awaitable[T]], seconds: float, *, warn: bool = True) -> T:
        deadline, pause = time.monotonic() + seconds, 0.02
        while True:
            try:
                return await attempt()
            except errors.PyMongoError as error:
                if not is_outage(error) or time.monotonic() > deadline:
                    raise
                if warn and time.monotonic() > self._warned_at + 10:
                    self._warned_at = time.monotonic()
                    logger.warning("%s. Trying again", self._unreachable(error))
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 1)

    async def _run(self, work: Callable[[Database], Awaitable[T]], *, seconds: float | None = None) -> T:
        """Do something on the database, again for as long as an outage is to be ridden out."""
        if self._database is None:
            await self.open()
        database = self._database
        assert database is not None
        try:
            return await self._persist(
                lambda: work(database), max(self._timeout, OUTAGE_TIMEOUT.get()) if seconds is None else seconds
            )
        except FAULTS as error:
            if is_outage(error):
                raise Unavailable("The database cannot be reached. Try again shortly") from error
            if ours := translated(error):
                raise ours from None
            raise

    async def write(self, batch: Batch) -> None:
        await self._run(lambda _: self._writer.write(batch))

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str]) -> dict[str, R]:
        keys = {document_id(tenant, id) for id in ids}
        found = await self._by_id(kind, keys, snapshot=kind is Head and len(keys) > 1)
        if len(found) < len(keys) and self._writer.sharded:
            # A commit across shards shows on one before another. Only a snapshot read waits for the rest of it.
            found = await self._by_id(kind, keys, snapshot=True)
        with collector_paused():
            return {record.id: record for record in (from_document(kind, document) for document in found)}

    async def _by_id(self, kind: type[Record], keys: set[str], *, snapshot: bool) -> list[Document]:
        async def read(database: Database) -> list[Document]:
            collection, found, every = database[COLLECTIONS[kind]], [], sorted(keys)
            if snapshot:
                collection = collection.with_options(read_concern=ReadConcern("snapshot"))
            for start in range(0, len(every), _IDS_PER_READ):
                wanted = every[start : start + _IDS_PER_READ]
                where = {"_id": wanted[0] if len(wanted) == 1 else {"$in": wanted}}
                found += await awaited(collection.find(where, batch_size=_WHOLE_BATCH).to_list(None))
            return found

        return await self._run(lambda database: in_one_hop(database, read))

    async def find(self, kind: type[R], query: Query) -> list[R]:
        if query.limit == 0:  # To MongoDB that means no limit.
            return []
        sort = [(name, -1 if query.descending else 1) for name in (["order", "_id"] if query.ordered else ["_id"])]
        if query.by:
            sort = [(name, -1 if query.by.descending else 1) for name in (query.by.field, "order", "_id")]
        options: dict[str, Any] = {"sort": sort, "limit": query.limit or 0, "batch_size": _WHOLE_BATCH}

        async def read(database: Database) -> list[Document]:
            return await awaited(database[COLLECTIONS[kind]].find(to_filter(query), **options).to_list(None))

        found = await self._run(lambda database: in_one_hop(database, read))
        return [from_document(kind, document) for document in found]

    async def count(self, kind: type[Record], query: Query) -> int:
        return await self._run(lambda it: it[COLLECTIONS[kind]].count_documents(to_filter(query, paged=False)))

    async def erase(self, kind: type[Record], query: Query) -> None:
        await self._run(lambda it: it[COLLECTIONS[kind]].delete_many(to_filter(query, paged=False)))

    async def index(self, value_keys: Iterable[str]) -> None:
        if indexes := [*map(documents.value_index, value_keys)]:
            await self._run(lambda it: it[COLLECTIONS[Head]].create_indexes(indexes))

    async def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        await self.open()
        database = self._database
        assert database is not None
        pace = Pace(lambda: self._writer.count, urgent)
        async with aclosing(changes(database, writer, pace, lambda: self._database is database)) as stream:
            async for address in stream:
                yield address

    async def _tenants(self) -> list[str]:
        """Those that have any entity or thread."""
        found = [await self._run(partial(_tenants, kind)) for kind in (Commit, Head, Thread)]
        return sorted({tenant for each in found for tenant in each})

    async def ping(self) -> None:
        await self._run(lambda database: database.command("ping"), seconds=0)

    async def close(self) -> None:
        if self._database is not None:
            database, self._database = self._database, None
            await self._writer.finish()
            with suppress(errors.PyMongoError):
                await close_client(database.client)


async def _tenants(kind: type[Record], database: Database) -> list[str]:
    return await database[COLLECTIONS[kind]].distinct("tenant")
