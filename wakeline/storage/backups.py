"""Copies a snapshot of a database into a backup file, and restores a database from such a file."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple, cast

import bson
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument
from pymongo import errors

from wakeline.errors import SetupError
from wakeline.storage import backup_file
from wakeline.storage.documents import COLLECTIONS, Document
from wakeline.storage.mongo import MongoStore
from wakeline.storage.mongo_driver import Database, awaited
from wakeline.storage.mongo_errors import refusal_of
from wakeline.storage.mongo_keyring import KEYS, PLAIN, PRESENT, SECRETS
from wakeline.storage.secret_key import KeySource
from wakeline.storage.store import Stale

_SNAPSHOT_TOO_OLD = 239
_MOST_SECONDS_BEHIND = 10
_ENCRYPTION = {"_id": {"$in": [KEYS, SECRETS, PLAIN]}}
"""The documents of `meta` that go into a backup's header."""
_OTHER_WRITER = "Something else is writing to this database. Stop it, and restore again"


class Copied(NamedTuple):
    """The result of a backup or restore: the database's name, and the number of records that were copied."""

    database: str
    records: int
    encrypted: bool = False
    """Whether the records cannot all be read without the secret key."""


async def back_up(store: MongoStore, path: Path) -> Copied:
    """Write every record to a file, from one snapshot, while servers go on writing. Raise `SetupError` on failure."""

    async def copy(database: Database) -> Copied:
        count = 0
        async with await awaited(database.client.start_session(snapshot=True)) as session:
            meta = await database["meta"].find_one({"_id": "format"}, session=session)  # This read picks the moment.
            assert meta is not None
            header = {"format": meta["version"], "time": session.operation_time}
            header["meta"] = [each async for each in database["meta"].find(_ENCRYPTION, session=session)]
            with backup_file.writing(path, header) as write:
                try:
                    for name in COLLECTIONS.values():
                        async for batch in cast(AsyncIterator[bytes], database[name].find_raw_batches(session=session)):
                            write(name, batch)
                            count += len(_documents(batch))
                except errors.OperationFailure as error:
                    if error.code != _SNAPSHOT_TOO_OLD:
                        raise
                    raise SetupError(
                        "The backup took longer than MongoDB keeps a snapshot, so none was made. "
                        "Raise its minSnapshotHistoryWindowInSeconds (300 by default) on every node"
                    ) from None
                if not count:  # An empty backup could overwrite a good one.
                    raise SetupError(f"The database {database.name} is empty. Check APP, --data-dir and --mongo-url")
        return Copied(database.name, count, _locked_keys(header) is not None)

    await store._keyring.upgrade()
    return await store._run(copy)


async def restore(store: MongoStore, path: Path) -> Copied:
    """Fill a database from a backup, and encrypt any secrets that the backup has unencrypted.

    Raise `SetupError` without the backup's key, or unless the database is empty or a restore left it unfinished.
    """
    frames = backup_file.frames(path)
    header = next(frames)
    for _ in frames:  # A bad file is refused before anything is written.
        pass
    source = store._keyring.source
    if locked := _locked_keys(header):
        source.unlock(locked, str(path))
    elif store._keyring.declared:
        source.first_key()

    async def copy(database: Database) -> Copied:
        await _wait_for_clock(database, header["time"])
        keys = await _joined_keys(database, source, locked)
        mark = await _claim(database)
        count = 0
        for frame in backup_file.frames(path):
            if documents := _documents(frame.get("documents", b"")):
                await database[frame["collection"]].insert_many(documents, ordered=False)
                count += len(documents)
        await database["meta"].delete_many({"_id": {"$in": [SECRETS, PLAIN]}})
        for document in header.get("meta", [{"_id": PLAIN}]):
            if document["_id"] != KEYS:
                await database["meta"].insert_one(document)
        if keys:
            await database["meta"].replace_one({"_id": KEYS}, {"locked": keys}, upsert=True)
        else:
            await database["meta"].delete_one({"_id": KEYS})
        done = {"$unset": {"restoring": ""}, "$set": {"version": header["format"]}}
        result = await database["meta"].update_one({"_id": "format", "restoring": mark}, done)
        if not result.matched_count:  # Another restore has replaced the mark.
            raise SetupError(_OTHER_WRITER)
        return Copied(database.name, count)

    await store._open(to_restore=True)
    try:
        copied = await store._run(copy)
        store._keyring.forget()
        await store._keyring.upgrade()
        return copied
    except Stale:
        raise SetupError(_OTHER_WRITER) from None
    except errors.OperationFailure as error:
        raise SetupError(f"The restore broke off: {refusal_of(error)}. Run it again once that is mended") from None


def _locked_keys(header: Document) -> bytes | None:
    """Return the encrypted data keys in a backup's header, or None if nothing in the backup is encrypted."""
    return next((each["locked"] for each in header.get("meta", ()) if each["_id"] == KEYS), None)


async def _joined_keys(database: Database, source: KeySource, of_backup: bytes | None) -> bytes | None:
    """Return the locked data keys for a restored database: the backup's, and those that the empty database has.

    A process that was started on the empty database goes on encrypting with those. They cannot be kept if they are
    under another secret key, so raise `SetupError` if a server is using them then.
    """
    document = await database["meta"].find_one({"_id": KEYS})
    if document is None:
        return of_backup
    try:
        own, _ = source.unlock(document["locked"], f"The database {database.name}")
    except SetupError:
        if await database["meta"].find_one(PRESENT):
            raise SetupError(
                f"A server is using the database {database.name} with another secret key. Stop every server first"
            ) from None
        return of_backup
    if of_backup is None:
        return cast(bytes, document["locked"])
    keys, secret_key = source.unlock(of_backup, "The backup")
    return keys.joined(own).locked(secret_key.text)


def _documents(batch: bytes) -> list[RawBSONDocument]:
    return bson.decode_all(batch, DEFAULT_RAW_BSON_OPTIONS)


async def _wait_for_clock(database: Database, time: bson.Timestamp) -> None:
    """Wait until MongoDB's clock is past the time of the backup. Raise `SetupError` if that would take too long.

    A record's `order` comes from that clock, so new records would otherwise sort before the restored records.
    """
    behind = time.time + 1 - (await database.command("hello"))["localTime"].timestamp()
    if behind > _MOST_SECONDS_BEHIND:
        raise SetupError(f"By this MongoDB's clock the backup is {behind:,.0f} s in the future. Set the clock, or wait")
    await asyncio.sleep(max(behind, 0))


async def _claim(database: Database) -> str:
    """Mark the database as being restored, which keeps stores from opening it, and return the random mark.

    The records of an unfinished restore are deleted. Any other records raise `SetupError`.
    """
    unfinished = await database["meta"].find_one({"restoring": {"$exists": True}})
    if not unfinished:
        for name in COLLECTIONS.values():
            if await database[name].find_one({}, ["_id"]):
                raise SetupError(
                    f"The database {database.name} is not empty. Restore into a new --data-dir, "
                    "or name a new database in --mongo-url"
                )
    mark = secrets.token_hex(8)
    await database["meta"].update_one({"_id": "format"}, {"$set": {"restoring": mark}})
    if unfinished:
        for name in COLLECTIONS.values():
            await database[name].delete_many({})
    return mark
