"""A purge erases a root and its history for good, and leaves only a tombstone: a head that is marked as purged."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from wakeline.entities.codec.field_errors import short_repr
from wakeline.errors import Invalid, NotFound
from wakeline.records.executions import Invocation
from wakeline.records.receipts import Receipt
from wakeline.records.versions import ERASED, MAIN, Bundle, Chunk, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.read.enclosing_calls import require_may_commit
from wakeline.registry.read.view import View, hidden_roots
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where


async def purge(view: View, lineage_id: str) -> None:
    """Write a root's tombstone, then erase the root on every branch. Purging again finishes an interrupted purge."""
    require_may_commit(MAIN)
    store, tenant = view.store, view.tenant
    while batch := await _tombstone(await view.on(MAIN), lineage_id):
        with suppress(Stale):
            await store.write(batch)
    # The heads go first: without a head, no commit on a branch can add a version while the rest is erased.
    await store.erase(Head, Query(tenant, [Where("lineage_id", "eq", lineage_id), Where("branch_id", "ne", MAIN)]))
    for kind, field in ((Bundle, "root_id"), (Version, "root_id"), (Chunk, "root_id"), (Invocation, "root_ids")):
        await store.erase(kind, Query(tenant, [Where(field, "eq", lineage_id)]))
    # The receipts stay without their digests, so that a late repeat of a request cannot bring the data back.
    with_digest = Query(tenant, [Where("root_ids", "eq", lineage_id), Where("digest", "ne", "")], limit=1_000)
    while receipts := await store.find(Receipt, with_digest):
        await store.write(Batch(puts=[replace(receipt, digest="") for receipt in receipts]))


async def _tombstone(main: View, lineage_id: str) -> Batch:
    """Return the batch that writes a root's tombstone, or an empty batch if the tombstone is already stored."""
    head = (await main.unrestricted.locate({lineage_id: None})).get(lineage_id)
    if head and head.purged:
        return Batch()
    if head and (await hidden_roots(main, [(head.root_id, MAIN)])) and not await _is_purged(main, head.root_id):
        raise _no_root(lineage_id)
    if head is None or head.root_id != lineage_id:
        return await _tombstone_of_former_root(main, lineage_id, head)
    batch = Batch(updates=[_mark_purged(head)])
    if head.ecs_id and head.key is not None:
        batch.deletes.append(Address(KeyClaim, main.tenant, key_id(MAIN, head.type, head.key)))
    return batch


async def _tombstone_of_former_root(main: View, lineage_id: str, head: Head | None) -> Batch:
    """Return the batch that writes the tombstone of a lineage which is not a root on the main data.

    The lineage must have been a root on a branch, or before it became the child of a root that is now purged. Raise
    `Invalid` for the child of any other root, and `NotFound` if the caller has no such former root.
    """
    if head and not await _is_purged(main, head.root_id):
        raise Invalid(f"This {head.type} is a child, and its history is its root's. Purge the root, {head.root_id}")
    where = [Where("lineage_id", "eq", lineage_id), Where("root_id", "eq", lineage_id)]
    versions = await main.store.find(Version, Query(main.tenant, where, limit=1))
    if not versions:
        raise _no_root(lineage_id)
    version = versions[0]
    on_anothers_branch = head is None and version.branch_id and not await main.on_each([version.branch_id])
    if on_anothers_branch or await hidden_roots(main, [(lineage_id, version.branch_id)]):
        raise _no_root(lineage_id)
    if head and head.revision:
        return Batch(updates=[_mark_purged(head)])
    fields: dict[str, Any] = {"branch_id": MAIN, "lineage_id": lineage_id, "root_id": lineage_id, **ERASED}
    return Batch(inserts=[Head(tenant=main.tenant, id=head_id(MAIN, lineage_id), type=version.type, **fields)])


async def _is_purged(main: View, root_id: str) -> bool:
    """Return whether a root is really purged. In the caller's own view, another user's root looks purged too."""
    return any(head.purged for head in (await main.unrestricted.heads([root_id])).values())


def _no_root(lineage_id: str) -> NotFound:
    return NotFound(f"There is no root with the lineage id {short_repr(lineage_id)}")


def _mark_purged(head: Head) -> Update:
    """Return the update that turns a stored head into a tombstone."""
    values = ERASED | {"root_id": head.lineage_id, "revision": head.revision + 1}
    return Update(Address.of(head), {"revision": head.revision}, values)
