"""The documents that index the thread logs: leases and pending approvals.

They are derived from log records and written in the same batch, so they always agree with the log.
"""

from collections.abc import Sequence
from datetime import timedelta

from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.record import now
from wakeline.records.threads import Lease, Thread
from wakeline.storage.store import Address, Batch
from wakeline.threads.fold.projection import ThreadProjection


def index_writes(
    thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord], lease: timedelta | None
) -> Batch:
    """Return the writes to a thread's lease and pending approvals that must be stored together with new log records.

    `projection` is the thread before those records. Without a `lease` duration nothing is indexed, so no server finds
    the thread's turns and runs them.
    """
    if not lease:
        return Batch()
    return _lease_writes(thread, projection, records, lease) + _approval_writes(thread, projection, records)


def _lease_writes(
    thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord], lease: timedelta
) -> Batch:
    """Return the writes that make a thread's lease exist exactly while it has a turn to run or a log to erase."""
    open_turns = len(projection.open_turns)
    waiting = projection.waiting
    had_lease = open_turns > 0 and not waiting
    expires_at = None
    for record in records:
        match record:
            case log.TurnQueued():
                open_turns += 1
            case log.TurnFinished():
                open_turns -= 1
            case log.TurnPaused():
                waiting = record.waiting
                expires_at = now()  # Any server may resume the turn at once.
            case log.ApprovalDecided() | log.CancelRequested():
                waiting = False
            case log.ThreadDeleted():
                open_turns = 1  # Erasing the log is work that another server may have to finish.
                waiting = False
                expires_at = now() + lease
    if not open_turns or waiting:
        if had_lease:
            return Batch(deletes=[Address(Lease, thread.tenant, thread.id)])
        return Batch()
    if expires_at is None:
        if had_lease:
            return Batch()
        expires_at = now() + lease
    return Batch(puts=[Lease(tenant=thread.tenant, id=thread.id, agent=thread.agent, expires_at=expires_at)])


def _approval_writes(thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord]) -> Batch:
    """Return the writes that add a `PendingApproval` for each requested approval, and delete it when that ends."""
    batch = Batch()
    ended_ids = []
    for record in records:
        match record:
            case log.ApprovalRequested():
                pending = PendingApproval(
                    tenant=thread.tenant,
                    id=record.approval_id,
                    agent=thread.agent,
                    owner=thread.owner,
                    requested_by=projection.turns[record.turn_id or ""].queued.principal.user,
                    approver=record.request.approver,
                    expires_at=record.expires_at,
                )
                batch.inserts.append(pending)
            case log.ApprovalDecided():
                ended_ids.append(record.approval_id)
            case log.ThreadDeleted():
                ended_ids += [entry.approval.id for turn in projection.open_turns for entry in turn.pending_approvals]
    batch.deletes += [Address(PendingApproval, thread.tenant, id) for id in ended_ids]
    return batch
