"""The documents that follow from a thread's log, and are written with the records that they follow from."""

from collections.abc import Sequence
from datetime import timedelta

from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.record import now
from wakeline.records.threads import Lease, Thread
from wakeline.storage.store import Address, Batch
from wakeline.threads.fold.projection import ThreadProjection


def bookkeeping(
    thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord], lease: timedelta | None
) -> Batch:
    """The writes that go with some records. Without a `lease`, no server is to find the thread's turns and run them."""
    if not lease:
        return Batch()
    return _leasing(thread, projection, records, lease) + _listing(thread, projection, records)


def _leasing(thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord], lease: timedelta) -> Batch:
    """A lease exists exactly while the thread has a turn to run, or a log to erase."""
    turns, waiting, expires_at = len(projection.open_turns), projection.waiting, None
    had = bool(turns) and not waiting
    for record in records:
        match record:
            case log.TurnQueued():
                turns += 1
            case log.TurnFinished():
                turns -= 1
            case log.TurnPaused():
                waiting, expires_at = record.waiting, now()
            case log.ApprovalDecided() | log.CancelRequested():
                waiting = False
            case log.ThreadDeleted():
                turns, waiting, expires_at = 1, False, now() + lease
    if not turns or waiting:
        return Batch(deletes=[Address(Lease, thread.tenant, thread.id)] if had else [])
    if had and not expires_at:
        return Batch()
    return Batch(
        puts=[Lease(tenant=thread.tenant, id=thread.id, agent=thread.agent, expires_at=expires_at or now() + lease)]
    )


def _listing(thread: Thread, projection: ThreadProjection, records: Sequence[log.LogRecord]) -> Batch:
    batch, ended = Batch(), []
    for record in records:
        match record:
            case log.ApprovalRequested():
                listed = PendingApproval(
                    tenant=thread.tenant,
                    id=record.approval_id,
                    agent=thread.agent,
                    owner=thread.owner,
                    requested_by=projection.turns[record.turn_id or ""].queued.principal.user,
                    approver=record.request.approver,
                    expires_at=record.expires_at,
                )
                batch.inserts.append(listed)
            case log.ApprovalDecided():
                ended.append(record.approval_id)
            case log.ThreadDeleted():
                ended += [each.approval.id for turn in projection.open_turns for each in turn.pending_approvals]
    batch.deletes += [Address(PendingApproval, thread.tenant, id) for id in ended]
    return batch
