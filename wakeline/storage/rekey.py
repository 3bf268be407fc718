"""Replaces a database's secret key, and encrypts its records again with a new data key.

One write swaps the secret key, so at every moment either the old key or the new one opens everything. The old data keys
stay, under the new secret key. So nothing is lost if the work is cut off, or if a script is still writing with one.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from wakeline.errors import SetupError
from wakeline.storage.cipher import ENCRYPTED_FIELDS, DataKeys, is_encrypted
from wakeline.storage.mongo import MongoStore
from wakeline.storage.mongo_driver import Database
from wakeline.storage.mongo_encryption import rewrite
from wakeline.storage.mongo_keyring import KEYS, PRESENCE_SECONDS, PRESENT
from wakeline.storage.secret_key import HOW_TO_MAKE, VARIABLE, KeySource, SecretKey, checked_key, key_in

NEW_VARIABLE = "WAKELINE_NEW_SECRET_KEY"


class Rekeyed(NamedTuple):
    """The result of a rotation."""

    database: str
    records: int
    new_file: Path | None
    """The file with the new key, unless the user gave the key."""
    old_file: Path | None


async def rekey(store: MongoStore, given: str | None) -> Rekeyed:
    """Move a database to the `given` key, or to a new key file. Running this again finishes a run that was cut off.

    Raise `SetupError` if a key is missing or wrong, or if a server is using the present key.
    """
    source = store._keyring.source
    if not given and (source.setting or not source.folder):
        raise SetupError(f"Set {NEW_VARIABLE} to the new key, and leave the present one in {VARIABLE}. {HOW_TO_MAKE}")
    keys = await store._run(partial(_swap_key, source, checked_key(given, NEW_VARIABLE) if given else None))

    def encrypt_again(stored: bytes, place: str) -> bytes:
        if not is_encrypted(stored) or keys.is_newest(stored):
            return stored
        return keys.encrypt(keys.decrypt(stored, place), place)

    async def rewrite_all(database: Database) -> tuple[str, int]:
        return database.name, sum([await rewrite(database, kind, {}, encrypt_again) for kind in ENCRYPTED_FIELDS])

    name, count = await store._run(rewrite_all)
    store._keyring.forget()
    if given:
        return Rekeyed(name, count, None, None)
    return Rekeyed(name, count, source.file(), source.adopt_new_file())


async def _swap_key(source: KeySource, new: SecretKey | None, database: Database) -> DataKeys:
    """Lock the data keys, and a new one, with the new secret key, unless that is done already. Return the data keys."""
    meta = database["meta"]
    document = await meta.find_one({"_id": KEYS})
    if document is None:
        raise SetupError(f"The database {database.name} has nothing encrypted. Check APP, --data-dir and --mongo-url")
    if new and (keys := DataKeys.unlocked(document["locked"], new.text)):
        if source.setting and source.setting.text == new.text:
            raise SetupError(f"{NEW_VARIABLE} is the same as {VARIABLE}. Give the new key and the key before it")
        return keys
    keys, old = source.unlock(document["locked"], f"The database {database.name}")
    if new is None and old.origin == str(source.file(".new")):
        return keys
    if await meta.find_one(PRESENT):
        raise SetupError(
            f"A server is using the database {database.name}, and could not read it with its old key. Stop every "
            f"server first. One that was killed counts for {PRESENCE_SECONDS} s more"
        )
    new = new or key_in(source.file(".new"))
    keys = keys.with_new_key()
    swapped = await meta.update_one(document, {"$set": {"locked": keys.locked(new.text)}})
    if not swapped.matched_count:
        raise SetupError("Another wakeline rekey has just changed the key. Wait for it to finish")
    return keys
