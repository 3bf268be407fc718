"""The wake-ups that one subscriber has yet to look at."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from wakeline.records.record import Record
from wakeline.runtime.hub import ThreadHub
from wakeline.runtime.scheduler import OUTAGE_SECONDS
from wakeline.storage.store import OUTAGE_TIMEOUT, Address

MOST_BEHIND = 10_000


class WakeUpQueue:
    """The ids of a tenant's records of one kind, as they are written."""

    def __init__(self, kind: type[Record], tenant: str) -> None:
        self._wanted = kind, tenant
        self._ids: deque[str] = deque(maxlen=MOST_BEHIND)
        self.gap = False
        """Whether some have been missed."""
        self.ready = asyncio.Event()

    def put(self, address: Address | None) -> None:
        """Note a wake-up."""
        if address is None or address[:2] == self._wanted:
            self.gap = self.gap or address is None or len(self._ids) == MOST_BEHIND
            self._ids += [address.id] if address else []
            self.ready.set()

    def take(self) -> list[str]:
        """The ids so far, oldest first."""
        self.ready.clear()
        ids = list(self._ids)
        self._ids.clear()
        return ids


@contextmanager
def wake_ups_for(hub: ThreadHub, kind: type[Record], tenant: str) -> Iterator[WakeUpQueue]:
    """An inbox that fills for as long as the block lasts."""
    wake_ups = WakeUpQueue(kind, tenant)
    OUTAGE_TIMEOUT.set(OUTAGE_SECONDS)  # For the subscriber's task, which goes on after an outage.
    hub.listeners.add(wake_ups.put)
    try:
        yield wake_ups
    finally:
        hub.listeners.discard(wake_ups.put)
