"""Wraps a store so that it gets secrets only in encrypted records, while everything above sees plain bytes.

So diffs, merges, blame, chunks and deltas work on secrets as on any value, and the stored bytes do not even show which
secrets are equal.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from wakeline.records.record import Confidential, Record
from wakeline.records.threads import Append
from wakeline.storage.cipher import ENCRYPTED_FIELDS, DataKeys, is_encrypted, place_of
from wakeline.storage.deferred import DeferredStore
from wakeline.storage.store import Address, Batch, Moment, Query, R, Store, Update


def encrypting(store: Store) -> "EncryptingStore":
    """Return a store with encryption around it, unless it has that already."""
    return store if isinstance(store, EncryptingStore) else EncryptingStore(store)


class EncryptingStore(DeferredStore):
    """A store that encrypts the records and updates that have `Confidential` bytes, and decrypts what it reads."""

    def __init__(self, store: Store) -> None:
        super().__init__(store, store._keyring.prepare)

    async def write(self, batch: Batch) -> None:
        await self._ready()
        if any(map(_is_confidential, batch.inserts + batch.puts)) or any(map(_sets_confidential, batch.updates)):
            keys = await self._keyring.keys()
            batch = Batch(
                batch.deletes,
                [_encrypted(record, keys) for record in batch.inserts],
                [_encrypted(record, keys) for record in batch.puts],
                [_encrypted_update(update, keys) for update in batch.updates],
            )
        await self._store.write(batch)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        found = await super().get(kind, tenant, ids, moment)
        return found | await self._decrypted(kind, found.items())

    async def find(self, kind: type[R], query: Query) -> list[R]:
        found = await super().find(kind, query)
        for at, record in (await self._decrypted(kind, enumerate(found))).items():
            found[at] = record
        return found

    async def _decrypted(self, kind: type[R], records: Iterable[tuple[Any, R]]) -> dict[Any, R]:
        """Return the plain form of each record that is encrypted, under the key or position that it came with."""
        fields = ENCRYPTED_FIELDS.get(kind)
        if fields is None:
            return {}
        found = {at: record for at, record in records if is_encrypted(getattr(record, fields[0]))}
        if not found:
            return {}
        keys = await self._keyring.keys(getattr(record, fields[0]) for record in found.values())
        for at, record in found.items():
            values: dict[str, Any] = {}
            for field in fields:
                if is_encrypted(stored := getattr(record, field)):
                    data = keys.decrypt(stored, place_of(kind, record.tenant, record.id, field))
                    values[field] = Confidential(data) if kind is Append else data  # Deleting a thread rewrites these.
            found[at] = replace(record, **values)
        return found


def _is_confidential(record: Record) -> bool:
    fields = ENCRYPTED_FIELDS.get(type(record))
    return fields is not None and type(getattr(record, fields[0])) is Confidential


def _sets_confidential(update: Update) -> bool:
    return Confidential in map(type, update.values.values())


def _encrypted(record: Record, keys: DataKeys) -> Record:
    if not _is_confidential(record):
        return record
    values: dict[str, Any] = {}
    for field in ENCRYPTED_FIELDS[type(record)]:
        if data := getattr(record, field):
            values[field] = keys.encrypt(data, place_of(*Address.of(record), field))
    return replace(record, **values)


def _encrypted_update(update: Update, keys: DataKeys) -> Update:
    values = dict(update.values)
    for field, value in update.values.items():
        if type(value) is Confidential:
            values[field] = keys.encrypt(value, place_of(*update.address, field))
    return update._replace(values=values)
