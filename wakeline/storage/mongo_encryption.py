"""The passes over a database that encrypt records which are stored already.

A pass changes only the form of each record's bytes, one record at a time. So it can be stopped and run again, and
servers can go on reading and writing during it.
"""

import re
from collections.abc import Callable, Collection, Mapping

from pymongo import UpdateOne

from wakeline.records.record import Record
from wakeline.records.threads import Append
from wakeline.records.versions import Bundle, Chunk, Head, Version
from wakeline.storage.cipher import ENCRYPTED_FIELDS, LOGS, DataKeys, is_encrypted, place_of
from wakeline.storage.documents import COLLECTIONS, Document, split_document_id
from wakeline.storage.mongo_driver import Database

_MOST_UPDATES = 1000
_MOST_BYTES = 4 * 2**20
_ROOTS_PER_READ = 1000
_TAG = re.compile(rb'\["secret(_bytes)?","(?!")')
_UNDECLARED_IN_LOG = re.compile(rb'"name":"extra_headers"|\[\\"secret(_bytes)?\\",')
Change = Callable[[bytes, str], bytes]
"""A function that is given a field's stored bytes and its place, and returns the bytes to store."""


async def roots_with_secrets(database: Database) -> set[str]:
    """Return the ids of the roots that have a secret in any version. Each version and chunk is read once."""
    roots = set()
    for kind in (Version, Chunk):
        async for document in database[COLLECTIONS[kind]].find({}, ["root_id", "data"]):
            data = document["data"]
            # An encrypted record may be all that an earlier pass got to.
            if is_encrypted(data) or _TAG.search(data) or (kind is Chunk and _may_divide_tag(data)):
                roots.add(document["root_id"])
    return roots


def _may_divide_tag(piece: bytes) -> bool:
    """Return whether a chunk starts or ends with the larger part of a secret's tag."""
    for tag in (b'["secret","', b'["secret_bytes","'):
        for length in range((len(tag) + 1) // 2, len(tag)):
            if piece.endswith(tag[:length]) or piece.startswith(tag[-length:]):
                return True
    return False


async def roots_with_types(database: Database, types: Collection[str]) -> set[str]:
    """Return the ids of the roots that have ever held an entity of one of these types."""
    if not types:
        return set()
    versions = database[COLLECTIONS[Version]].find({"type": {"$in": list(types)}}, ["root_id"])
    return {document["root_id"] async for document in versions}


async def logs_may_hold_secrets(database: Database) -> bool:
    """Return whether a log of format 1 has a hook's headers, or a proposal with a secret, or is partly encrypted."""
    async for document in database[COLLECTIONS[Append]].find({}, ["records"]):
        if is_encrypted(document["records"]) or _UNDECLARED_IN_LOG.search(document["records"]):
            return True
    return False


async def encrypt_stored(database: Database, keys: DataKeys, roots: Collection[str], shapes: Mapping[str, str]) -> None:
    """Encrypt all the logs, and all the data of some roots. `shapes` has today's digest of each type with secrets."""

    def encrypt(data: bytes, place: str) -> bytes:
        return data if is_encrypted(data) else keys.encrypt(data, place)

    ids = list(roots)
    for start in range(0, len(ids), _ROOTS_PER_READ):
        for kind in (Version, Chunk, Bundle):
            await rewrite(database, kind, {"root_id": {"$in": ids[start : start + _ROOTS_PER_READ]}}, encrypt)
    for log in LOGS:
        await rewrite(database, log, {}, encrypt)
    # An older class may have left the plain value in a head. Searches do not use the values of another shape anyway.
    for name, shape in shapes.items():
        outdated = {"type": name, "shape": {"$nin": [shape, ""]}}
        await database[COLLECTIONS[Head]].update_many(outdated, {"$set": {"values": {}, "shape": ""}})


def _unchanged(old: Mapping[str, bytes]) -> Document:
    """Return the condition that fields are as they were read, so that a thread which is deleted now does not come back.

    An update must fit in one document with its condition, so long bytes are recognised by their length.
    """
    if sum(map(len, old.values())) <= _MOST_BYTES:
        return dict(old)
    return {"$expr": {"$and": [{"$eq": [{"$binarySize": f"${field}"}, len(data)]} for field, data in old.items()]}}


async def rewrite(database: Database, kind: type[Record], where: Document, change: Change) -> int:
    """Apply a change to the fields that can hold a secret, in the matching records. Return how many were changed."""
    collection = database[COLLECTIONS[kind]]
    fields = ENCRYPTED_FIELDS[kind]
    updates: list[UpdateOne] = []
    count = size = 0
    async for document in collection.find(where, list(fields)):
        tenant, id = split_document_id(document["_id"])
        old = {field: document[field] for field in fields if document[field]}
        new = {field: change(data, place_of(kind, tenant, id, field)) for field, data in old.items()}
        if new == old:
            continue
        updates.append(UpdateOne({"_id": document["_id"], **_unchanged(old)}, {"$set": new}))
        count += 1
        size += sum(map(len, new.values()))
        if len(updates) >= _MOST_UPDATES or size >= _MOST_BYTES:
            await collection.bulk_write(updates, ordered=False)
            updates, size = [], 0
    if updates:
        await collection.bulk_write(updates, ordered=False)
    return count
