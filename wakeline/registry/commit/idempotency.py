"""Idempotency keys let a client send a write twice and have it take effect once.

A key stands for one request. The write stores a `Receipt` with a digest of the request, and a later request with that
key gets the first result only if its digest is the same.
"""

import asyncio
import hashlib
import json
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from wakeline.entities.values.entity import new_id
from wakeline.errors import KeyReused, WakelineError
from wakeline.records.commits import Commit
from wakeline.records.receipts import Receipt, canonical_json
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import unpurged
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.reapply import commit_reapplying
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch, Stale

_NAMESPACE = uuid.UUID("5f0c1a52-7d0e-4b56-9c5e-3f6f4b1d8a27")
_RANDOM_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class WriteRequest:
    """A client's request to write one entity."""

    key: str | None
    operation: Literal["create", "patch", "update", "delete"]
    target: str
    """The stored name of the type to create, or else the id of the lineage to change."""
    arguments: Any = None
    """The request's other arguments, as JSON."""

    @property
    def lineage_id(self) -> str | None:
        """The lineage to change, or None for a new root."""
        return None if self.operation == "create" else self.target


def id_for(view: View, operation: str, key: str | None) -> str:
    """Return the id for the record that an operation writes.

    The same user, branch, operation and idempotency key always get the same id. Without a key, the id is random.
    """
    if key is None:
        return new_id()
    return str(uuid.uuid5(_NAMESPACE, json.dumps([view.principal.user, view.branch_id, operation, key])))


async def commit_once(view: View, make: Callable[[], Awaitable[Changeset]], request: WriteRequest) -> Commit | None:
    """Commit the changeset that `make` returns, unless the request has been carried out under its key already.

    Return the new or the earlier commit, or None if the request changed nothing. Raise `KeyReused` if the key was used
    for another request.
    """
    participant = None
    if request.key is not None:
        # Release 0.1.0 stored no receipts, and derived the commit's id from the key instead.
        if old := await _commit(view, id_for(view, f"{request.operation} {request.target}", request.key)):
            return old
        participant = await _ReceiptWriter.of(view, request, request.key)
        if receipt := await participant.stored():
            return await participant.first_result(receipt)
    try:
        return (await commit_reapplying(view, make, Cause(), participant)).commit
    except WakelineError:
        if participant and (receipt := await participant.stored()):  # The key was sent twice at the same time.
            return await participant.first_result(receipt)
        raise


@dataclass(slots=True)
class _ReceiptWriter(Participant):
    """A participant that stores a request's receipt together with its commit, or alone if nothing changes."""

    view: View
    id: str
    digest: str
    lineage_id: str | None

    @classmethod
    async def of(cls, view: View, request: WriteRequest, key: str) -> "_ReceiptWriter":
        id = id_for(view, "change" if request.lineage_id else "create", key)
        text = canonical_json([request.operation, request.target, request.arguments])
        return cls(view, id, await request_digest(text, key, view.tenant + id), request.lineage_id)

    async def stored(self) -> Receipt | None:
        """Return the receipt that the key has, if any."""
        return (await self.view.store.get(Receipt, self.view.tenant, [self.id])).get(self.id)

    async def first_result(self, receipt: Receipt) -> Commit | None:
        """Return the commit of a receipt. Raise `KeyReused` unless the receipt is for this very request."""
        if not receipt.digest:
            raise KeyReused("an entity that has been purged since")
        if receipt.digest != self.digest:
            raise KeyReused("a request with other arguments")
        return await _commit(self.view, receipt.commit_id) if receipt.commit_id else None

    async def write(self, result: CommitResult) -> None:
        batch = result.batch
        if result.commit:
            commit_id = result.commit.id
            root_ids = [root.lineage_id for root in result.commit.roots]
        else:
            commit_id = None
            located = await self.view.locate({self.lineage_id or "": None})
            root_ids = [head.root_id for head in located.values()]
            roots = (await self.view.heads(root_ids)).values()
            if any(head.purged for head in roots):
                return
            batch = Batch(updates=unpurged(roots))  # A purge must not miss this receipt.
        receipt = Receipt(
            tenant=self.view.tenant, id=self.id, digest=self.digest, commit_id=commit_id, root_ids=root_ids
        )
        try:
            await self.view.store.write(batch + Batch(inserts=[receipt]))
        except Stale:
            if await self.stored():  # Another attempt would be in vain. `commit_once` compares the two requests.
                raise KeyReused("another request") from None
            raise


async def request_digest(text: bytes, key: str, salt: str) -> str:
    """Return a hash of a request from which a reader of the database cannot cheaply guess a secret in the request.

    The key is part of the hash and is stored nowhere. A random key suffices, and any other needs a slow hash.
    """
    keyed = hashlib.sha256(json.dumps([salt, key]).encode() + text).digest()
    if _RANDOM_UUID.search(key):
        return keyed.hex()
    return (await asyncio.to_thread(hashlib.scrypt, keyed, salt=b"wakeline", n=2**13, r=8, p=1, dklen=32)).hex()


async def _commit(view: View, id: str) -> Commit | None:
    return (await view.store.get(Commit, view.tenant, [id])).get(id)
