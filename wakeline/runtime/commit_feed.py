"""Commits as they happen, from any server."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from wakeline.errors import Unavailable
from wakeline.records.commits import Commit
from wakeline.registry.lookup import Standing, standings
from wakeline.registry.view import View
from wakeline.runtime.hub import POLL_SECONDS, Hub
from wakeline.runtime.inbox import Inbox, inbox_of


async def _take(inbox: Inbox, view: View) -> list[Commit]:
    ids = inbox.take()
    found = await view.commits(ids) if ids else {}
    return [found[id] for id in ids if id in found]


async def new_commits(hub: Hub, view: View) -> AsyncGenerator[Commit, None]:
    """Each commit on the view's branch from now on. Raises `Unavailable` rather than leave one out."""
    with inbox_of(hub, Commit, view.tenant) as inbox:
        while True:
            await inbox.ready.wait()
            if inbox.gap:
                raise Unavailable("This subscription has missed commits. Read them with `commits`, and subscribe again")
            for commit in await _take(inbox, view):
                if commit.branch_id == view.branch_id:
                    yield commit


async def standing_changes(hub: Hub, view: View, lineage_id: str) -> AsyncGenerator[Standing, None]:
    """A lineage as it stands, then again after each change, until it is purged."""
    with inbox_of(hub, Commit, view.tenant) as inbox:
        last: tuple[str | None] | None = None
        while standing := (await standings(view, {lineage_id: None})).get(lineage_id):
            if last != (version := (standing.node.ecs_id if standing.node else None,)):
                last = version
                yield standing
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    while not await _concerns(inbox, view, standing):
                        await inbox.ready.wait()


async def _concerns(inbox: Inbox, view: View, standing: Standing) -> bool:
    missed, inbox.gap = inbox.gap, False
    commits = await _take(inbox, view)
    return missed or any(standing.root_id in commit.lineage_ids or standing.node is None for commit in commits)
