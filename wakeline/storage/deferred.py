"""A store that has something done before each use."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

from wakeline.records.record import Record
from wakeline.storage.store import Address, Batch, Query, R, Store, Urgent, always


class DeferredStore:
    """Awaits `ready` before each read and write of another store."""

    def __init__(self, store: Store, ready: Callable[[], Awaitable[object]]) -> None:
        self._store, self._ready = store, ready

    async def _when_ready(self) -> Store:
        await self._ready()
        return self._store

    async def write(self, batch: Batch) -> None:
        await (await self._when_ready()).write(batch)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str]) -> dict[str, R]:
        return await (await self._when_ready()).get(kind, tenant, ids)

    async def find(self, kind: type[R], query: Query) -> list[R]:
        return await (await self._when_ready()).find(kind, query)

    async def count(self, kind: type[Record], query: Query) -> int:
        return await (await self._when_ready()).count(kind, query)

    async def erase(self, kind: type[Record], query: Query) -> None:
        await (await self._when_ready()).erase(kind, query)

    async def index(self, value_keys: Iterable[str]) -> None:
        await self._store.index(value_keys)

    def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        return self._store.watch(writer, urgent)

    async def ping(self) -> None:
        await self._store.ping()

    async def close(self) -> None:
        await self._store.close()
