"""Lets the tool calls of different servers take turns at a root, with a lease on the root's head.

A lease costs two writes, so it is taken only at a root where calls have collided lately, and by external tools. Like
the queues within a process, it only saves work: every commit still checks its reads.
"""

import asyncio
import contextvars
import hashlib
import random
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from wakeline.entities.values.entity import new_id
from wakeline.errors import Unavailable
from wakeline.records.commits import Commit, CommitKind
from wakeline.records.record import now
from wakeline.records.versions import Head, LookupLease
from wakeline.registry.read.call_queues import LONGEST_WAIT
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Query, Stale, Store, Update, Where

LEASE_SECONDS = 5.0
"""How long a dead server keeps a root from the others. A live server renews its leases."""
_CONTENDED_FOR = timedelta(seconds=30)
_POLL_SECONDS = 0.02


def is_contended(head: Head) -> bool:
    """Return whether the calls of different servers are taking turns at a root."""
    return any(until and until > now() for until in (head.contended_until, head.held_by and head.held_until))


async def note_collision(view: View, lineage_id: str) -> None:
    """Have all servers take turns at a root for a while, if a tool call made its latest change."""
    head = (await view.heads([lineage_id])).get(lineage_id)
    if head is None or view.branch or is_contended(head):
        return
    root = (await view.trees([head])).get(lineage_id)
    commits = await view.store.get(Commit, view.tenant, [root.stamp.commit_id] if root and root.stamp else [])
    if any(commit.kind is CommitKind.TOOL for commit in commits.values()):
        await view.store.write(
            Batch(updates=[Update(Address.of(head), {}, {"contended_until": now() + _CONTENDED_FOR})])
        )


class RootLeases:
    """The leases that one tool call holds."""

    def __init__(self, store: Store) -> None:
        self.held: set[Address] = set()
        self._lookups: set[Address] = set()
        self._store = store
        self._id = ""
        self._renewing: asyncio.Task[None] | None = None

    async def take(self, head: Head, patience: float) -> Head | None:
        """Wait for a root's lease, and return the head as it is then. Return None if the wait was given up.

        That happens once one holder has had the root for `patience` seconds.
        """
        self._id = self._id or new_id()
        address = Address.of(head)
        began = holder_since = time.monotonic()
        waited_for = None
        pause = is_contended(head)  # Without a pause, a server with a queue would win every time.
        while time.monotonic() < min(holder_since + patience, began + LONGEST_WAIT):
            if pause:
                await asyncio.sleep(random.uniform(0, _POLL_SECONDS))
                head = (await self._store.get(Head, head.tenant, [head.id]))[head.id]
            pause = True
            if head.held_by not in (None, self._id) and head.held_until and head.held_until > now():
                if head.held_by != waited_for:
                    waited_for = head.held_by
                    holder_since = time.monotonic()
                continue
            values = {"held_by": self._id, "held_until": now() + timedelta(seconds=LEASE_SECONDS)}
            if waited_for:
                values["contended_until"] = now() + _CONTENDED_FOR
            self.held.add(address)  # Even a write that is cancelled may take the lease.
            try:
                expected = {"held_by": head.held_by, "revision": head.revision}
                await self._store.write(Batch(updates=[Update(address, expected, values)]))
            except Stale:
                self.held.remove(address)
                continue
            self._keep_renewed()
            return head
        return None

    async def take_lookup(self, tenant: str, name: str, patience: float) -> bool:
        """Wait for the lease of a look-up that found nothing, which has no head. Return whether it came in time."""
        self._id = self._id or new_id()
        address = Address(LookupLease, tenant, hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest())
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            found = (await self._store.get(LookupLease, tenant, [address.id])).get(address.id)
            if found and found.held_by != self._id and found.held_until > now():
                await asyncio.sleep(random.uniform(0, _POLL_SECONDS))
                continue
            values: dict[str, Any] = {"held_by": self._id, "held_until": now() + timedelta(seconds=LEASE_SECONDS)}
            if found:
                batch = Batch(updates=[Update(address, {"held_by": found.held_by}, values)])
            else:
                batch = Batch(inserts=[LookupLease(tenant=tenant, id=address.id, **values)])
            self._lookups.add(address)
            with suppress(Stale):
                await self._store.write(batch)
                self._keep_renewed()
                return True
        return False

    def _keep_renewed(self) -> None:
        self._renewing = self._renewing or asyncio.create_task(self._renew(), context=contextvars.Context())

    async def release(self) -> None:
        """Give up every lease. A lease that cannot be written to lapses by itself."""
        if self._renewing:
            self._renewing.cancel()
            self._renewing = None
        await self._set(self.held, {"held_by": None})
        self.held.clear()
        with suppress(Unavailable):
            while self._lookups:
                _, tenant, id = self._lookups.pop()
                await self._store.erase(
                    LookupLease, Query(tenant, [Where("id", "eq", id), Where("held_by", "eq", self._id)])
                )

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            await self._set(self.held | self._lookups, {"held_until": now() + timedelta(seconds=LEASE_SECONDS)})

    async def _set(self, addresses: set[Address], values: dict[str, object]) -> None:
        """Set these fields of each of these leases that this call still holds."""
        with suppress(Unavailable):
            for address in list(addresses):
                with suppress(Stale):
                    await self._store.write(Batch(updates=[Update(address, {"held_by": self._id}, values)]))
