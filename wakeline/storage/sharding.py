"""Spreads a database's collections over the shards of a cluster."""

from pymongo import errors

from wakeline.errors import SetupError
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.mongo import MongoStore
from wakeline.storage.mongo_driver import Database
from wakeline.storage.mongo_errors import is_outage, refusal_of

# Sharding is by range and not by hash, so that a thread's log, which is one range of ids, stays together.
_KEY = {"_id": 1}


async def shard(store: MongoStore) -> str:
    """Give every collection of records its shard key, and return the database's name. It is safe to repeat."""

    async def apply(database: Database) -> str:
        if (await database.command("hello")).get("msg") != "isdbgrid":
            raise SetupError(
                "This MongoDB is a replica set, which has no shards, and Wakeline runs on it as it is. "
                "To shard, give --mongo-url the address of a sharded cluster's mongos"
            )
        for collection in COLLECTIONS.values():
            name = f"{database.name}.{collection}"
            try:
                await database.client.admin.command("shardCollection", name, key=_KEY)
            except errors.OperationFailure as error:
                if is_outage(error):
                    raise
                cause = refusal_of(error)
                raise SetupError(f"MongoDB refused to shard {name}: {cause}. Mend that, and run this again") from None
        return database.name

    return await store._run(apply)
