"""Translates a `Batch` into MongoDB's write operations, and sends them."""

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
    """The MongoDB write operations of a batch, grouped by collection.

    `in_one_command` says whether the server can write to several collections in one command, as MongoDB 8 can.
    """

    def __init__(self, batch: Batch, database_name: str, in_one_command: bool) -> None:
        self._database_name = database_name
        self._in_one_command = in_one_command
        self._by_collection: dict[str, list[Operation]] = defaultdict(list)
        self._inserted: dict[str, list[str]] = defaultdict(list)
        self._must_match = len(batch.puts) + len(batch.updates)
        for kind, tenant, id in batch.deletes:
            self._add(kind, DeleteOne, {"_id": document_id(tenant, id)})
        for record in batch.inserts:
            document = to_document(record)
            self._add(type(record), InsertOne, document)
            self._inserted[COLLECTIONS[type(record)]].append(document["_id"])
        for record in batch.puts:
            document = to_document(record)
            self._add(type(record), ReplaceOne, {"_id": document["_id"]}, document, upsert=True)
        for (kind, tenant, id), expected, values in batch.updates:
            stored_values = {name: documents.stored(name, value) for name, value in values.items()}
            # The counter makes a mere check a write, which is what lets MongoDB see two transactions clash.
            change = {"$inc": {"writes": 1}, "$set": stored_values}
            self._add(kind, UpdateOne, {"_id": document_id(tenant, id), **documents.equalities(expected)}, change)

    def _add(self, kind: type[Record], operation: Any, *arguments: Any, **options: Any) -> None:
        name = COLLECTIONS[kind]
        self._by_collection[name].append(operation(*arguments, namespace=f"{self._database_name}.{name}", **options))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Combine the operations of several batches. The effect is that of writing the batches one after another."""
        parts = list(parts)
        whole = cls(Batch(), parts[0]._database_name, parts[0]._in_one_command)
        for part in parts:
            whole._must_match += part._must_match
            for name, operations in part._by_collection.items():
                whole._by_collection[name] += operations
        return whole

    async def apply(self, database: Database, session: AsyncClientSession | None = None) -> None:
        """Send the operations in as few commands as the server allows. Raise `Stale` if an update does not match."""
        if self._in_one_command and len(self._by_collection) > 1:
            operations = [operation for group in self._by_collection.values() for operation in group]
            results: list[Any] = [await awaited(database.client.bulk_write(operations, session=session))]
        else:
            results = [
                await awaited(database[name].bulk_write(group, session=session))
                for name, group in self._by_collection.items()
            ]
        if sum(result.matched_count + result.upserted_count for result in results) < self._must_match:
            raise Stale

    async def await_duplicates(self, database: Database) -> None:
        """After a duplicate key error, wait until the records that took these inserts' ids can be read.

        A transaction can collide with a write that has not reached a majority of nodes, and so cannot be read yet. The
        abort should wait for that write, but the driver hides it if the wait fails. So send a delete that matches
        nothing: it is acknowledged only when a majority has every earlier write of its shard.
        """
        for name, ids in self._inserted.items():
            await awaited(database[name].delete_many({"_id": {"$in": ids}, "tenant": {"$exists": False}}))
