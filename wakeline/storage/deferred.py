"""Wraps a store so that some preparation can be put off until the store is used."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

from wakeline.records.record import Record
from wakeline.storage.store import Address, Batch, Moment, Query, R, Store, Urgent, always


class DeferredStore:
    """A wrapper around a store that awaits the callback `ready` before each read or write."""

    def __init__(self, store: Store, ready: Callable[[], Awaitable[object]]) -> None:
        self._store = store
        self._ready = ready
        self._keyring = store._keyring

    async def write(self, batch: Batch) -> None:
        await self._ready()
        await self._store.write(batch)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        await self._ready()
        return await self._store.get(kind, tenant, ids, moment)

    async def find(self, kind: type[R], query: Query) -> list[R]:
        await self._ready()
        return await self._store.find(kind, query)

    async def count(self, kind: type[Record], query: Query) -> int:
        await self._ready()
        return await self._store.count(kind, query)

    async def erase(self, kind: type[Record], query: Query) -> None:
        await self._ready()
        await self._store.erase(kind, query)

    async def index(self, value_keys: Iterable[str]) -> None:
        await self._store.index(value_keys)

    def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        return self._store.watch(writer, urgent)

    async def ping(self) -> None:
        await self._store.ping()

    async def close(self) -> None:
        await self._store.close()
