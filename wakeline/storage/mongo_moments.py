"""Reads MongoDB as it was at one moment, with snapshot reads."""

from pymongo import errors

from wakeline.storage.documents import Document
from wakeline.storage.mongo_driver import Database, awaited
from wakeline.storage.store import Moment, MomentExpired

WHOLE_BATCH = 1_000_000
"""A batch size for every read. The default first batch of 101 documents would cost most reads a second round trip."""
_TIME = "cluster time"
_SNAPSHOT_TOO_OLD = 239
_STALE_CHUNK_HISTORY = 250


async def find_at(
    moment: Moment, database: Database, collection: str, options: Document, *, sharded: bool
) -> list[Document]:
    """Return what a `find` command with these options gives at a moment. The first read of a moment sets its time.

    The driver's own snapshot sessions would have to be ended, and a moment has no end. So this sends plain commands.
    """
    concern: Document = {"level": "snapshot"}
    if _TIME in moment.marks:
        concern["atClusterTime"] = moment.marks[_TIME]
    elif sharded:
        # A router picks the latest time that it has heard of, which may be before a write through another router. This
        # read has no filter, so every shard answers it, and tells its time.
        await awaited(database[collection].find_one({}, {"_id": 1}))
    command = {"find": collection, **options, "batchSize": WHOLE_BATCH, "readConcern": concern}
    session = database.client.start_session(causal_consistency=False)  # A cursor goes on only in its own session.
    try:
        cursor = (await awaited(database.command(command, session=session, codec_options=database.codec_options)))[
            "cursor"
        ]
        moment.marks[_TIME] = cursor["atClusterTime"]
        found: list[Document] = cursor["firstBatch"]
        while cursor["id"]:
            more = {"getMore": cursor["id"], "collection": collection}
            cursor = (await awaited(database.command(more, session=session, codec_options=database.codec_options)))[
                "cursor"
            ]
            found += cursor["nextBatch"]
        return found
    except errors.OperationFailure as error:
        if "atClusterTime" in concern and error.code in (_SNAPSHOT_TOO_OLD, _STALE_CHUNK_HISTORY):
            raise MomentExpired from None
        raise
    finally:
        await awaited(session.end_session())
