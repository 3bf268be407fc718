"""A new thread that goes on from some step of another."""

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
    view: View, parent: ThreadLog, step: StepEntry | None = None, *, id: str | None = None, branch: Branch | None = None
) -> ThreadLog:
    """Fork after a step or at the end, onto a new branch that has the thread's roots as they were then."""
    view = await view.on(parent.thread.branch_id)
    seq, branch = _last_seq(parent.projection, step), branch or new_branch(view)
    thread = replace(
        parent.thread,
        id=id or new_id(),
        parent_call_id=None,
        order=0,
        owner=view.principal.user,
        created_at=now(),
        branch_id=branch.id,
        ancestors=[*parent.thread.ancestors, parent.thread.id],
        fork_seqs=[*parent.thread.fork_seqs, parent.projection.last_seq if seq is None else seq],
    )
    await catch_up([fork := ThreadLog(view.store, thread)])
    fork.thread = replace(
        thread,
        title=renamed.title if (renamed := fork.projection.settings.renamed) else thread.title,
        attached=list(set(fork.projection.attachments.values())),
    )
    order = None if seq is None else await _order_of(view, parent.thread, seq)
    # Roots that the thread came to later are pinned too, or the fork would see what it did to them.
    roots = await _roots_touched(view, parent.projection, fork.thread.attached)
    alive = Update(Address.of(parent.thread), {"deleted": False}, {})
    for _ in range(ATTEMPTS):
        try:
            await view.store.write(
                Batch(inserts=[fork.thread, branch], updates=[alive]) + await pins(view, branch, roots, order)
            )
        except Stale:
            found = await view.store.get(Thread, view.tenant, [parent.thread.id, thread.id])
            if thread.id in found:
                return fork
            if found[parent.thread.id].deleted:
                raise NotFound(f"Thread {parent.thread.id} was deleted") from None
        else:
            return fork
    raise Contended


def _last_seq(projection: ThreadProjection, step: StepEntry | None) -> int | None:
    """Where to fork, or None for the present. A step that is under way is left out, since its calls lack results."""
    if step and step.last_seq is None:
        raise Busy("This step has not finished. Fork after an earlier one, or wait for it")
    if step or (turn := projection.started_turn) is None:
        return step.last_seq if step else None
    return max([(turn.started_seq or 1) - 1, *(each.last_seq or 0 for each in turn.steps[-2:])])


async def _order_of(view: View, thread: Thread, seq: int) -> int:
    """Where a record stands among the store's commits."""
    query = Query(view.tenant, log_range(thread.id, 1, max(seq, 1)), descending=True, limit=1)
    (append,) = await view.store.find(Append, query)
    return append.order


async def _roots_touched(view: View, projection: ThreadProjection, attached: list[str]) -> set[str]:
    commits = await view.store.get(Commit, view.tenant, projection.commit_ids)
    located = await view.locate(dict.fromkeys([*attached, *projection.attachments.values()]))
    written = (root.lineage_id for commit in commits.values() for root in commit.roots)
    return {*projection.read_roots, *written, *(head.root_id for head in located.values())}
