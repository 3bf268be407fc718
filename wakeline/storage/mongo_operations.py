"""A batch as MongoDB's write operations."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne
from pymongo.asynchronous.client_session import AsyncClientSession

from wakeline.records.record import Record
from wakeline.storage import documents
from wakeline.storage.documents import COLLECTIONS, Document, document_id, to_document
from wakeline.storage.mongo_driver import Database, awaited
from wakeline.storage.store import Batch, Stale

Operation = DeleteOne | InsertOne[Document] | ReplaceOne[Document] | UpdateOne


class Operations:
    """By collection. `in_one_command` says that the server can write to several collections in one."""

    def __init__(self, batch: Batch, database_name: str, in_one_command: bool) -> None:
        self._database_name, self._in_one_command = database_name, in_one_command
        self._by_collection: dict[str, list[Operation]] = defaultdict(list)
        self._inserted: dict[str, list[str]] = defaultdict(list)
        self._must_match = len(batch.puts) + len(batch.updates)
        for kind, tenant, id in batch.deletes:
            self._add(kind, DeleteOne, {"_id": document_id(tenant, id)})
        for record in batch.inserts:
            self._add(type(record), InsertOne, document := to_document(record))
            self._inserted[COLLECTIONS[type(record)]].append(document["_id"])
        for record in batch.puts:
            document = to_document(record)
            self._add(type(record), ReplaceOne, {"_id": document["_id"]}, document, upsert=True)
        for (kind, tenant, id), expected, values in batch.updates:
            # The counter makes a mere check a write, which is what lets MongoDB see two transactions clash.
            change = {"$inc": {"writes": 1}, "$set": {name: documents.stored(name, it) for name, it in values.items()}}
            self._add(kind, UpdateOne, {"_id": document_id(tenant, id), **documents.equalities(expected)}, change)

    def _add(self, kind: type[Record], operation: Any, *arguments: Any, **options: Any) -> None:
        name = COLLECTIONS[kind]
        self._by_collection[name].append(operation(*arguments, namespace=f"{self._database_name}.{name}", **options))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """The operations of several batches, which have the effect of one batch after the other."""
        first, *_ = parts = list(parts)
        whole = cls(Batch(), first._database_name, first._in_one_command)
        for part in parts:
            whole._must_match += part._must_match
            for name, each in part._by_collection.items():
                whole._by_collection[name] += each
        return whole

    async def apply(self, database: Database, session: AsyncClientSession | None = None) -> None:
        """Send them, in as few commands as the server allows. Raises `Stale` if an update does not match."""
        if self._in_one_command and len(self._by_collection) > 1:
            every = [operation for each in self._by_collection.values() for operation in each]
            results: list[Any] = [await awaited(database.client.bulk_write(every, session=session))]
        else:
            results = [
                await awaited(database[name].bulk_write(each, session=session))
                for name, each in self._by_collection.items()
            ]
        if sum(result.matched_count + result.upserted_count for result in results) < self._must_match:
            raise Stale

    async def await_rivals(self, database: Database) -> None:
        """Wait until whatever has taken these inserts' ids can be read.

        A transaction collides with writes that no majority has yet, and the driver hides it if the abort fails to wait
        for them. A write that changes nothing is acknowledged only when a majority has all that its shard had.
        """
        for name, ids in self._inserted.items():
            await awaited(database[name].delete_many({"_id": {"$in": ids}, "tenant": {"$exists": False}}))
