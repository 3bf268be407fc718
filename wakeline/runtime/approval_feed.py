"""The approvals that wait for someone, now and as they change."""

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
from wakeline.threads.access import may_decide, waiting_for
from wakeline.threads.fold.entries import ApprovalEntry, thread_id_of
from wakeline.threads.log.thread_log import ThreadLog

_PAGE = 100
Found = tuple[ThreadLog, ApprovalEntry]


async def approvals_by_id(hub: ThreadHub, tenant: str, ids: Sequence[str]) -> dict[str, Found]:
    """Those of these approvals that exist."""
    thread_logs = await hub.thread_logs(tenant, {*map(thread_id_of, ids)})
    held = ((id, thread_logs.get(thread_id_of(id))) for id in ids)
    return {id: (j, j.projection.approvals[id]) for id, j in held if j and id in j.projection.approvals}


def _erased(store: Store, thread: Thread, entry: ApprovalEntry) -> Found:
    """How an approval ended whose log is gone. All that is left of it is what the subscriber was sent."""
    if entry.pending:
        ended = replace(entry.approval, status=ApprovalStatus.CANCELLED, reason="Its thread was deleted")
        entry = replace(entry, approval=ended)
    return ThreadLog(store, thread), entry


async def approval_changes(hub: ThreadHub, store: Store, principal: Principal) -> AsyncGenerator[Found, None]:
    """Those that wait for a caller now, then each that is requested, decided or deleted with its thread."""
    pending: dict[str, tuple[Thread, ApprovalEntry]] = {}  # Without their journals, which the hub may let go.
    decided: deque[str] = deque(maxlen=1_000)  # A request and its decision may be noticed together.
    with wake_ups_for(hub, PendingApproval, principal.tenant) as wake_ups:
        while True:
            ids = wake_ups.take()
            if wake_ups.gap or not ids:
                wake_ups.gap = False
                listed = [each.id for each in await store.find(PendingApproval, waiting_for(principal))]
                ids += [*(pending.keys() - listed), *(id for id in listed if id not in pending)]
            for start in range(0, len(ids), _PAGE):
                found = await approvals_by_id(hub, principal.tenant, page := ids[start : start + _PAGE])
                for id in page:
                    if id in pending and id not in found:
                        yield _erased(store, *pending.pop(id))
                for id, (thread_log, entry) in found.items():
                    if may_decide(principal, thread_log.thread, entry.approval) and id not in (
                        pending if entry.pending else decided
                    ):
                        if entry.pending:
                            pending[id] = thread_log.thread, entry
                        else:
                            pending.pop(id, None)
                            decided.append(id)
                        yield thread_log, entry
            with suppress(TimeoutError):
                async with asyncio.timeout(5 * POLL_SECONDS):
                    await wake_ups.ready.wait()
