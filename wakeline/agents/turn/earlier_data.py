"""The data as a replayed handler first read it, which is without the commits that its turn made later."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from wakeline.records.commits import BranchStatus, Commit
from wakeline.records.record import Record
from wakeline.records.versions import Head, head_id
from wakeline.registry.format.loader import Loader
from wakeline.registry.read.view import View, searchable
from wakeline.storage.deferred import DeferredStore
from wakeline.storage.scratch import ScratchStore
from wakeline.storage.store import Moment, Query, R, Store

_NO_REVISION = -1
"""No stored head has this revision, so a commit that relies on an earlier head fails once and then reads the real."""


def view_before(view: View, hidden_commits: Callable[[], Sequence[str]]) -> View:
    """Return a view in which the roots of some commits are as they were before them. Each read asks which commits."""
    # The view gets a loader of its own, to keep the earlier heads out of the cache that other turns use.
    return replace(view, store=_StoreBefore(view, hidden_commits), loader=Loader(view.store, view.catalog))


class _StoreBefore(DeferredStore):
    """A store whose reads see earlier heads in place of some current heads. Writes go to the real store."""

    def __init__(self, view: View, hidden_commits: Callable[[], Sequence[str]]) -> None:
        super().__init__(view.store, lambda: asyncio.sleep(0))
        self._view = view.unrestricted
        self._hidden_commits = hidden_commits
        self._latest: tuple[Sequence[str], Store] = (), view.store

    async def _reader(self) -> Store:
        commit_ids = self._hidden_commits()
        if not commit_ids:
            return self._store
        if commit_ids != self._latest[0]:
            self._latest = commit_ids, ScratchStore(self._store, *await _records_before(self._view, commit_ids))
        return self._latest[1]

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        return await (await self._reader()).get(kind, tenant, ids, moment)

    async def find(self, kind: type[R], query: Query) -> list[R]:
        return await (await self._reader()).find(kind, query)

    async def count(self, kind: type[Record], query: Query) -> int:
        return await (await self._reader()).count(kind, query)


async def _records_before(view: View, commit_ids: Sequence[str]) -> list[Record]:
    """Return the heads of the roots that some commits changed, as they were before the first of those commits."""
    commits = await view.store.get(Commit, view.tenant, commit_ids)
    versions: dict[tuple[str, str], str | None] = {}  # Both are by branch id and lineage id.
    bases: dict[tuple[str, str], str | None] = {}
    for commit in sorted(commits.values(), key=lambda commit: commit.order):
        for root in commit.roots:
            versions.setdefault((commit.branch_id, root.lineage_id), root.before)
            if commit.merges:  # The merge has emptied the branch that it came from.
                versions.setdefault((commit.merges, root.lineage_id), root.after)
                bases.setdefault((commit.merges, root.lineage_id), root.before)
    versions = {place: version for place, version in versions.items() if place[0] in view.chain}
    current = await view.heads(lineage_id for _, lineage_id in versions)
    trees = await view.versions(filter(None, versions.values()))
    records: list[Record] = [replace(view.branch, status=BranchStatus.OPEN)] if view.branch else []
    for (branch_id, lineage_id), version in versions.items():
        head: Head | None = current.get(lineage_id)
        if head is None or head.purged:
            continue
        fields = searchable(trees[version], view.catalog) if version in trees else {"values": {}}
        fields |= {"id": head_id(branch_id, lineage_id), "branch_id": branch_id, "revision": _NO_REVISION}
        base = bases.get((branch_id, lineage_id), head.base_ecs_id)
        root_id = lineage_id if version else head.root_id
        records.append(replace(head, ecs_id=version, base_ecs_id=base, root_id=root_id, **fields))
    return records
