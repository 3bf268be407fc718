"""Threads in memory, kept up to date for whoever runs or watches them."""

import asyncio
import logging
import secrets
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from weakref import WeakValueDictionary

from wakeline.errors import NotFound, Unavailable
from wakeline.records import log
from wakeline.records.threads import Append, Thread, split_append_id
from wakeline.storage.store import Address, Store
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.log.thread_log import ThreadLog, catch_up

logger = logging.getLogger("wakeline")
# About what a thread takes in memory: this much when empty, and so many times its log.
_THREAD_BYTES, _GROWTH = 6_000, 4
POLL_SECONDS = 2.0
_URGENT_SECONDS = 10


class ThreadHub:
    """One journal per thread for the whole process, so a thread's subscribers share one read and one copy.

    The store's change stream only wakes it up. What is delivered always comes from the log, and a poll covers for
    wake-ups that are missed.
    """

    def __init__(self, store: Store, lease_seconds: float, cache_bytes: int) -> None:
        self._store, self._lease_seconds, self._cache_bytes = store, lease_seconds, cache_bytes
        self._thread_logs: WeakValueDictionary[tuple[str, str], ThreadLog] = WeakValueDictionary()
        self._recent: OrderedDict[ThreadLog, int] = OrderedDict()
        self._recent_bytes = 0
        self._followed: Counter[ThreadLog] = Counter()
        self._behind: set[ThreadLog] = set()
        self._urgent_until = 0.0
        self._wake = asyncio.Event()
        self.closed = asyncio.Event()
        self._writer = secrets.token_hex(4)
        """Marks the appends of these journals, which need no waking up for their own."""
        self.listening = asyncio.Event()
        self.listeners: set[Callable[[Address | None], None]] = set()
        """Called with the address of each commit and approval that comes or goes, and with None after a gap."""

    async def thread_logs(self, tenant: str, thread_ids: Collection[str]) -> dict[str, ThreadLog]:
        """The journals of those of these threads that exist, up to date."""
        found = {id: thread_log for id in set(thread_ids) if (thread_log := self._thread_logs.get((tenant, id)))}
        if missing := set(thread_ids) - found.keys():
            for id, thread in (await self._store.get(Thread, tenant, missing)).items():
                if not thread.deleted:
                    thread_log = ThreadLog(self._store, thread, self._lease_seconds, writer=self._writer)
                    found[id] = self._thread_logs.setdefault((tenant, id), thread_log)
        await catch_up(list(found.values()))
        for thread_log in found.values():
            self._keep(thread_log)
        return {id: thread_log for id, thread_log in found.items() if not thread_log.projection.deleted}

    @property
    def followed(self) -> int:
        """How many threads are kept up to date."""
        return len(self._followed)

    def _keep(self, thread_log: ThreadLog) -> None:
        size = _THREAD_BYTES + _GROWTH * thread_log.size
        self._recent_bytes += size - self._recent.pop(thread_log, 0)
        self._recent[thread_log] = size
        if thread_log.projection.deleted:
            self._recent_bytes -= self._recent.pop(thread_log)
        while self._recent_bytes > self._cache_bytes and len(self._recent) > 1:
            self._recent_bytes -= self._recent.popitem(last=False)[1]

    @contextmanager
    def following(self, thread_log: ThreadLog) -> Iterator[None]:
        """Keep a journal up to date with what other servers append."""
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
        """The events that follow a seq, then each new one. Those of one turn end with it, and all with a deletion."""
        after = max(after, turn.first_seq - 1) if turn else after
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
        """Wait until something is true of a thread, or the server stops. Raises `NotFound` if it is deleted."""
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
        """Let go of those who wait `until` something."""
        self.closed.set()
        for thread_log in self._followed:
            thread_log.notify()

    async def listen(self) -> None:
        """Pass on the store's wake-ups, for as long as the server runs."""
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
        """Whether anyone here waits for commits or approvals, or has lately waited for another server's append."""
        return bool(self.listeners) or time.monotonic() < self._urgent_until

    async def read(self) -> None:
        """Catch up the journals that are behind, and now and then all that are followed."""
        loop = asyncio.get_running_loop()
        next_poll = loop.time() + POLL_SECONDS
        while True:
            timer = loop.call_at(next_poll, self._wake.set)
            await self._wake.wait()
            timer.cancel()
            self._wake.clear()
            due, self._behind = [thread_log for thread_log in self._behind if thread_log.is_behind], set()
            if loop.time() >= next_poll:
                due, next_poll = list(self._followed), loop.time() + POLL_SECONDS
            by_tenant = defaultdict(list)
            for thread_log in due:
                by_tenant[thread_log.thread.tenant].append(thread_log)
            with suppress(Unavailable):
                for thread_logs in by_tenant.values():
                    await _catch_up_each(thread_logs)


async def _catch_up_each(thread_logs: list[ThreadLog]) -> None:
    """A log that cannot be read holds up no other."""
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
