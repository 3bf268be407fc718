"""Implements `Store` on MongoDB. Writes continue in `mongo_writes.py`, and watching in `mongo_changes.py`."""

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

from wakeline.entities.codec.gc_pause import collector_paused
from wakeline.errors import SetupError, Unavailable
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Thread
from wakeline.records.versions import Head
from wakeline.storage import documents
from wakeline.storage.documents import COLLECTIONS, Document, document_id, from_document, to_filter
from wakeline.storage.mongo_changes import Pace, changes
from wakeline.storage.mongo_driver import Client, Database, MongoDriver, awaited, close_client, in_one_hop, new_client
from wakeline.storage.mongo_errors import DRIVER_ERRORS, cause_of, is_outage, translated, without_secrets
from wakeline.storage.mongo_keyring import PLAIN, MongoKeyring
from wakeline.storage.mongo_moments import WHOLE_BATCH, find_at
from wakeline.storage.mongo_writes import Writer
from wakeline.storage.store import OUTAGE_TIMEOUT, Address, Batch, Moment, Query, R, Urgent, always

logger = logging.getLogger("wakeline")
T = TypeVar("T")

_NAMESPACE_EXISTS = 48
_WIRE_VERSION_5 = 13
_IDS_PER_READ = 50_000
# Server selection gives up early, so that `_run` does the waiting for a primary, without holding a driver's thread.
# The other two timings let the driver notice a frozen node within seconds.
_DEFAULTS = {
    "appname": "wakeline",
    "serverSelectionTimeoutMS": 250,
    "connectTimeoutMS": 5000,
    "heartbeatFrequencyMS": 2000,
}


class MongoStore:
    """A store on a MongoDB replica set or sharded cluster. It uses the URL's database, or else `wakeline`.

    It connects on first use. `timeout` is how many seconds of an outage to ride out before raising `Unavailable`.
    `driver` is `"motor"` or `"pymongo"`. Secrets are encrypted with the key in `WAKELINE_SECRET_KEY`.
    """

    def __init__(
        self, url: str, *, timeout: float = 10, _suffix: str = "", driver: MongoDriver = "motor", **client_options: Any
    ) -> None:
        self._url = url
        self._timeout = timeout
        self._suffix = _suffix
        self._driver = driver
        url_options = url.rpartition("?")[2].lower()
        defaults = {name: value for name, value in _DEFAULTS.items() if f"{name.lower()}=" not in url_options}
        self._options = defaults | client_options
        self._safe_url = without_secrets(url)
        self._database: Database | None = None
        self._opening = asyncio.Lock()
        self._warned_at = 0.0
        self._keyring = MongoKeyring(self._run)

    async def open(self) -> None:
        """Connect, check the server and the stored format, and create the indexes. Raise `SetupError` on failure."""
        await self._open(to_restore=False)

    async def _open(self, *, to_restore: bool) -> None:
        """Connect unless connected already. Only with `to_restore` may the database hold an unfinished restore."""
        async with self._opening:
            if self._database is not None:
                return
            bad_url = f"{self._safe_url} is not a MongoDB URL like mongodb://host:27017/name"
            # The driver would take any other text for a host name.
            if not self._url.startswith(("mongodb://", "mongodb+srv://")):
                raise SetupError(bad_url)
            client: Client | None = None
            try:
                consistency = {"w": "majority", "readConcernLevel": "majority", "readPreference": "primary"}
                client = new_client(self._url, self._driver, tz_aware=True, **consistency, **self._options)
                database = client[client.get_default_database("wakeline").name + self._suffix]
                await self._retry(lambda: self._prepare(database, to_restore), self._timeout, warn=False)
                self._database = database
            except (errors.ConfigurationError, errors.InvalidName, ValueError) as error:
                cause = str(error)
                if "@" in self._url:  # The driver quotes the text that it could not parse, which may be the password.
                    cause = "percent-encode any @ : / ? or % in the user and password"
                raise SetupError(f"{bad_url}: {cause}") from None
            except errors.OperationFailure as error:
                cause = (error.details or {}).get("errmsg", "no reason given").rstrip(".")
                fix = "Check the URL's user and password"
                raise SetupError(f"MongoDB at {self._safe_url} refused: {cause}. {fix}") from None
            except errors.PyMongoError as error:
                fix = "Check that it is running and that the URL is right"
                raise SetupError(f"{self._unreachable(error)}. {fix}") from None
            finally:
                if client is not None and self._database is None:
                    await close_client(client)

    async def _prepare(self, database: Database, to_restore: bool) -> None:
        """Check that the server and the stored format are usable, and create the writer, collections and indexes."""
        hello = await database.command("hello")
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise SetupError(
                f"MongoDB at {self._safe_url} is a standalone server, which has no transactions. Make it a replica set "
                "of one: start mongod with --replSet rs0, then run rs.initiate() in mongosh"
            )
        if hello["maxWireVersion"] < _WIRE_VERSION_5:
            raise SetupError(f"MongoDB at {self._safe_url} is older than 5.0, and has no snapshot reads. Upgrade it")
        self._writer = Writer(database, hello, self._timeout)
        meta = await database["meta"].find_one({"_id": "format"})
        if meta and meta["version"] > documents.FORMAT:
            raise SetupError(
                f"The database {database.name} is in format {meta['version']}, and this Wakeline reads up to "
                f"{documents.FORMAT}. Upgrade Wakeline"
            )
        if meta and meta.get("restoring") and not to_restore:
            raise SetupError(
                f"A restore into the database {database.name} has not finished. Wait for it, or run it again"
            )

        is_current = meta is not None and meta["version"] == documents.FORMAT

        async def create(kind: type[Record]) -> None:
            if indexes := documents.INDEXES.get(kind):
                await database[COLLECTIONS[kind]].create_indexes(indexes)
            elif not is_current:  # A transaction that spans shards cannot create a collection.
                await database.command("create", COLLECTIONS[kind], allowable_errors=[_NAMESPACE_EXISTS])

        await asyncio.gather(*map(create, COLLECTIONS))
        if meta and meta["version"] == 1:
            await database["meta"].replace_one({"_id": PLAIN}, {}, upsert=True)
        if not is_current:  # Each format reads the earlier ones as they are. The number keeps older servers out.
            await database["meta"].update_one({"_id": "format"}, {"$max": {"version": documents.FORMAT}}, upsert=True)

    def _unreachable(self, error: Exception) -> str:
        return f"MongoDB at {self._safe_url} cannot be reached ({cause_of(error)})"

    async def _retry(self, attempt: Callable[[], Awaitable[T]], seconds: float, *, warn: bool = True) -> T:
        """Call `attempt`, and during an outage call it again with growing pauses, for up to `seconds`."""
        deadline = time.monotonic() + seconds
        pause = 0.02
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
        """Run `work(database)`, retrying during an outage, and translate the driver's errors into Wakeline's.

        An outage that lasts longer than `seconds`, by default the store's or the task's timeout, raises `Unavailable`.
        """
        if self._database is None:
            await self.open()
        database = self._database
        assert database is not None
        if seconds is None:
            seconds = max(self._timeout, OUTAGE_TIMEOUT.get())
        try:
            return await self._retry(lambda: work(database), seconds)
        except DRIVER_ERRORS as error:
            if is_outage(error):
                raise Unavailable("The database cannot be reached. Try again shortly") from error
            if own_error := translated(error):
                raise own_error from None
            raise

    async def write(self, batch: Batch) -> None:
        await self._run(lambda _: self._writer.write(batch))

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        keys = {document_id(tenant, id) for id in ids}
        several_heads = kind is Head and len(keys) > 1
        found = await self._by_id(kind, keys, moment, snapshot=several_heads)
        if (several_heads or len(found) < len(keys)) and self._writer.sharded and moment is None:
            # A commit across shards shows on one before another. Only a snapshot read waits for the rest of it. And a
            # router's snapshot is up to date only once it has heard from the shards, as it has by now.
            found = await self._by_id(kind, keys, None, snapshot=True)
        with collector_paused():
            return {record.id: record for record in (from_document(kind, document) for document in found)}

    async def _by_id(
        self, kind: type[Record], keys: set[str], moment: Moment | None, *, snapshot: bool
    ) -> list[Document]:
        """Return the documents that have these `_id`s. With `snapshot`, each read of up to 50,000 sees one moment."""

        async def read(database: Database) -> list[Document]:
            collection = database[COLLECTIONS[kind]]
            sorted_keys = sorted(keys)
            found = []
            if snapshot:
                collection = collection.with_options(read_concern=ReadConcern("snapshot"))
            for start in range(0, len(sorted_keys), _IDS_PER_READ):
                wanted = sorted_keys[start : start + _IDS_PER_READ]
                where = {"_id": wanted[0] if len(wanted) == 1 else {"$in": wanted}}
                if moment:
                    found += await find_at(
                        moment, database, collection.name, {"filter": where}, sharded=self._writer.sharded
                    )
                else:
                    found += await awaited(collection.find(where, batch_size=WHOLE_BATCH).to_list(None))
            return found

        return await self._run(lambda database: in_one_hop(database, read))

    async def find(self, kind: type[R], query: Query) -> list[R]:
        if query.limit == 0:  # To MongoDB that means no limit.
            return []
        options: Document = {
            "filter": to_filter(query),
            "sort": dict(documents.to_sort(query)),
            "limit": query.limit or 0,
        }

        async def read(database: Database) -> list[Document]:
            if query.moment:
                return await find_at(query.moment, database, COLLECTIONS[kind], options, sharded=self._writer.sharded)
            return await awaited(database[COLLECTIONS[kind]].find(**options, batch_size=WHOLE_BATCH).to_list(None))

        found = await self._run(lambda database: in_one_hop(database, read))
        return [from_document(kind, document) for document in found]

    async def count(self, kind: type[Record], query: Query) -> int:
        name = COLLECTIONS[kind]
        return await self._run(lambda database: database[name].count_documents(to_filter(query, paged=False)))

    async def erase(self, kind: type[Record], query: Query) -> None:
        await self._run(lambda database: database[COLLECTIONS[kind]].delete_many(to_filter(query, paged=False)))

    async def index(self, value_keys: Iterable[str]) -> None:
        if indexes := [documents.value_index(key) for key in value_keys]:
            await self._run(lambda database: database[COLLECTIONS[Head]].create_indexes(indexes))

    async def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        await self.open()
        database = self._database
        assert database is not None
        pace = Pace(lambda: self._writer.count, urgent)
        async with aclosing(changes(database, writer, pace, lambda: self._database is database)) as stream:
            async for address in stream:
                yield address

    async def _tenants(self) -> list[str]:
        """Return the names of the tenants that have any commit, entity or thread, sorted."""
        tenants: set[str] = set()
        for kind in (Commit, Head, Thread):
            tenants.update(await self._run(partial(_tenants_with, kind)))
        return sorted(tenants)

    async def ping(self) -> None:
        await self._run(lambda database: database.command("ping"), seconds=0)

    async def close(self) -> None:
        if self._database is not None:
            database = self._database
            self._database = None
            await self._writer.finish()
            with suppress(errors.PyMongoError):
                await close_client(database.client)


async def _tenants_with(kind: type[Record], database: Database) -> list[str]:
    return await database[COLLECTIONS[kind]].distinct("tenant")
