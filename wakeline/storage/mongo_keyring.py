"""The keyring of a MongoDB database, which keeps these documents in the collection `meta`.

- `keys` has the data keys, encrypted with the secret key.
- `secrets` lists the declared secrets for which the stored records have been encrypted.
- `plain` exists while there may be records of format 1, which stored secrets as they were.
- Each server that uses the keys renews a document of its own, which keeps `wakeline rekey` away.
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from wakeline.errors import Unavailable
from wakeline.storage import mongo_encryption
from wakeline.storage.cipher import DataKeys
from wakeline.storage.documents import Document
from wakeline.storage.keyring import Keyring, SecretPlace
from wakeline.storage.mongo_driver import Database
from wakeline.storage.secret_key import HOW_TO_MAKE, VARIABLE, KeySource

logger = logging.getLogger("wakeline")
KEYS, SECRETS, PLAIN = "keys", "secrets", "plain"
PRESENCE_SECONDS = 15
"""How long a server counts as running after it last said so."""
PRESENT: Document = {"$expr": {"$gt": ["$serving_until", "$$NOW"]}}
"""The filter for the documents of running servers."""


class MongoKeyring(Keyring):
    """The keys of a database. `run` is the store's way to run some work on that database."""

    def __init__(self, run: Any) -> None:
        super().__init__()
        self.source = KeySource()
        self._run = run
        self._prepared: set[SecretPlace] = set()
        self._preparing = asyncio.Lock()
        self._servers = 0

    def declare(self, places: Iterable[SecretPlace]) -> None:
        new = set(places) - self.declared
        if new and self._servers and not self.source.is_available:
            self.source.first_key()  # This raises, for the one caller. Once declared, it would fail every request.
        super().declare(new)

    def forget(self) -> None:
        """Drop what is known of the database, whose keys have just been replaced."""
        self._keys = None
        self._prepared = set()

    async def keys(self, stored: Iterable[bytes] = ()) -> DataKeys:
        if self._keys is None or not all(map(self._keys.knows, stored)):  # The key may have been rotated since.
            self._keys = await self._run(self._unlock)
        assert self._keys is not None
        return self._keys

    async def _unlock(self, database: Database) -> DataKeys:
        """Read the data keys, after making the first one if need be. Of two makers, both get the first one's."""
        document = await database["meta"].find_one({"_id": KEYS})
        while document is None:
            locked = DataKeys().locked(self.source.first_key().text)
            await database["meta"].update_one({"_id": KEYS}, {"$setOnInsert": {"locked": locked}}, upsert=True)
            document = await database["meta"].find_one({"_id": KEYS})
        keys, _ = self.source.unlock(document["locked"], f"The database {database.name}")
        return keys

    async def prepare(self) -> None:
        if len(self._prepared) == len(self.declared):
            return
        async with self._preparing:
            while len(self._prepared) < len(self.declared):
                await self.keys()
                await self.upgrade()

    async def upgrade(self) -> None:
        """Encrypt any secrets that are stored as they are. The key is needed only if there may be some."""
        declared = set(self.declared)
        await self._run(partial(self._upgrade, declared))
        if self._keys:
            self._prepared = declared

    async def _upgrade(self, declared: set[SecretPlace], database: Database) -> None:
        meta = database["meta"]
        stored = {each["_id"]: each async for each in meta.find({"_id": {"$in": [SECRETS, PLAIN]}})}
        done = stored.get(SECRETS, {}).get("places", [])
        new = [place for place in declared if _entry(place) not in done]
        if not (new or PLAIN in stored):
            return
        if new:
            await self.keys()  # A missing key is reported before the long reads.
        shapes = {place.type: place.shape for place in new if place.type}
        roots = await mongo_encryption.roots_with_types(database, shapes)
        if PLAIN in stored:
            roots |= await mongo_encryption.roots_with_secrets(database)
        if new or roots or await mongo_encryption.logs_may_hold_secrets(database):
            if not (new or self.source.is_available):
                logger.warning(
                    "The database %s may hold secrets or headers that an earlier release stored unencrypted. "
                    "Set %s to have them encrypted. %s",
                    *(database.name, VARIABLE, HOW_TO_MAKE),
                )
                return
            logger.info("Encrypting what is stored in the places of secrets")
            await mongo_encryption.encrypt_stored(database, await self.keys(), roots, shapes)
        if new:
            added = {"$addToSet": {"places": {"$each": list(map(_entry, new))}}}
            await meta.update_one({"_id": SECRETS}, added, upsert=True)
        await meta.delete_one({"_id": PLAIN})

    @asynccontextmanager
    async def serving(self, types: Collection[str]) -> AsyncIterator[None]:
        await self.prepare()
        await self.upgrade()
        await self._run(partial(self._drop_undeclared, types))
        id = f"server {secrets.token_hex(8)}"
        await self._announce(id)
        renewal = asyncio.create_task(self._keep_announcing(id))
        self._servers += 1
        try:
            yield
        finally:
            self._servers -= 1
            renewal.cancel()
            await asyncio.wait([renewal])
            if self._keys:
                gone = {"$or": [{"_id": id}, {"serving_until": {"$exists": True}, "$nor": [PRESENT]}]}
                with suppress(Unavailable):
                    await self._run(lambda database: database["meta"].delete_many(gone), seconds=0)

    async def _drop_undeclared(self, types: Collection[str], database: Database) -> None:
        """Forget the fields of these types that are secrets no more, so that they count as new if they come back."""
        stored = await database["meta"].find_one({"_id": SECRETS}) or {}
        declared = list(map(_entry, self.declared))
        if gone := [each for each in stored.get("places", ()) if each["type"] in types and each not in declared]:
            await database["meta"].update_one({"_id": SECRETS}, {"$pullAll": {"places": gone}})

    async def _announce(self, id: str) -> None:
        """Say in the database that this server uses the keys, if it does."""
        if self._keys:
            renewed = [{"$set": {"serving_until": {"$add": ["$$NOW", PRESENCE_SECONDS * 1000]}}}]
            await self._run(lambda database: database["meta"].update_one({"_id": id}, renewed, upsert=True))

    async def _keep_announcing(self, id: str) -> None:
        while True:
            await asyncio.sleep(PRESENCE_SECONDS / 3)
            with suppress(Unavailable):
                await self._announce(id)


def _entry(place: SecretPlace) -> Document:
    return {"type": place.type, "name": place.name}
