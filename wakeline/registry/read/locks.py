"""Per-root locks let the commits of one process take turns at a root."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from wakeline.registry.read.call_queues import CallQueues


class RootLocks:
    """A set of in-process locks that queue the commits to each root.

    They only spare the store competing transactions, of which all but one would fail. Correctness rests on the revision
    checks in the write.
    """

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.calls = CallQueues()
        """The queues of whole tool calls, for which no commit waits."""

    @asynccontextmanager
    async def holding(self, names: Iterable[str]) -> AsyncIterator[None]:
        """Hold the locks with these names for the block. They are taken in sorted order, which rules out deadlock."""
        locks = [self._locks.setdefault(name, asyncio.Lock()) for name in sorted(set(names))]
        async with AsyncExitStack() as stack:
            for lock in locks:
                await stack.enter_async_context(lock)
            yield
