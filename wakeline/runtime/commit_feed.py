"""Commits as they happen, from any server."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress

from wakeline.errors import Unavailable
from wakeline.records.commits import Commit
from wakeline.registry.lookup import Standing, standings
from wakeline.registry.view import View
from wakeline.runtime.hub import POLL_SECONDS, Hub
from wakeline.storage.store import Address

MOST_BEHIND = 10_000


class _Inbox:
    """The ids of a tenant's commits that one subscriber has yet to look at."""

    def __init__(self, tenant: str) -> None:
        self.tenant = tenant
        self.ids: deque[str] = deque(maxlen=MOST_BEHIND)
        self.gap = False
        self.ready = asyncio.Event()

    def put(self, address: Address | None) -> None:
        if address is None or address.tenant == self.tenant:
            self.gap = self.gap or address is None or len(self.ids) == MOST_BEHIND
            self.ids += [address.id] if address else []
            self.ready.set()

    async def take(self, view: View) -> list[Commit]:
        self.ready.clear()
        ids, self.ids = self.ids, deque(maxlen=MOST_BEHIND)
        found = await view.store.get(Commit, view.tenant, ids) if ids else {}
        return [found[id] for id in ids if id in found]


@contextmanager
def _inbox(hub: Hub, tenant: str) -> Iterator[_Inbox]:
    inbox = _Inbox(tenant)
    hub.commit_listeners.add(inbox.put)
    try:
        yield inbox
    finally:
        hub.commit_listeners.discard(inbox.put)


async def new_commits(hub: Hub, view: View) -> AsyncGenerator[Commit, None]:
    """Each commit on the view's branch from now on. Raises `Unavailable` rather than leave one out."""
    with _inbox(hub, view.tenant) as inbox:
        while True:
            await inbox.ready.wait()
            if inbox.gap:
                raise Unavailable("This subscription has missed commits. Read them with `commits`, and subscribe again")
            for commit in await inbox.take(view):
                if commit.branch_id == view.branch_id:
                    yield commit


async def standing_changes(hub: Hub, view: View, lineage_id: str) -> AsyncGenerator[Standing, None]:
    """A lineage as it stands, then again after each change, until it is purged."""
    with _inbox(hub, view.tenant) as inbox:
        last: tuple[str | None] | None = None
        while standing := (await standings(view, {lineage_id: None})).get(lineage_id):
            if last != (version := (standing.node.ecs_id if standing.node else None,)):
                last = version
                yield standing
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    while not await _concerns(inbox, view, standing):
                        await inbox.ready.wait()


async def _concerns(inbox: _Inbox, view: View, standing: Standing) -> bool:
    missed, inbox.gap = inbox.gap, False
    commits = await inbox.take(view)
    return missed or any(standing.root_id in commit.lineage_ids or standing.node is None for commit in commits)
