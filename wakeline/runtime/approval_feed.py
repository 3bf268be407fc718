"""Following the approvals that wait for a caller, as they are requested and decided."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import replace

from wakeline.records.approvals import ApprovalStatus, PendingApproval
from wakeline.records.principal import Principal
from wakeline.records.threads import Thread
from wakeline.runtime.hub import POLL_SECONDS, ThreadHub
from wakeline.runtime.wake_ups import wake_ups_for
from wakeline.storage.store import Store
from wakeline.threads.access import decidable_by, may_decide
from wakeline.threads.fold.entries import ApprovalEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog

_PAGE = 100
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


async def approval_changes(hub: ThreadHub, store: Store, principal: Principal) -> AsyncGenerator[ThreadApproval, None]:
    """Yield the approvals that wait for a caller now, then each approval that is requested, decided or deleted."""
    # Both remember what was sent. `pending` holds no thread logs, so that the hub can free them.
    pending: dict[str, tuple[Thread, ApprovalEntry]] = {}
    decided: deque[str] = deque(maxlen=1_000)  # The wake-ups for a request and its decision may both find it decided.
    with wake_ups_for(hub, PendingApproval, principal.tenant) as wake_ups:
        while True:
            ids = wake_ups.take()
            if wake_ups.gap or not ids:  # At the start, after a timeout and after missed wake-ups, ask the store.
                wake_ups.gap = False
                listed = [each.id for each in await store.find(PendingApproval, decidable_by(principal))]
                ids += pending.keys() - listed
                ids += [id for id in listed if id not in pending]
            for start in range(0, len(ids), _PAGE):
                page = ids[start : start + _PAGE]
                found = await approvals_by_id(hub, principal.tenant, page)
                for id in page:
                    if id in pending and id not in found:
                        yield _erased(store, *pending.pop(id))
                for id, (thread_log, entry) in found.items():
                    if not may_decide(principal, thread_log.thread, entry.approval):
                        continue
                    if entry.pending and id not in pending:
                        pending[id] = thread_log.thread, entry
                        yield thread_log, entry
                    elif not entry.pending and id not in decided:
                        pending.pop(id, None)
                        decided.append(id)
                        yield thread_log, entry
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    await wake_ups.ready.wait()
