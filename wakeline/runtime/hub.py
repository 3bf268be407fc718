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
from wakeline.threads.log.thread_log import Journal, catch_up

logger = logging.getLogger("wakeline")
# About what a thread takes in memory: this much when empty, and so many times its log.
_THREAD_BYTES, _GROWTH = 6_000, 4
POLL_SECONDS = 2.0
_URGENT_SECONDS = 10


class Hub:
    """One journal per thread for the whole process, so a thread's subscribers share one read and one copy.

    The store's change stream only wakes it up. What is delivered always comes from the log, and a poll covers for
    wake-ups that are missed.
    """

    def __init__(self, store: Store, lease_seconds: float, cache_bytes: int) -> None:
        self._store, self._lease_seconds, self._cache_bytes = store, lease_seconds, cache_bytes
        self._journals: WeakValueDictionary[tuple[str, str], Journal] = WeakValueDictionary()
        self._recent: OrderedDict[Journal, int] = OrderedDict()
        self._recent_bytes = 0
        self._followed: Counter[Journal] = Counter()
        self._behind: set[Journal] = set()
        self._urgent_until = 0.0
        self._wake = asyncio.Event()
        self.closed = asyncio.Event()
        self._writer = secrets.token_hex(4)
        """Marks the appends of these journals, which need no waking up for their own."""
        self.listening = asyncio.Event()
        self.listeners: set[Callable[[Address | None], None]] = set()
        """Called with the address of each commit and approval that comes or goes, and with None after a gap."""

    async def journals(self, tenant: str, thread_ids: Collection[str]) -> dict[str, Journal]:
        """The journals of those of these threads that exist, up to date."""
        found = {id: journal for id in set(thread_ids) if (journal := self._journals.get((tenant, id)))}
        if missing := set(thread_ids) - found.keys():
            for id, thread in (await self._store.get(Thread, tenant, missing)).items():
                if not thread.deleted:
                    journal = Journal(self._store, thread, self._lease_seconds, writer=self._writer)
                    found[id] = self._journals.setdefault((tenant, id), journal)
        await catch_up(list(found.values()))
        for journal in found.values():
            self._keep(journal)
        return {id: journal for id, journal in found.items() if not journal.transcript.deleted}

    @property
    def followed(self) -> int:
        """How many threads are kept up to date."""
        return len(self._followed)

    def _keep(self, journal: Journal) -> None:
        size = _THREAD_BYTES + _GROWTH * journal.size
        self._recent_bytes += size - self._recent.pop(journal, 0)
        self._recent[journal] = size
        if journal.transcript.deleted:
            self._recent_bytes -= self._recent.pop(journal)
        while self._recent_bytes > self._cache_bytes and len(self._recent) > 1:
            self._recent_bytes -= self._recent.popitem(last=False)[1]

    @contextmanager
    def following(self, journal: Journal) -> Iterator[None]:
        """Keep a journal up to date with what other servers append."""
        if journal.is_behind:
            self._behind.add(journal)
            self._wake.set()
        self._followed[journal] += 1
        try:
            yield
        finally:
            self._followed[journal] -= 1
            if not self._followed[journal]:
                del self._followed[journal]
                self._keep(journal)

    async def events(
        self, journal: Journal, after: int, turn: TurnEntry | None = None
    ) -> AsyncGenerator[tuple[int, log.Event], None]:
        """The events that follow a seq, then each new one. Those of one turn end with it, and all with a deletion."""
        after = max(after, turn.first_seq - 1) if turn else after
        with self.following(journal):
            while not (journal.transcript.deleted or (turn and turn.last_seq and after >= turn.last_seq)):
                for after, event in journal.transcript.events_after(after):  # noqa: B020
                    if turn is None or event.turn_id == turn.id:
                        yield after, event
                    if turn and after == turn.last_seq:
                        return
                if not journal.transcript.deleted:
                    await journal.changed()

    async def until(self, journal: Journal, condition: Callable[[], object]) -> None:
        """Wait until something is true of a thread, or the server stops. Raises `NotFound` if it is deleted."""
        over = asyncio.Event()

        def look() -> None:
            if condition() or self.closed.is_set() or journal.transcript.deleted:
                over.set()

        with self.following(journal):
            journal.listeners.add(look)
            try:
                look()
                await over.wait()
            finally:
                journal.listeners.discard(look)
        if journal.transcript.deleted:
            raise NotFound(f"Thread {journal.thread.id} was deleted")

    def close(self) -> None:
        """Let go of those who wait `until` something."""
        self.closed.set()
        for journal in self._followed:
            journal.notify()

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
                journal = self._journals.get((address.tenant, thread_id))
                if journal and seq > journal.transcript.last_seq:
                    journal.heard_seq = seq
                    if journal in self._followed:
                        self._urgent_until = time.monotonic() + _URGENT_SECONDS
                        self._behind.add(journal)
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
            due, self._behind = [journal for journal in self._behind if journal.is_behind], set()
            if loop.time() >= next_poll:
                due, next_poll = list(self._followed), loop.time() + POLL_SECONDS
            by_tenant = defaultdict(list)
            for journal in due:
                by_tenant[journal.thread.tenant].append(journal)
            with suppress(Unavailable):
                for journals in by_tenant.values():
                    await _catch_up_each(journals)


async def _catch_up_each(journals: list[Journal]) -> None:
    """A log that cannot be read holds up no other."""
    try:
        await catch_up(journals)
    except Unavailable:
        raise
    except Exception as error:
        if len(journals) == 1:
            logger.error("The log of thread %s cannot be read: %s", journals[0].thread.id, error)
        else:
            await _catch_up_each(journals[::2])
            await _catch_up_each(journals[1::2])
