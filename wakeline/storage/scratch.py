"""A store whose writes are forgotten with it."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import replace

from wakeline.records.record import Record
from wakeline.storage.memory import MemoryStore
from wakeline.storage.store import Address, Batch, Query, R, Store

_LATER_THAN_ANY = 2**63 - 2**32


class ScratchStore(MemoryStore):
    """Reads through to another store, and keeps every write in memory. It starts with some records of its own."""

    def __init__(self, below: Store, *records: Record) -> None:
        super().__init__()
        self._below = below
        self._orders = below._orders if isinstance(below, ScratchStore) else itertools.count(_LATER_THAN_ANY)
        self._written: set[Address] = set()
        self._adopt(records)

    def _adopt(self, records: Iterable[Record]) -> None:
        for record in records:
            if Address.of(record) not in self._written:
                self._tables[type(record)][record.tenant, record.id] = record
                self._written.add(Address.of(record))

    async def write(self, batch: Batch) -> None:
        for kind, tenant, id in {update.address for update in batch.updates if update.values} - self._written:
            self._adopt((await self._below.get(kind, tenant, [id])).values())
        # A mere check of what lies below has nothing to protect.
        await super().write(
            replace(batch, updates=[u for u in batch.updates if u.values or u.address in self._written])
        )
        self._written |= {*batch.deletes, *map(Address.of, batch.inserts + batch.puts)}

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str]) -> dict[str, R]:
        ids = list(ids)
        others = [id for id in ids if (kind, tenant, id) not in self._written]
        return (await self._below.get(kind, tenant, others) if others else {}) | await super().get(kind, tenant, ids)

    async def find(self, kind: type[R], query: Query) -> list[R]:
        hidden = sum(address.kind is kind for address in self._written)
        below = await self._below.find(kind, replace(query, limit=query.limit and query.limit + hidden))
        found = [each for each in below if Address.of(each) not in self._written] + await super().find(kind, query)
        key = operator.attrgetter("order", "id") if query.ordered else operator.attrgetter("tenant", "id")
        return sorted(found, key=key, reverse=query.descending)[: query.limit]

    async def count(self, kind: type[Record], query: Query) -> int:
        return len(await self.find(kind, replace(query, after=None, limit=None)))

    async def erase(self, kind: type[Record], query: Query) -> None:
        found = await self.find(kind, replace(query, after=None, limit=None))
        await self.write(Batch(deletes=[*map(Address.of, found)]))
