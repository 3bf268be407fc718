"""Erasing a thread's transcript."""

from dataclasses import replace

from wakeline.records import log
from wakeline.records.threads import Append, Lease, Thread, split_append_id
from wakeline.registry.branches.branches import discard_branch
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Query, Store, Update, Where
from wakeline.threads.log.thread_log import ThreadLog, log_range, read_thread_log

_PAGE = 200


async def delete_thread(view: View, thread_log: ThreadLog) -> None:
    """Stop a thread for good and erase its log. If that is cut short, its lease has another server finish it."""
    await _delete_children(view, thread_log)
    gone = Update(Address.of(thread_log.thread), {}, {"deleted": True, "title": None, "attached": []})
    await thread_log.append(
        lambda projection: [] if projection.deleted else [log.ThreadDeleted()], Batch(updates=[gone])
    )
    await _delete_children(view, thread_log)  # Its turn may have called more sub-agents until now.
    await erase_thread(view, thread_log.thread)


async def _delete_children(view: View, thread_log: ThreadLog) -> None:
    for call in list(thread_log.projection.calls.values()):
        if call.child and (child := await read_thread_log(view.store, view.tenant, call.child.thread_id)):
            await delete_thread(view, child)


async def erase_thread(view: View, thread: Thread) -> None:
    """Erase what a deleted thread leaves behind, apart from what its forks go on from."""
    ancestors = await view.store.get(Thread, view.tenant, thread.ancestors) if thread.ancestors else {}
    for each in [thread, *(ancestor for ancestor in ancestors.values() if ancestor.deleted)]:
        where = [Where("ancestors", "eq", each.id), Where("deleted", "eq", False)]
        forks = await view.store.find(Thread, Query(view.tenant, where))
        await _overwrite(view.store, each, max((f.fork_seqs[f.ancestors.index(each.id)] for f in forks), default=0))
        if each.branch_id and not forks and not each.parent_call_id:
            await discard_branch(await view.on(each.branch_id))
    await view.store.write(Batch(deletes=[Address(Lease, thread.tenant, thread.id)]))


async def _overwrite(store: Store, thread: Thread, kept_seq: int) -> None:
    """Each append stays, so that a server which has not heard of the deletion cannot write in its place."""
    tombstone, seq = log.encode_record(log.ThreadDeleted()), 1
    while appends := await store.find(Append, Query(thread.tenant, log_range(thread.id, seq), limit=_PAGE)):
        batch = Batch()
        for append in appends:
            seq, lines = split_append_id(append.id)[1], append.records.split(b"\n")
            if len(kept := lines[: max(kept_seq - seq + 1, 0)]) < len(lines):
                batch.puts.append(replace(append, nonce="", records=b"\n".join([*kept, tombstone])))
        await store.write(batch)
        seq += 1
