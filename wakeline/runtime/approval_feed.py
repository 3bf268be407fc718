"""Following the approvals that wait for a caller, as they are requested, outdated and decided."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from wakeline.records.approvals import ApprovalStatus, PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.threads import Thread
from wakeline.registry.read.view import View
from wakeline.runtime.approval_watch import ApprovalWatch
from wakeline.runtime.hub import POLL_SECONDS, ThreadHub
from wakeline.runtime.wake_ups import wake_ups_for
from wakeline.storage.store import Store
from wakeline.threads.access import decidable_by, may_decide
from wakeline.threads.fold.entries import ApprovalEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog

_PAGE = 100
_CHECK_SECONDS = 5 * POLL_SECONDS
"""How often a feed asks the store, which covers for missed wake-ups and for purges, which make no commit."""
ThreadApproval = tuple[ThreadLog, ApprovalEntry]


async def approvals_by_id(hub: ThreadHub, tenant: str, ids: Sequence[str]) -> dict[str, ThreadApproval]:
    """Return each of these approvals with its thread log, leaving out the approvals that do not exist."""
    thread_logs = await hub.thread_logs(tenant, {thread_id_of(id) for id in ids})
    found = {}
    for id in ids:
        thread_log = thread_logs.get(thread_id_of(id))
        if thread_log and id in thread_log.projection.approvals:
            found[id] = thread_log, thread_log.projection.approvals[id]
    return found


def _erased(store: Store, thread: Thread, entry: ApprovalEntry) -> ThreadApproval:
    """Return the last event for an approval whose thread was deleted, made from the entry that was sent before."""
    if entry.pending:
        ended = replace(entry.approval, status=ApprovalStatus.CANCELLED, reason="Its thread was deleted")
        entry = replace(entry, approval=ended)
    return ThreadLog(store, thread), entry


async def approval_changes(hub: ThreadHub, view: View) -> AsyncGenerator[ThreadApproval, None]:
    """Yield the approvals that wait for a caller now, then each that is requested, outdated, decided or deleted."""
    feed = _Feed(hub, view)
    with (
        wake_ups_for(hub, PendingApproval, view.tenant) as approvals,
        wake_ups_for(hub, Commit, view.tenant) as commits,
    ):
        commits.ready = approvals.ready
        next_check = 0.0
        while True:
            ids = approvals.take()
            commit_ids = commits.take()
            if approvals.gap or commits.gap or time.monotonic() >= next_check:
                approvals.gap = commits.gap = False
                next_check = time.monotonic() + _CHECK_SECONDS
                listed = [each.id for each in await view.store.find(PendingApproval, decidable_by(view.principal))]
                ids += feed.pending.keys() - listed
                ids += [id for id in listed if id not in feed.pending]
                suspects = list(feed.pending)
            else:
                suspects = await feed.watch.touched_by(commit_ids)
            outdated = await feed.watch.take_outdated(suspects)
            ids += outdated
            for start in range(0, len(ids), _PAGE):
                for event in await feed.news(ids[start : start + _PAGE], outdated):
                    yield event
            with suppress(TimeoutError):
                async with asyncio.timeout(next_check - time.monotonic()):
                    await approvals.ready.wait()


class _Feed:
    """One subscriber's memory of the approvals that it was sent. It holds no thread logs, so the hub can free them."""

    def __init__(self, hub: ThreadHub, view: View) -> None:
        self._hub = hub
        self._view = view
        self.pending: dict[str, tuple[Thread, ApprovalEntry]] = {}
        self.watch = ApprovalWatch(view)
        self._ended: deque[tuple[str, ApprovalStatus]] = deque(maxlen=1_000)
        """The wake-ups for a request and for its decision may both find the approval decided."""

    async def news(self, ids: Sequence[str], outdated: Collection[str]) -> list[ThreadApproval]:
        """Return those of the approvals that have changed since they were last sent, or that are newly `outdated`."""
        found = await approvals_by_id(self._hub, self._view.tenant, ids)
        events = []
        for id in ids:
            if id in self.pending and id not in found:
                self.watch.discard(id)
                events.append(_erased(self._view.store, *self.pending.pop(id)))
        added = []
        for id, (thread_log, entry) in found.items():
            if not may_decide(self._view.principal, thread_log.thread, entry.approval):
                continue
            # An approval that is superseded after it was approved is no longer listed, and so has no wake-up.
            earlier = entry.supersedes
            if earlier and (earlier.approval.id, ApprovalStatus.APPROVED) in self._ended and self._end(earlier):
                events.append((thread_log, earlier))
            if entry.pending and id not in self.pending:
                self.pending[id] = thread_log.thread, entry
                self.watch.add(thread_log.thread, entry)
                added.append(id)
                events.append((thread_log, entry))
            elif (entry.pending and id in outdated) or (not entry.pending and self._end(entry)):
                events.append((thread_log, entry))
        await self.watch.take_outdated(added)  # The first event of such an approval already says that it is outdated.
        return events

    def _end(self, entry: ApprovalEntry) -> bool:
        """Note how an approval has ended, and return whether that is news."""
        approval = entry.approval
        if (approval.id, approval.status) in self._ended:
            return False
        self._ended.append((approval.id, approval.status))
        self.pending.pop(approval.id, None)
        self.watch.discard(approval.id)
        return True
