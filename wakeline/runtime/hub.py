"""Thread logs in memory, kept up to date for the turns and subscribers that use them."""

import asyncio
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from weakref import WeakValueDictionary

from cachetools import LRUCache

from wakeline.errors import NotFound, Unavailable
from wakeline.records import log
from wakeline.records.threads import Append, Thread, split_append_id
from wakeline.storage.store import Address, Store
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.log.thread_log import ThreadLog, catch_up

logger = logging.getLogger("wakeline")
# A thread takes about `_THREAD_BYTES` of memory when empty, plus `_GROWTH` times the size of its stored log.
_THREAD_BYTES = 6_000
_GROWTH = 4
POLL_SECONDS = 2.0
_URGENT_SECONDS = 10


class ThreadHub:
    """A cache of one `ThreadLog` per thread for the whole process, so that subscribers share one read and one copy.

    The store's change stream only wakes the hub up. Events always come from the log, and a poll covers for wake-ups
    that are missed.
    """

    def __init__(self, store: Store, lease_seconds: float, cache_bytes: int) -> None:
        self._store = store
        self._lease_seconds = lease_seconds
        self._thread_logs: WeakValueDictionary[tuple[str, str], ThreadLog] = WeakValueDictionary()
        self._recent: LRUCache[ThreadLog, int] = LRUCache(max(cache_bytes, 1), getsizeof=lambda size: size)
        """The sizes of recently used logs. Holding a log here keeps it alive in the weak `_thread_logs`."""
        self._followed: Counter[ThreadLog] = Counter()
        self._behind: set[ThreadLog] = set()
        self._urgent_until = 0.0
        self._wake = asyncio.Event()
        self.closed = asyncio.Event()
        self._writer = secrets.token_hex(4)
        """Marks the appends that this hub's logs make, for which the hub needs no wake-up."""
        self.listening = asyncio.Event()
        self.listeners: set[Callable[[Address | None], None]] = set()
        """Called with the address of each commit or approval that is stored or deleted, and with None after a gap."""

    async def thread_logs(self, tenant: str, thread_ids: Collection[str]) -> dict[str, ThreadLog]:
        """Return the up-to-date log of each of these threads, leaving out threads that are missing or deleted."""
        found = {}
        for id in set(thread_ids):
            if thread_log := self._thread_logs.get((tenant, id)):
                found[id] = thread_log
        if missing := set(thread_ids) - found.keys():
            for id, thread in (await self._store.get(Thread, tenant, missing)).items():
                if not thread.deleted:
                    thread_log = ThreadLog(self._store, thread, self._lease_seconds, writer=self._writer)
                    found[id] = self._thread_logs.setdefault((tenant, id), thread_log)
        await catch_up(list(found.values()))
        for thread_log in found.values():
            self._keep(thread_log)
        return {id: thread_log for id, thread_log in found.items() if not thread_log.projection.deleted}

    async def thread_log(self, tenant: str, thread_id: str) -> ThreadLog | None:
        """Return the up-to-date log of one thread, whoever owns it, or None if the thread is missing or deleted."""
        return (await self.thread_logs(tenant, [thread_id])).get(thread_id)

    @property
    def followed(self) -> int:
        """Return how many threads are being kept up to date."""
        return len(self._followed)

    def _keep(self, thread_log: ThreadLog) -> None:
        """Cache a log as the most recently used. A log that is larger than the whole cache stays there alone."""
        self._recent.pop(thread_log, None)
        if not thread_log.projection.deleted:
            size = _THREAD_BYTES + _GROWTH * thread_log.size
            self._recent[thread_log] = min(size, int(self._recent.maxsize))

    @contextmanager
    def following(self, thread_log: ThreadLog) -> Iterator[None]:
        """Keep a thread log up to date with other servers' appends until the block ends."""
        if thread_log.is_behind:
            self._behind.add(thread_log)
            self._wake.set()
        self._followed[thread_log] += 1
        try:
            yield
        finally:
            self._followed[thread_log] -= 1
            if not self._followed[thread_log]:
                del self._followed[thread_log]
                self._keep(thread_log)

    async def events(
        self, thread_log: ThreadLog, after: int, turn: TurnEntry | None = None
    ) -> AsyncGenerator[tuple[int, log.Event], None]:
        """Yield the stored events after a seq, then each new event, until the thread is deleted.

        With `turn`, yield only that turn's events, and stop when the turn ends.
        """
        if turn:
            after = max(after, turn.first_seq - 1)
        with self.following(thread_log):
            while not (thread_log.projection.deleted or (turn and turn.last_seq and after >= turn.last_seq)):
                for after, event in thread_log.projection.events_after(after):  # noqa: B020
                    if turn is None or event.turn_id == turn.id:
                        yield after, event
                    if turn and after == turn.last_seq:
                        return
                if not thread_log.projection.deleted:
                    await thread_log.changed()

    async def until(self, thread_log: ThreadLog, condition: Callable[[], object]) -> None:
        """Wait until `condition` holds or the server stops. Raise `NotFound` if the thread is deleted.

        The condition is tested at once, and again after each change to the thread's log.
        """
        over = asyncio.Event()

        def look() -> None:
            if condition() or self.closed.is_set() or thread_log.projection.deleted:
                over.set()

        with self.following(thread_log):
            thread_log.listeners.add(look)
            try:
                look()
                await over.wait()
            finally:
                thread_log.listeners.discard(look)
        if thread_log.projection.deleted:
            raise NotFound(f"Thread {thread_log.thread.id} was deleted")

    def close(self) -> None:
        """Release every task that waits in `until`, because the server is stopping."""
        self.closed.set()
        for thread_log in self._followed:
            thread_log.notify()

    async def listen(self) -> None:
        """Pass the store's wake-ups on to `listeners` and to the logs that are behind, while the server runs."""
        async with aclosing(self._store.watch(self._writer, self._is_urgent)) as wake_ups:
            async for address in wake_ups:
                if address is None or address.kind is not Append:
                    self.listening.set()
                    for listener in list(self.listeners):
                        listener(address)
                    continue
                thread_id, seq = split_append_id(address.id)
                thread_log = self._thread_logs.get((address.tenant, thread_id))
                if thread_log and seq > thread_log.projection.last_seq:
                    thread_log.heard_seq = seq
                    if thread_log in self._followed:
                        self._urgent_until = time.monotonic() + _URGENT_SECONDS
                        self._behind.add(thread_log)
                        self._wake.set()

    def _is_urgent(self) -> bool:
        """Return whether the store's wake-ups must arrive without delay.

        They must if a subscriber waits for commits or approvals, or another server lately appended to a followed log.
        """
        return bool(self.listeners) or time.monotonic() < self._urgent_until

    async def read(self) -> None:
        """Catch up the logs that are behind, and poll all followed logs now and then, while the server runs."""
        loop = asyncio.get_running_loop()
        next_poll = loop.time() + POLL_SECONDS
        while True:
            timer = loop.call_at(next_poll, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            due = [thread_log for thread_log in self._behind if thread_log.is_behind]
            self._behind = set()
            if loop.time() >= next_poll:
                due = list(self._followed)
                next_poll = loop.time() + POLL_SECONDS
            by_tenant = defaultdict(list)
            for thread_log in due:
                by_tenant[thread_log.thread.tenant].append(thread_log)
            with suppress(Unavailable):
                for thread_logs in by_tenant.values():
                    await _catch_up_each(thread_logs)


async def _catch_up_each(thread_logs: list[ThreadLog]) -> None:
    """Catch up logs in one batch. If that fails, halve the batch, so that an unreadable log holds up no other log."""
    try:
        await catch_up(thread_logs)
    except Unavailable:
        raise
    except Exception as error:
        if len(thread_logs) == 1:
            logger.error("The log of thread %s cannot be read: %s", thread_logs[0].thread.id, error)
        else:
            await _catch_up_each(thread_logs[::2])
            await _catch_up_each(thread_logs[1::2])
