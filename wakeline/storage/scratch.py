"""Wraps a store so that writes stay in memory and never reach the wrapped store."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import replace

from wakeline.records.record import Record
from wakeline.storage.memory import MemoryStore
from wakeline.storage.store import Address, Batch, Moment, Query, R, Store

LATER_THAN_ANY = 2**63 - 2**32
"""The first `order` of a scratch store's records, which must sort after every record of a real store."""


class ScratchStore(MemoryStore):
    """A store that reads through to the store `below`, but keeps every write in memory. It starts with `records`."""

    def __init__(self, below: Store, *records: Record) -> None:
        super().__init__()
        self.below = below
        self._keyring = below._keyring
        if isinstance(below, ScratchStore):
            self._orders = below._orders
        else:
            self._orders = itertools.count(LATER_THAN_ANY)
        self._written: set[Address] = set()
        """The records that were written or deleted here, which hide their counterparts in the store below."""
        self._adopt(records)

    def _adopt(self, records: Iterable[Record]) -> None:
        """Copy records into memory, except where a record at the same address was written or deleted here already."""
        for record in records:
            if Address.of(record) not in self._written:
                self._tables[type(record)][record.tenant, record.id] = record
                self._written.add(Address.of(record))

    async def write(self, batch: Batch) -> None:
        updated = {update.address for update in batch.updates if update.values}
        for kind, tenant, id in updated - self._written:
            self._adopt((await self.below.get(kind, tenant, [id])).values())
        # An update that only checks a record of the store below is dropped, since nothing is written to that store.
        updates = [update for update in batch.updates if update.values or update.address in self._written]
        await super().write(replace(batch, updates=updates))
        self._written |= {*batch.deletes, *map(Address.of, batch.inserts + batch.puts)}

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        ids = list(ids)
        unwritten = [id for id in ids if (kind, tenant, id) not in self._written]
        below = await self.below.get(kind, tenant, unwritten, moment) if unwritten else {}
        return below | await super().get(kind, tenant, ids, moment)

    async def find(self, kind: type[R], query: Query) -> list[R]:
        # Each record that was written here may hide a record from below, so ask for that many more.
        hidden = sum(address.kind is kind for address in self._written)
        below = await self.below.find(kind, replace(query, limit=query.limit and query.limit + hidden))
        found = [record for record in below if Address.of(record) not in self._written]
        found += await super().find(kind, query)
        key = operator.attrgetter("order", "id") if query.ordered else operator.attrgetter("tenant", "id")
        return sorted(found, key=key, reverse=query.descending)[: query.limit]

    async def count(self, kind: type[Record], query: Query) -> int:
        return len(await self.find(kind, replace(query, after=None, limit=None)))

    async def erase(self, kind: type[Record], query: Query) -> None:
        found = await self.find(kind, replace(query, after=None, limit=None))
        await self.write(Batch(deletes=[Address.of(record) for record in found]))
