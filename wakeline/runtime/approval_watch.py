"""Finds out which of a subscriber's pending approvals have become outdated, without reading any thread's log."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from wakeline.records.commits import Commit
from wakeline.records.threads import Thread
from wakeline.registry.commit.proposals import ProposalOutdated
from wakeline.registry.read.read_set import ReadSet
from wakeline.registry.read.view import View
from wakeline.threads.fold.entries import ApprovalEntry
from wakeline.threads.outdated_approvals import is_outdated, requester_view
from wakeline.tools.call.consent import shown_reads


class _Watched(NamedTuple):
    thread: Thread
    entry: ApprovalEntry
    reads: ReadSet
    types: set[str]
    """The types in which the call searched or missed a key. Any commit to such a type may outdate the approval."""


class ApprovalWatch:
    """The pending approvals that were current when they were last checked. An outdated approval leaves the watch."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._watched: dict[str, _Watched] = {}

    def add(self, thread: Thread, entry: ApprovalEntry) -> None:
        """Watch a pending approval, unless it depends on no data or can never be current again."""
        catalog = self._view.catalog
        try:
            reads = shown_reads(entry.request, catalog)
        except ProposalOutdated:
            return
        types = {type_name for type_name, _ in reads.missing_keys}
        types.update(name for search in reads.searches for name in catalog.entity_types(search.cls))
        if reads:
            self._watched[entry.approval.id] = _Watched(thread, entry, reads, types)

    def discard(self, approval_id: str) -> None:
        """Stop watching an approval."""
        self._watched.pop(approval_id, None)

    async def touched_by(self, commit_ids: Collection[str]) -> list[str]:
        """Return the ids of the watched approvals that these commits may have outdated."""
        if not (commit_ids and self._watched):
            return []
        commits = await self._view.store.get(Commit, self._view.tenant, commit_ids)
        roots = [root for commit in commits.values() for root in commit.roots]
        lineage_ids = {root.lineage_id for root in roots}
        types = {root.type for root in roots}
        return [id for id, each in self._watched.items() if each.reads.roots.keys() & lineage_ids or each.types & types]

    async def take_outdated(self, approval_ids: Iterable[str]) -> list[str]:
        """Check some approvals against the store. Return the ids of the outdated ones, and stop watching those."""
        by_view: dict[tuple[str, str, frozenset[str]], list[_Watched]] = defaultdict(list)
        for watched in filter(None, map(self._watched.get, approval_ids)):
            principal = watched.entry.call.step.turn.queued.principal
            by_view[watched.thread.branch_id, principal.user, frozenset(principal.scopes)].append(watched)
        outdated = []
        for group in by_view.values():
            if requester := await requester_view(self._view, group[0].thread, group[0].entry):
                heads = await requester.heads(id for each in group for id in each.reads.roots)
                outdated += [
                    each.entry.approval.id for each in group if await is_outdated(each.entry, requester, heads)
                ]
        for id in outdated:
            self.discard(id)
        return outdated
