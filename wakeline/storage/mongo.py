"""The store on MongoDB. This is the one module that knows the driver."""

import asyncio
import logging
import random
import re
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from motor.motor_asyncio import AsyncIOMotorClient, AsyncIOMotorCollection, AsyncIOMotorDatabase
from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne, errors
from pymongo.read_concern import ReadConcern

from wakeline.errors import Invalid, LimitExceeded, SetupError, Unavailable
from wakeline.records.record import Record
from wakeline.records.versions import Head
from wakeline.storage import documents
from wakeline.storage.documents import COLLECTIONS, Document, document_id, from_document, to_document, to_filter
from wakeline.storage.store import WATCHED, Address, Batch, Query, R, Stale

logger = logging.getLogger("wakeline")
Operation = DeleteOne | InsertOne[Document] | ReplaceOne[Document] | UpdateOne

_DUPLICATE_KEY, _NAMESPACE_EXISTS, _TOO_LARGE = 11000, 48, 10334
_NO_RESUME = (280, 286)  # ChangeStreamFatalError, ChangeStreamHistoryLost
_IDS_PER_READ = 50_000
_WHOLE_BATCH = 1_000_000  # The default first batch of 101 documents would cost most reads a second round trip.


class MongoStore:
    """Records in a replica set or sharded cluster, in the URL's database or else in `wakeline`.

    It connects on first use. `timeout` is how many seconds to wait for a primary before raising `Unavailable`.
    A `suffix` is added to the database's name.
    """

    def __init__(self, url: str, *, timeout: float = 10, suffix: str = "", **client_options: Any) -> None:
        self._url, self._timeout, self._options = url, timeout, client_options
        self._suffix = suffix
        self._where = _without_secrets(url)
        self._database: AsyncIOMotorDatabase[Document] | None = None
        self._opening = asyncio.Lock()

    async def open(self) -> None:
        """Connect, check the server and the stored format, and create the indexes. Raises `SetupError`."""
        async with self._opening:
            if self._database is not None:
                return
            bad_url = f"{self._where} is not a MongoDB URL like mongodb://host:27017/name"
            if not self._url.startswith(("mongodb://", "mongodb+srv://")):  # The driver would take it for a host.
                raise SetupError(bad_url)
            client: AsyncIOMotorClient[Document] | None = None
            try:
                options = {"serverSelectionTimeoutMS": int(self._timeout * 1000), **self._options}
                client = AsyncIOMotorClient(
                    self._url, tz_aware=True, w="majority", readConcernLevel="majority", **options
                )
                database = client[client.get_default_database("wakeline").name + self._suffix]
                await self._prepare(database)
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
                    client.close()

    async def _prepare(self, database: AsyncIOMotorDatabase[Document]) -> None:
        hello = await database.command("hello")
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise SetupError(
                f"MongoDB at {self._where} is a standalone server, which has no transactions. Make it a replica set "
                "of one: start mongod with --replSet rs0, then run rs.initiate() in mongosh"
            )
        found = await database["meta"].find_one({"_id": "format"})
        if found and found["version"] > documents.FORMAT:
            raise SetupError(
                f"The database {database.name} is in format {found['version']}, and this Wakeline reads up to "
                f"{documents.FORMAT}. Upgrade Wakeline"
            )

        async def create(kind: type[Record]) -> None:
            if indexes := documents.INDEXES.get(kind):
                await database[COLLECTIONS[kind]].create_indexes(indexes)
            elif not found:  # A transaction that spans shards cannot create a collection.
                await database.command("create", COLLECTIONS[kind], allowable_errors=[_NAMESPACE_EXISTS])

        await asyncio.gather(*map(create, COLLECTIONS))
        if not found:
            await database["meta"].update_one({"_id": "format"}, {"$max": {"version": documents.FORMAT}}, upsert=True)

    async def _opened(self) -> AsyncIOMotorDatabase[Document]:
        if self._database is None:
            await self.open()
        assert self._database is not None
        return self._database

    async def _collection(self, kind: type[Record]) -> AsyncIOMotorCollection[Document]:
        return (await self._opened())[COLLECTIONS[kind]]

    def _unreachable(self, error: Exception) -> str:
        cause = re.split(r" \(configured timeouts|, Timeout: ", str(error))[0]
        return f"MongoDB at {self._where} cannot be reached ({cause})"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise Invalid("A key, name or message holds a lone surrogate, which is not text. Leave it out") from None
        except (errors.PyMongoError, errors.DocumentTooLarge) as error:
            details = getattr(error, "details", None)
            faults = details.get("writeErrors", [details]) if isinstance(details, dict) else []
            codes = {fault.get("code") for fault in faults}
            if isinstance(error, errors.DocumentTooLarge) or _TOO_LARGE in codes:
                raise LimitExceeded("A record would be larger than MongoDB's 16 MiB. Store less at once") from None
            if _DUPLICATE_KEY in codes:
                raise Stale from None
            if not _is_outage(error):
                raise
            logger.warning("%s", self._unreachable(error))
            raise Unavailable("The database cannot be reached. Try again shortly") from error

    async def write(self, batch: Batch) -> None:
        database, operations = await self._opened(), _operations(batch)
        with self._translated():
            if len(batch) == 1:
                ((name, only),) = operations.items()
                await _apply(database[name], only)
            elif operations:
                # A transaction that was dropped half way would lock its documents for a minute.
                await asyncio.shield(self._transact(database, operations))

    async def _transact(self, database: AsyncIOMotorDatabase[Document], operations: dict[str, list[Operation]]) -> None:
        deadline, pause = time.monotonic() + self._timeout, 0.002
        async with await database.client.start_session() as session:
            committing = False
            while True:
                try:
                    if not committing:
                        session.start_transaction(ReadConcern("snapshot"))
                        for name, each in operations.items():
                            await _apply(database[name], each, session)
                    committing = True
                    return await session.commit_transaction()
                except errors.PyMongoError as error:
                    if session.in_transaction:  # type: ignore[truthy-function]
                        await session.abort_transaction()
                    committing = committing and error.has_error_label("UnknownTransactionCommitResult")
                    passing = committing or error.has_error_label("TransientTransactionError")
                    if not passing or time.monotonic() > deadline:
                        raise
                await asyncio.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.25)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str]) -> dict[str, R]:
        keys, collection = [document_id(tenant, id) for id in ids], await self._collection(kind)
        if kind is Head and len(keys) > 1:
            collection = collection.with_options(read_concern=ReadConcern("snapshot"))
        found: list[Document] = []
        with self._translated():
            for start in range(0, len(keys), _IDS_PER_READ):
                wanted = keys[start : start + _IDS_PER_READ]
                where = {"_id": wanted[0] if len(wanted) == 1 else {"$in": wanted}}
                found += await collection.find(where, batch_size=_WHOLE_BATCH).to_list(None)
        return {record.id: record for record in (from_document(kind, document) for document in found)}

    async def find(self, kind: type[R], query: Query) -> list[R]:
        if query.limit == 0:  # To MongoDB that means no limit.
            return []
        sort = [(name, -1 if query.descending else 1) for name in (["order", "_id"] if query.ordered else ["_id"])]
        collection = await self._collection(kind)
        with self._translated():
            cursor = collection.find(to_filter(query), sort=sort, limit=query.limit or 0, batch_size=_WHOLE_BATCH)
            return [from_document(kind, document) for document in await cursor.to_list(None)]

    async def count(self, kind: type[Record], query: Query) -> int:
        with self._translated():
            return await (await self._collection(kind)).count_documents(to_filter(query, paged=False))

    async def erase(self, kind: type[Record], query: Query) -> None:
        with self._translated():
            await (await self._collection(kind)).delete_many(to_filter(query, paged=False))

    async def index(self, value_keys: Iterable[str]) -> None:
        with self._translated():
            for key in value_keys:
                await (await self._collection(Head)).create_indexes([documents.value_index(key)])

    async def watch(self) -> AsyncGenerator[Address | None, None]:
        kinds = {COLLECTIONS[kind]: kind for kind in WATCHED}
        # Ids only: a stream that carried documents would break on the first large one.
        pipeline: list[Document] = [
            {"$match": {"operationType": {"$in": ["insert", "delete"]}, "ns.coll": {"$in": list(kinds)}}},
            {"$project": {"ns.coll": 1, "documentKey._id": 1}},
        ]
        database, token = await self._opened(), None
        while True:
            try:
                async with database.watch(pipeline, resume_after=token, max_await_time_ms=500) as stream:
                    if token is None:
                        yield None
                    while stream.alive:  # type: ignore[truthy-function]
                        token = stream.resume_token
                        if change := await stream.try_next():
                            tenant, id = documents.split_document_id(change["documentKey"]["_id"])
                            yield Address(kinds[change["ns"]["coll"]], tenant, id)
                    token = None
            except errors.PyMongoError as error:
                if self._database is not database:  # The store was closed.
                    return
                logger.warning("The change stream broke, and is being resumed: %s", type(error).__name__)
                token = None if getattr(error, "code", None) in _NO_RESUME else token
                await asyncio.sleep(0.5)

    async def ping(self) -> None:
        with self._translated():
            await (await self._opened()).command("ping")

    async def close(self) -> None:
        if self._database is not None:
            database, self._database = self._database, None
            with suppress(errors.PyMongoError):
                await asyncio.to_thread(database.client.close)


def _without_secrets(url: str) -> str:
    """A URL's scheme, hosts and database, however malformed the rest is."""
    scheme, rest = url.split("://", 1) if re.match(r"[\w+]+://", url) else ("", url)
    credentials, _, address = rest.rpartition("@")
    # After a question mark, an @ may end the password or lie in an option, and either side could be secret.
    address = "..." if "?" in credentials else address.partition("?")[0]
    return f"{scheme}://{address}" if scheme else address


def _is_outage(error: errors.PyMongoError) -> bool:
    labels = ("TransientTransactionError", "UnknownTransactionCommitResult", "RetryableWriteError")
    lost = isinstance(error, errors.ConnectionFailure | errors.WriteConcernError)
    unconfirmed = isinstance(error, errors.BulkWriteError) and bool(error.details.get("writeConcernErrors"))
    return lost or unconfirmed or error.timeout or any(map(error.has_error_label, labels))


def _operations(batch: Batch) -> dict[str, list[Operation]]:
    found: dict[str, list[Operation]] = defaultdict(list)
    for kind, tenant, id in batch.deletes:
        found[COLLECTIONS[kind]].append(DeleteOne({"_id": document_id(tenant, id)}))
    for record in batch.inserts:
        found[COLLECTIONS[type(record)]].append(InsertOne(to_document(record)))
    for record in batch.puts:
        document = to_document(record)
        found[COLLECTIONS[type(record)]].append(ReplaceOne({"_id": document["_id"]}, document, upsert=True))
    for (kind, tenant, id), expected, values in batch.updates:
        # The counter makes a mere check a write, which is what lets MongoDB see two transactions clash.
        change = {
            "$inc": {"writes": 1},
            "$set": {name: documents.stored(name, value) for name, value in values.items()},
        }
        where = {"_id": document_id(tenant, id), **documents.equalities(expected)}
        found[COLLECTIONS[kind]].append(UpdateOne(where, change))
    return found


async def _apply(
    collection: AsyncIOMotorCollection[Document], operations: list[Operation], session: Any = None
) -> None:
    result = await collection.bulk_write(operations, session=session)
    expected = sum(isinstance(each, ReplaceOne | UpdateOne) for each in operations)
    if result.matched_count + result.upserted_count < expected:
        raise Stale
