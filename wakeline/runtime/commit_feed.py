"""Commits as they happen, from any server."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from dataclasses import replace

from wakeline.errors import Unavailable
from wakeline.records.commits import Commit
from wakeline.registry.read.history import commits_query
from wakeline.registry.read.lookup import LineageStatus, lineage_statuses
from wakeline.registry.read.policy import seen_commits, unseen_roots
from wakeline.registry.read.view import View
from wakeline.runtime.hub import POLL_SECONDS, ThreadHub
from wakeline.runtime.wake_ups import Inbox, inbox_of
from wakeline.storage.store import Where

_PAGE = 20


async def _take(inbox: Inbox, view: View) -> list[Commit]:
    ids = inbox.take()
    found = await view.commits(ids) if ids else {}
    return [found[id] for id in ids if id in found]


async def _changes_one_of(types: Collection[str] | None, view: View, commit: Commit) -> bool:
    roots = {(root.lineage_id, commit.branch_id) for root in commit.roots if root.type in (types or ())}
    return types is None or bool(roots and roots - await unseen_roots(view, roots))


async def _latest(view: View, types: Collection[str] | None) -> Commit | None:
    query = await commits_query(view)
    typed = [] if types is None else [Where("roots.type", "in", list(types))]
    query = replace(query, where=[*query.where, *typed], limit=_PAGE)
    while page := await view.store.find(Commit, query):
        for commit in await seen_commits(view, page):
            if await _changes_one_of(types, view, commit):
                return commit
        query = replace(query, after=(page[-1].order, page[-1].id))
    return None


async def new_commits(
    hub: ThreadHub, view: View, types: Collection[str] | None = None, *, include_latest: bool = False
) -> AsyncGenerator[Commit, None]:
    """Each commit to a root of these types on the view's branch. Raises `Unavailable` rather than leave one out.

    The latest is read once the inbox is open, so whoever has it can read every commit that will not follow. A replay
    from a position could not promise that: a transaction gets its `order` before it becomes visible.
    """
    with inbox_of(hub, Commit, view.tenant) as inbox:
        if latest := await _latest(view, types) if include_latest else None:
            yield latest
        while True:
            await inbox.ready.wait()
            if inbox.gap:
                raise Unavailable("This subscription has missed commits. Read them with `commits`, and subscribe again")
            for commit in await _take(inbox, view):
                sent = latest is not None and commit.id == latest.id
                if not sent and commit.branch_id == view.branch_id and await _changes_one_of(types, view, commit):
                    yield commit


async def standing_changes(hub: ThreadHub, view: View, lineage_id: str) -> AsyncGenerator[LineageStatus, None]:
    """A lineage as it stands, then again after each change, until it is purged."""
    with inbox_of(hub, Commit, view.tenant) as inbox:
        last: tuple[str | None] | None = None
        while standing := (await lineage_statuses(view, {lineage_id: None})).get(lineage_id):
            if last != (version := (standing.node.ecs_id if standing.node else None,)):
                last = version
                yield standing
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    while not await _concerns(inbox, view, standing):
                        await inbox.ready.wait()


async def _concerns(inbox: Inbox, view: View, standing: LineageStatus) -> bool:
    missed, inbox.gap = inbox.gap, False
    commits = await _take(inbox, view)
    return missed or any(standing.root_id in commit.lineage_ids or standing.node is None for commit in commits)
