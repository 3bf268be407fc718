"""Forking: making a new thread that goes on from a step of another thread."""

from dataclasses import replace

from wakeline.entities.values.entity import new_id
from wakeline.errors import Busy, NotFound
from wakeline.records.commits import Branch, Commit
from wakeline.records.record import now
from wakeline.records.threads import Append, Thread
from wakeline.registry.branches.branches import new_branch
from wakeline.registry.branches.pins import pins
from wakeline.registry.commit.commit import ATTEMPTS, Contended
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Query, Stale, Update
from wakeline.threads.fold.entries import StepEntry
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.log.thread_log import ThreadLog, catch_up, log_range


async def fork_thread(
    view: View,
    parent: ThreadLog,
    step: StepEntry | None = None,
    *,
    id: str | None = None,
    branch: Branch | None = None,
    present_data: bool = False,
) -> ThreadLog:
    """Fork a thread after `step`, or at its end, and return the log of the fork.

    The fork works on a new branch, on which the roots that the parent touched are as they were at that point. With
    `present_data`, they are as they are now, even while a turn runs.
    """
    view = await view.on(parent.thread.branch_id)
    seq = _fork_seq(parent.projection, step)
    branch = branch or new_branch(view)
    thread = replace(
        parent.thread,
        id=id or new_id(),
        parent_call_id=None,
        request_digest=None,
        order=0,
        owner=view.principal.user,
        created_at=now(),
        branch_id=branch.id,
        ancestors=[*parent.thread.ancestors, parent.thread.id],
        fork_seqs=[*parent.thread.fork_seqs, parent.projection.last_seq if seq is None else seq],
    )
    fork = ThreadLog(view.store, thread)
    await catch_up([fork])
    renamed = fork.projection.settings.renamed
    fork.thread = replace(
        thread,
        title=renamed.title if renamed else thread.title,
        attached=list(set(fork.projection.attachments.values())),
    )
    order = None if seq is None or present_data else await _store_order(view, parent.thread, seq)
    # Roots that the parent only touched after the fork point are pinned too, or the fork would see those later edits.
    roots = await _roots_touched(view, parent.projection, fork.thread.attached)
    parent_not_deleted = Update(Address.of(parent.thread), {"deleted": False}, {})
    for _ in range(ATTEMPTS):
        try:
            pinned_heads = await pins(view, branch, roots, order)
            await view.store.write(Batch(inserts=[fork.thread, branch], updates=[parent_not_deleted]) + pinned_heads)
        except Stale:
            found = await view.store.get(Thread, view.tenant, [parent.thread.id, thread.id])
            if thread.id in found:
                return fork
            if found[parent.thread.id].deleted:
                raise NotFound(f"Thread {parent.thread.id} was deleted") from None
        else:
            return fork
    raise Contended


def _fork_seq(projection: ThreadProjection, step: StepEntry | None) -> int | None:
    """Return the seq of the last log record that a fork inherits, or None to fork an idle thread as it is now.

    A step that is under way is left out, since its tool calls lack results.
    """
    if step:
        if step.last_seq is None:
            raise Busy("This step has not finished. Fork after an earlier one, or wait for it")
        return step.last_seq
    turn = projection.started_turn
    if turn is None:
        return None
    for recent in reversed(turn.steps[-2:]):  # Only the last step can be unfinished.
        if recent.last_seq:
            return recent.last_seq
    return (turn.started_seq or 1) - 1


async def _store_order(view: View, thread: Thread, seq: int) -> int:
    """Return the `order` of the append that holds the record at `seq`. Commits with a lower `order` came earlier."""
    query = Query(view.tenant, log_range(thread.id, 1, max(seq, 1)), descending=True, limit=1)
    (append,) = await view.store.find(Append, query)
    return append.order


async def _roots_touched(view: View, projection: ThreadProjection, attached: list[str]) -> set[str]:
    """Return the ids of the roots that a thread has read, written or attached, and of the roots of `attached`."""
    commits = await view.store.get(Commit, view.tenant, projection.commit_ids)
    located = await view.locate(dict.fromkeys([*attached, *projection.attachments.values()]))
    written = (root.lineage_id for commit in commits.values() for root in commit.roots)
    return {*projection.read_roots, *written, *(head.root_id for head in located.values())}
