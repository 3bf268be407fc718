"""Posting, which moves charges out of their appends and into the daily totals."""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict

from wakeline.errors import Unavailable
from wakeline.ledger.charges import UNPOSTED, charges_in
from wakeline.ledger.totals import with_charges
from wakeline.records.ledger import UsageTotal
from wakeline.records.threads import Append
from wakeline.storage.store import Address, Batch, Query, Stale, Store, Update

_PAGE = 200
_LINGER_SECONDS = 0.25
"""How long charges gather before they are posted. They then share one transaction."""
_SWEEP_SECONDS = 30
"""How often a server looks for the charges of scripts, and of servers that have stopped."""


class Poster:
    """A server's background job that posts charges. No answer depends on when it runs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Have the charges posted shortly."""
        self._woken.set()

    async def run(self) -> None:
        """Post charges for as long as the server runs."""
        while True:
            self._woken.clear()
            with suppress(Unavailable):
                await post_charges(self._store)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._woken.wait()
            await asyncio.sleep(_LINGER_SECONDS)


async def post_charges(store: Store) -> None:
    """Post the charges of every tenant. Any number of servers may do this at once."""
    while True:
        appends = await store.find(Append, Query(None, [UNPOSTED], limit=_PAGE))
        by_tenant = defaultdict(list)
        for append in appends:
            by_tenant[append.tenant].append(append)
        posted = [await _post(store, tenant, group) for tenant, group in by_tenant.items()]
        if not all(posted):
            await asyncio.sleep(random.uniform(0, _LINGER_SECONDS))
        elif len(appends) < _PAGE:
            return


async def _post(store: Store, tenant: str, appends: list[Append]) -> bool:
    """Move the charges of some appends into their totals, atomically. Return False if another server came first."""
    charges = [charge for append in appends for charge in charges_in(append)]
    stored = await store.get(UsageTotal, tenant, with_charges(tenant, {}, charges))
    batch = Batch()
    for append in appends:
        batch.updates.append(Update(Address.of(append), {"unposted": True}, {"unposted": False, "charges": b""}))
    for id, total in with_charges(tenant, stored, charges).items():
        if id in stored:
            values = {name: value for name, value in asdict(total).items() if name not in ("tenant", "id")}
            batch.updates.append(Update(Address.of(total), {"charges": stored[id].charges}, values))
        else:
            batch.inserts.append(total)
    try:
        await store.write(batch)
    except Stale:
        return False
    return True
