"""Deleting a thread, which erases its log."""

from wakeline.records import log
from wakeline.records.record import Confidential
from wakeline.records.threads import Append, Lease, Thread, split_append_id
from wakeline.registry.branches.branches import discard_branch
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Query, Store, Update, Where
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.compression import plain
from wakeline.threads.log.thread_log import ThreadLog, log_range, read_thread_log

_PAGE = 200


async def delete_thread(view: View, thread_log: ThreadLog) -> None:
    """Stop a thread for good and erase its log, along with the threads of its sub-agents.

    If the erasing is cut short, the thread's lease expires and another server finishes the work.
    """
    await _delete_sub_agent_threads(view, thread_log)

    def decide(projection: ThreadProjection) -> list[log.LogRecord]:
        return [] if projection.deleted else [log.ThreadDeleted()]

    erased: dict[str, object] = {"title": None, "attached": [], "request_digest": None}
    mark_deleted = Update(Address.of(thread_log.thread), {}, {"deleted": True, **erased})
    await thread_log.append(decide, Batch(updates=[mark_deleted]))
    await _delete_sub_agent_threads(view, thread_log)  # A running turn may have called more sub-agents meanwhile.
    await erase_thread(view, thread_log.thread)


async def _delete_sub_agent_threads(view: View, thread_log: ThreadLog) -> None:
    for call in list(thread_log.projection.calls.values()):
        if call.child and (child := await read_thread_log(view.store, view.tenant, call.child.thread_id)):
            await delete_thread(view, child)


async def erase_thread(view: View, thread: Thread) -> None:
    """Erase the log, branch and lease of a deleted thread, except for the parts that its forks still build on.

    Deleted ancestors are erased again too, since this thread may have been the last fork that needed them.
    """
    ancestors = await view.store.get(Thread, view.tenant, thread.ancestors) if thread.ancestors else {}
    deleted_ancestors = [ancestor for ancestor in ancestors.values() if ancestor.deleted]
    for deleted in [thread, *deleted_ancestors]:
        where = [Where("ancestors", "eq", deleted.id), Where("deleted", "eq", False)]
        forks = await view.store.find(Thread, Query(view.tenant, where))
        inherited_seq = max((fork.fork_seqs[fork.ancestors.index(deleted.id)] for fork in forks), default=0)
        await _overwrite_log(view.store, deleted, inherited_seq)
        # A sub-agent's thread works on its caller's branch, which is not its own to discard.
        if deleted.branch_id and not forks and not deleted.parent_call_id:
            await discard_branch(await view.on(deleted.branch_id))
    await view.store.write(Batch(deletes=[Address(Lease, thread.tenant, thread.id)]))


async def _overwrite_log(store: Store, thread: Thread, kept_seq: int) -> None:
    """Replace the records of a thread's log that follow `kept_seq` with a tombstone in each append.

    The appends themselves stay, so that a server which has not heard of the deletion cannot write at their seqs.
    """
    tombstone = log.encode_record(log.ThreadDeleted())
    seq = 1
    while appends := await store.find(Append, Query(thread.tenant, log_range(thread.id, seq), limit=_PAGE)):
        batch = Batch()
        for append in appends:
            _, seq = split_append_id(append.id)
            lines = plain(append).records.split(b"\n")
            kept = lines[: max(kept_seq - seq + 1, 0)]
            if len(kept) < len(lines):
                content = Confidential if kept and type(append.records) is Confidential else bytes
                erased = {"nonce": "", "records": content(b"\n".join([*kept, tombstone]))}
                batch.updates.append(Update(Address.of(append), {}, erased))
        await store.write(batch)
        seq += 1
