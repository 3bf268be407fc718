"""Wraps a store so that new threads are kept apart from it, while their commits still reach it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

from wakeline.records.record import Record
from wakeline.records.requests import AgentText
from wakeline.records.threads import Append, Thread
from wakeline.storage.deferred import DeferredStore
from wakeline.storage.scratch import LATER_THAN_ANY
from wakeline.storage.store import Address, AnyOf, Batch, Condition, Moment, Query, R, Store


class PrivateThreadsStore(DeferredStore):
    """A store that keeps each new thread and its log in the store `threads`, and everything else in `shared`.

    The shared part of each batch is stored first, by `write_shared`.
    """

    def __init__(self, shared: Store, threads: Store, write_shared: Callable[[Batch], Awaitable[None]]) -> None:
        super().__init__(shared, lambda: asyncio.sleep(0))
        self._threads = threads
        self._write_shared = write_shared

    async def _is_private(self, kind: type[Record], tenant: str, id: str) -> bool:
        if kind is AgentText:  # Only the private threads' requests name these texts.
            return True
        if kind not in (Thread, Append):
            return False
        return bool(await self._threads.get(Thread, tenant, [id.partition("/")[0]]))

    async def write(self, batch: Batch) -> None:
        new_threads = {record.id for record in batch.inserts if isinstance(record, Thread)}
        private, shared = Batch(), Batch(deletes=batch.deletes, puts=batch.puts)
        for record in batch.inserts:
            is_new = isinstance(record, Thread | Append) and record.id.partition("/")[0] in new_threads
            part = private if is_new or await self._is_private(*Address.of(record)) else shared
            part.inserts.append(record)
        for update in batch.updates:
            part = private if await self._is_private(*update.address) else shared
            part.updates.append(update)
        if shared:
            await self._write_shared(shared)
        await self._threads.write(private)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        if kind is AgentText:
            return await self._threads.get(kind, tenant, ids)
        if kind is not Thread:
            return await self._store.get(kind, tenant, ids, moment)
        ids = list(ids)
        found = await self._threads.get(kind, tenant, ids)
        if others := [id for id in ids if id not in found]:
            found |= await self._store.get(kind, tenant, others, moment)
        return found

    async def find(self, kind: type[R], query: Query) -> list[R]:
        if not await self._is_private(kind, query.tenant or "", next(_ids_in(query.where), "")):
            return await self._store.find(kind, query)
        # The two stores' orders cannot be compared, so a private record counts as later than every commit.
        found: list[Any] = await self._threads.find(kind, query)
        return cast(list[R], [replace(record, order=LATER_THAN_ANY) for record in found])


def _ids_in(conditions: Iterable[Condition]) -> Iterator[str]:
    """Yield the ids that some conditions compare with."""
    for condition in conditions:
        if isinstance(condition, AnyOf):
            for alternative in condition.alternatives:
                yield from _ids_in(alternative)
        elif condition.field == "id" and isinstance(condition.value, str):
            yield condition.value
