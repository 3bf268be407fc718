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
from wakeline.runtime.wake_ups import WakeUpQueue, wake_ups_for
from wakeline.storage.store import Where

_PAGE = 20


async def _take(wake_ups: WakeUpQueue, view: View) -> list[Commit]:
    ids = wake_ups.take()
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
    with wake_ups_for(hub, Commit, view.tenant) as wake_ups:
        if latest := await _latest(view, types) if include_latest else None:
            yield latest
        while True:
            await wake_ups.ready.wait()
            if wake_ups.gap:
                raise Unavailable("This subscription has missed commits. Read them with `commits`, and subscribe again")
            for commit in await _take(wake_ups, view):
                sent = latest is not None and commit.id == latest.id
                if not sent and commit.branch_id == view.branch_id and await _changes_one_of(types, view, commit):
                    yield commit


async def lineage_changes(hub: ThreadHub, view: View, lineage_id: str) -> AsyncGenerator[LineageStatus, None]:
    """A lineage as it stands, then again after each change, until it is purged."""
    with wake_ups_for(hub, Commit, view.tenant) as wake_ups:
        last: tuple[str | None] | None = None
        while status := (await lineage_statuses(view, {lineage_id: None})).get(lineage_id):
            if last != (version := (status.node.ecs_id if status.node else None,)):
                last = version
                yield status
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    while not await _concerns(wake_ups, view, status):
                        await wake_ups.ready.wait()


async def _concerns(wake_ups: WakeUpQueue, view: View, status: LineageStatus) -> bool:
    missed, wake_ups.gap = wake_ups.gap, False
    commits = await _take(wake_ups, view)
    return missed or any(status.root_id in commit.lineage_ids or status.node is None for commit in commits)
