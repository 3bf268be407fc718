"""Erasing a root and its history for good."""

from contextlib import suppress
from typing import Any

from wakeline.entities.validation import brief
from wakeline.errors import Invalid, NotFound
from wakeline.records.executions import Invocation
from wakeline.records.versions import ERASED, MAIN, Bundle, Chunk, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.view import View
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where


async def purge(view: View, lineage_id: str) -> None:
    """Write a root's tombstone, then erase it on every branch. If that is cut short, purging again finishes it."""
    store, tenant = view.store, view.tenant
    while batch := await _tombstone(await view.on(MAIN), lineage_id):
        with suppress(Stale):
            await store.write(batch)
    # The heads go first: without one, no commit on a branch can add a version behind the erasing.
    await store.erase(Head, Query(tenant, [Where("lineage_id", "eq", lineage_id), Where("branch_id", "ne", MAIN)]))
    for kind, field in ((Bundle, "root_id"), (Version, "root_id"), (Chunk, "root_id"), (Invocation, "root_ids")):
        await store.erase(kind, Query(tenant, [Where(field, "eq", lineage_id)]))


async def _tombstone(main: View, lineage_id: str) -> Batch:
    """The write of the tombstone, which is empty once that is there."""
    head = (await main.locate({lineage_id: None})).get(lineage_id)
    if head and head.purged:
        return Batch()
    if head is None or head.root_id != lineage_id:
        return await _tombstone_of_former_root(main, lineage_id, head)
    claimed = [key_id(MAIN, head.type, head.key)] if head.ecs_id and head.key is not None else []
    return Batch(deletes=[Address(KeyClaim, main.tenant, id) for id in claimed], updates=[_erasing(head)])


async def _tombstone_of_former_root(main: View, lineage_id: str, head: Head | None) -> Batch:
    """For what was a root only on a branch, or before it became the child of a root that has been purged."""
    if head and not any(holder.purged for holder in (await main.heads([head.root_id])).values()):
        raise Invalid(f"This {head.type} is a child, and its history is its root's. Purge the root, {head.root_id}")
    where = [Where("lineage_id", "eq", lineage_id), Where("root_id", "eq", lineage_id)]
    for version in await main.store.find(Version, Query(main.tenant, where, limit=1)):
        place: dict[str, Any] = {"branch_id": MAIN, "lineage_id": lineage_id, "root_id": lineage_id}
        tombstone = Head(tenant=main.tenant, id=head_id(MAIN, lineage_id), type=version.type, **place, **ERASED)
        return Batch(updates=[_erasing(head)]) if head and head.revision else Batch(inserts=[tombstone])
    raise NotFound(f"There is no root with the lineage id {brief(lineage_id)}")


def _erasing(head: Head) -> Update:
    values = ERASED | {"root_id": head.lineage_id, "revision": head.revision + 1}
    return Update(Address.of(head), {"revision": head.revision}, values)
