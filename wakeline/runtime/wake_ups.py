"""The queue of store wake-ups that one subscriber has yet to handle."""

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
    """A queue of the ids of one tenant's records of one kind, filled as the store reports writes to them."""

    def __init__(self, kind: type[Record], tenant: str) -> None:
        self._wanted = kind, tenant
        self._ids: deque[str] = deque(maxlen=MOST_BEHIND)
        self.gap = False
        """Whether wake-ups have been missed. The subscriber resets this flag."""
        self.ready = asyncio.Event()

    def put(self, address: Address | None) -> None:
        """Queue a record's id if the record has the wanted kind and tenant. None means that wake-ups were missed."""
        if address is None:
            self.gap = True
            self.ready.set()
        elif address[:2] == self._wanted:
            if len(self._ids) == MOST_BEHIND:  # The oldest id is about to be dropped.
                self.gap = True
            self._ids.append(address.id)
            self.ready.set()

    def take(self) -> list[str]:
        """Empty the queue and return its ids, oldest first."""
        self.ready.clear()
        ids = list(self._ids)
        self._ids.clear()
        return ids


@contextmanager
def wake_ups_for(hub: ThreadHub, kind: type[Record], tenant: str) -> Iterator[WakeUpQueue]:
    """Provide a queue that receives the hub's wake-ups for one tenant's records of one kind until the block ends."""
    wake_ups = WakeUpQueue(kind, tenant)
    OUTAGE_TIMEOUT.set(OUTAGE_SECONDS)  # The subscriber's task should outlast a database outage.
    hub.listeners.add(wake_ups.put)
    try:
        yield wake_ups
    finally:
        hub.listeners.discard(wake_ups.put)
