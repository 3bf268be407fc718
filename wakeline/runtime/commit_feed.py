"""Following commits as they are made, on any server."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from dataclasses import replace

from wakeline.errors import Unavailable
from wakeline.records.commits import Commit
from wakeline.registry.read.history import commits_query
from wakeline.registry.read.lookup import LineageStatus, lineage_statuses
from wakeline.registry.read.view import View, hidden_roots, visible_commits
from wakeline.runtime.hub import POLL_SECONDS, ThreadHub
from wakeline.runtime.wake_ups import WakeUpQueue, wake_ups_for
from wakeline.storage.store import Where

_PAGE = 20


async def _take_commits(wake_ups: WakeUpQueue, view: View) -> list[Commit]:
    """Empty the queue, and return the queued commits that the caller may read, oldest first."""
    ids = wake_ups.take()
    if not ids:
        return []
    found = await view.commits(ids)
    return [found[id] for id in ids if id in found]


async def _changes_one_of(types: Collection[str] | None, view: View, commit: Commit) -> bool:
    """Return whether a commit changes a root that has one of the types and that the caller may see. None allows all."""
    if types is None:
        return True
    roots = {(root.lineage_id, commit.branch_id) for root in commit.roots if root.type in types}
    return bool(roots and roots - await hidden_roots(view, roots))


async def _latest(view: View, types: Collection[str] | None) -> Commit | None:
    """Return the newest commit on the view's branch that the caller may see and that changes a root of these types."""
    query = await commits_query(view)
    typed = [] if types is None else [Where("roots.type", "in", list(types))]
    query = replace(query, where=[*query.where, *typed], limit=_PAGE)
    while page := await view.store.find(Commit, query):
        for commit in await visible_commits(view, page):
            if await _changes_one_of(types, view, commit):
                return commit
        query = replace(query, after=(page[-1].order, page[-1].id))
    return None


async def new_commits(
    hub: ThreadHub, view: View, types: Collection[str] | None = None, *, include_latest: bool = False
) -> AsyncGenerator[Commit, None]:
    """Yield each new commit to a root of these types on the view's branch. Raise `Unavailable` rather than skip one.

    With `include_latest`, the newest stored commit comes first. It is read after the wake-ups have begun, so a client
    that has it can read every commit that will not follow. A replay from a position could not promise that, because a
    transaction gets its `order` before it becomes visible.
    """
    with wake_ups_for(hub, Commit, view.tenant) as wake_ups:
        latest = await _latest(view, types) if include_latest else None
        if latest:
            yield latest
        while True:
            await wake_ups.ready.wait()
            if wake_ups.gap:
                raise Unavailable("This subscription has missed commits. Read them with `commits`, and subscribe again")
            for commit in await _take_commits(wake_ups, view):
                sent = latest is not None and commit.id == latest.id
                if not sent and commit.branch_id == view.branch_id and await _changes_one_of(types, view, commit):
                    yield commit


async def lineage_changes(hub: ThreadHub, view: View, lineage_id: str) -> AsyncGenerator[LineageStatus, None]:
    """Yield a lineage's status now, then again after each change, until the lineage is purged."""
    with wake_ups_for(hub, Commit, view.tenant) as wake_ups:
        sent: str | None = ""  # The id of the last version sent. None stands for a deleted entity.
        while status := (await lineage_statuses(view, {lineage_id: None})).get(lineage_id):
            ecs_id = status.node.ecs_id if status.node else None
            if ecs_id != sent:
                sent = ecs_id
                yield status
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    while not await _may_have_changed(wake_ups, view, status):
                        await wake_ups.ready.wait()


async def _may_have_changed(wake_ups: WakeUpQueue, view: View, status: LineageStatus) -> bool:
    """Empty the queue, and return whether a queued or missed commit may have changed the lineage."""
    missed = wake_ups.gap
    wake_ups.gap = False
    commits = await _take_commits(wake_ups, view)
    return missed or any(status.root_id in commit.lineage_ids or status.node is None for commit in commits)
