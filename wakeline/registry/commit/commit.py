"""This module turns changesets into a commit in one atomic write. Every edit of an entity is stored this way."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from wakeline.entities.codec.gc_pause import collector_paused
from wakeline.entities.merge.conflicts import ConflictError, ConflictPolicy
from wakeline.entities.values.node import Forest, Node
from wakeline.entities.values.sharing import lineage_of, nodes_of, unshared
from wakeline.errors import Unavailable
from wakeline.limits import limits, require_within
from wakeline.records.commits import Branch, Commit, RootChange
from wakeline.records.record import Record, now, size_of
from wakeline.records.versions import MAIN, Bundle, Chunk, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.commit.read_checks import check_reads, is_guarded
from wakeline.registry.commit.rebase import Rebased, keys_of, rebase
from wakeline.registry.commit.versions import VersionBuilder
from wakeline.registry.format.bundles import with_bundles
from wakeline.registry.format.loader import VERSION_OVERHEAD
from wakeline.registry.read.enclosing_calls import note_nested_commit, require_may_commit
from wakeline.registry.read.read_set import ReadsChanged
from wakeline.registry.read.view import View, searchable
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where

ATTEMPTS = 200
# MongoDB cannot hold a transaction of some 80,000 documents, so a commit that exceeds either of these limits writes
# its versions "early": in parts, ahead of the transaction. They count only once the commit's record exists.
_MOST_RECORDS = 2_000
_MOST_BYTES = 12 * 2**20


class Contended(Unavailable):
    """Raised when another writer got ahead of every attempt at a commit. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("Too many writers are changing the same entities. Try again shortly")


async def commit(
    view: View,
    changesets: Sequence[Changeset],
    cause: Cause,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    participant: Participant | None = None,
    attempts: int = ATTEMPTS,
) -> CommitResult:
    """Merge changesets onto the current heads and store the result, retrying when another writer gets there first.

    A `participant` stores the batch, together with records of its own. Raise `Contended` when the attempts are used up.
    The errors of `check_reads` and `rebase` pass through. Only the first changeset may have reads.
    """
    if participant:
        if (roots := await participant.known_result(changesets)) is not None:
            return CommitResult(None, roots, roots, [], Batch())
        cause = replace(cause, turn_id=participant.turn_id)
    if any(changesets):
        require_may_commit(view.branch_id)
    async with view.locks.holding(_lock_names(view, changesets)):
        ids_unused = True
        may_check_again = bool(changesets[0].reads.missing_keys or changesets[0].reads.searches)
        for attempt in range(attempts):
            view = await view.on(view.branch_id)
            view.require_open()
            presumed = None
            if attempt == 0 and attempts > 1:  # Cached heads save a read, but need a second attempt if they are stale.
                presumed = _presumed_heads(view, changesets)
            checks = await check_reads(view, changesets[0], cause.commit_id, presumed)
            try:
                rebased = await rebase(
                    view, changesets, policy, cause=cause, trust_fresh=ids_unused, heads=checks.heads
                )
            except ConflictError:
                if not may_check_again:
                    raise
                may_check_again = False  # A rival may have taken a key since the check, which is a changed read.
                continue
            with collector_paused():
                plan = _CommitPlan(view, changesets[-1], cause, rebased, keep_ids=ids_unused)
            if presumed and not plan.commit_result.commit:  # With nothing to write, nothing would check the heads.
                continue
            if plan.commit_result.commit:
                plan.batch.inserts += checks.batch.inserts
                plan.batch.updates[:0] = checks.batch.updates
            try:
                for part in _parts(plan.early):
                    await view.store.write(Batch(inserts=part))
                if participant:
                    await participant.write(plan.commit_result)
                else:
                    await view.store.write(plan.commit_result.batch)
            except (Stale, Unavailable) as error:
                # The outcome is unknown, and only the participant can find out what became of its own records.
                if participant and isinstance(error, Unavailable):
                    raise
                if stored := await view.store.get(Commit, view.tenant, [cause.commit_id]):
                    note_nested_commit(stored[cause.commit_id])
                    return await _already_stored(view, stored[cause.commit_id], plan.commit_result)
                if isinstance(error, Unavailable):
                    raise
                for head in (presumed or {}).values():
                    view.loader.cache.replaced(view.tenant, head.ecs_id or "")
                # The write may have failed on a key that an older form of a class still claims.
                if await view.have_former_keys(rebased.heads.values()):
                    await view.refresh(list({root.type for root in rebased.current.values()}))
                # Writing ahead uses up the ids that new entities came with, and so does a commit of the same objects.
                ids = [node.ecs_id for node in plan.nodes]
                ids_unused = ids_unused and not plan.early and not await view.store.get(Version, view.tenant, ids)
                await _erase_early(view, cause.commit_id, plan.early)
                await back_off(attempt)
                continue
            _update_cache(view, plan)
            if plan.commit_result.commit:
                note_nested_commit(plan.commit_result.commit)
            return plan.commit_result
    raise Contended


async def preview_commit(view: View, changeset: Changeset, cause: Cause) -> CommitResult:
    """Return the result that `commit` would store now, raising the same errors, but write nothing."""
    rebased = await rebase(view, [changeset], ConflictPolicy.FAIL, trust_fresh=True)
    return _CommitPlan(view, changeset, cause, rebased, keep_ids=True).commit_result


async def with_details(view: View, changeset: Changeset, error: ReadsChanged) -> ConflictError:
    """Return an error that names the values which both sides changed, or else `error`, which names only a root."""
    try:
        await rebase(view, [changeset])
    except ConflictError as detailed:
        return detailed
    return error


def _lock_names(view: View, changesets: Sequence[Changeset]) -> list[str]:
    """Return names for the documents that a commit will write, so that this process's commits take turns at them."""
    names = [id for changeset in changesets for id in changeset.base]
    if is_guarded(view, changesets[0]):
        roots = (*changesets[0].base.values(), *changesets[0].proposed.values())
        names += [f"{view.tenant}/{root.type}" for root in roots]
    return names


def _presumed_heads(view: View, changesets: Sequence[Changeset]) -> dict[str, Head] | None:
    """Return cached heads that can stand in for a read, or None unless the edit stays inside one existing root.

    The heads may be stale, which the write detects by checking their revisions.
    """
    changeset = changesets[0]
    if len(changesets) > 1 or len(changeset.base) != 1 or changeset.base.keys() != changeset.proposed.keys():
        return None
    if not all(node.fresh for node in changeset.changes.arrivals):
        return None
    reads = changeset.reads
    if reads.searches or reads.missing_keys or is_guarded(view, changeset):
        return None
    versions = {ecs_id or "" for ecs_id in reads.roots.values()} | {root.ecs_id for root in changeset.base.values()}
    heads = {head.lineage_id: head for head in map(view.last_head, versions) if head}
    if len(heads) == len(versions):
        return heads
    return None


def _update_cache(view: View, plan: "_CommitPlan") -> None:
    """Put the versions and heads that a commit has just written into the cache."""
    cache = view.loader.cache
    cache.add(view.tenant, plan.nodes)
    for root in plan.commit_result.after.values():
        cache.keep(view.tenant, root)
    for old_head, new_head in plan.moved:
        cache.replaced(view.tenant, old_head.ecs_id or "")
        cache.note(new_head)


async def back_off(attempt: int) -> None:
    """Sleep for a short random time before a retry, so that writers who clashed do not clash again."""
    await asyncio.sleep(random.uniform(0, 0.002 * min(attempt, 25)))


async def _already_stored(view: View, stored: Commit, tried: CommitResult) -> CommitResult:
    """Return the result for a commit whose write reported a failure, but whose id turned out to be in the store."""
    after = await view.loader.load(view.tenant, [root.after for root in stored.roots if root.after])
    return replace(tried, commit=stored, after={**tried.after, **{node.lineage_id: node for node in after.values()}})


def _parts(records: list[Record]) -> list[list[Record]]:
    """Split records into lists that each fit in one transaction."""
    parts: list[list[Record]] = []
    size = 0
    for record in records:
        size += size_of(record)
        if not parts or len(parts[-1]) == _MOST_RECORDS or size > _MOST_BYTES:
            parts.append([])
            size = size_of(record)
        parts[-1].append(record)
    return parts


async def _erase_early(view: View, commit_id: str, early: list[Record]) -> None:
    """Delete the records that a failed attempt wrote ahead of its transaction."""
    for part in _parts(early):
        ids = Where("id", "in", [record.id for record in part])
        await view.store.erase(Version, Query(view.tenant, [ids, Where("commit_id", "eq", commit_id)]))
        await view.store.erase(Chunk, Query(view.tenant, [ids]))
        await view.store.erase(Bundle, Query(view.tenant, [ids]))


class _CommitPlan:
    """The writes of one attempt at a commit: the batch in `commit_result`, and the `early` records ahead of it."""

    def __init__(self, view: View, changeset: Changeset, cause: Cause, rebased: Rebased, *, keep_ids: bool) -> None:
        self.view = view
        self.heads = rebased.heads
        self.batch = Batch()
        before = rebased.current
        if _same(before, changeset.base) and _same(rebased.result, changeset.proposed):
            changes = changeset.changes  # Nothing was merged in, so the changeset's cached comparison holds.
        else:
            changes = unshared(before.values(), rebased.result.values())
        builder = VersionBuilder(
            view.catalog, view.tenant, view.branch_id, cause, changeset, changes, keep_ids=keep_ids
        )
        after = {id: builder.stamp(root, id) for id, root in rebased.result.items()}
        self.nodes = builder.nodes
        self.early: list[Record] = []
        self.moved: list[tuple[Head, Head]] = []
        """Each head that the commit updates, as it is before and after the write."""
        self.commit_result = CommitResult(None, before, after, rebased.conflicts, self.batch)
        changed = {id: root for id, root in {**after, **before}.items() if before.get(id) is not after.get(id)}
        if not changed:
            return
        earlier = changes.old
        later = changes.new | {node.lineage_id: node for node in self.nodes}
        _check_limits(changed, after)
        records = with_bundles(builder.records)
        if len(_parts(records)) > 1:
            self.early = [replace(r, early=True) if isinstance(r, Version) else r for r in records]
        else:
            self.batch.inserts += records

        self.move_heads(changed, after, earlier, later)
        if view.branch:
            self.batch.updates.append(next_revision(view.branch))
        else:
            self.claim_keys(changed, after)
            self.pass_on_keys(rebased.heirs)

        lineage_ids = [*changed, *_removed_children(earlier, later)]
        if not self.early:
            lineage_ids += [node.lineage_id for node in self.nodes]
        record = Commit(
            tenant=view.tenant,
            id=cause.commit_id,
            kind=cause.kind,
            author=cause.author or view.principal.user,
            message=cause.message,
            created_at=now(),
            branch_id=view.branch_id,
            roots=[
                RootChange(id, root.type, _ecs_id(before.get(id)), _ecs_id(after.get(id)))
                for id, root in changed.items()
            ],
            lineage_ids=list(dict.fromkeys(lineage_ids)),
            tool_execution_id=cause.tool_execution_id,
            turn_id=cause.turn_id,
            merges=cause.merges,
            reverts=list(cause.reverts),
        )
        self.batch.inserts.append(record)
        self.commit_result = replace(self.commit_result, commit=record)

    def move_heads(self, changed: Forest, after: Forest, earlier: dict[str, Node], later: dict[str, Node]) -> None:
        """Point the head of each changed root at its new version, and write a head for each child that has moved."""
        for id, root in changed.items():
            if id in after:
                self.set_head(root, root_id=id, ecs_id=after[id].ecs_id, **searchable(after[id], self.view.catalog))
            elif id in later and (stamp := later[id].stamp):  # The root has become a child of another root.
                self.set_head(root, root_id=stamp.root_id, ecs_id=None, values={})
            else:  # The root was deleted.
                self.set_head(root, root_id=id, ecs_id=None, values={})
        for node in self.nodes:
            assert node.stamp is not None
            id = node.lineage_id
            if old := earlier.get(id):
                entered = old.stamp is not None and old.stamp.root_id != node.stamp.root_id
            else:
                entered = id in self.heads
            if entered and id not in changed:
                self.set_head(node, root_id=node.stamp.root_id, ecs_id=None)

    def set_head(self, node: Node, **values: Any) -> None:
        """Add the write that sets these fields of a lineage's head, inserting the head if this branch has none."""
        view = self.view
        head = self.heads.get(node.lineage_id)
        if head and head.revision and head.branch_id == view.branch_id:
            values["revision"] = head.revision + 1
            expected = {"revision": head.revision, "shape": head.shape}
            self.batch.updates.append(Update(Address.of(head), expected, values))
            self.moved.append((head, replace(head, **values)))
            return
        if head and head.revision:  # The first change on a branch, which keeps the root's position in lists.
            # The base is not the head's version: a child here may have become a root on the parent branch.
            base = _ecs_id(self.commit_result.before.get(node.lineage_id))
            kept = {name: getattr(head, name) for name in ("order", "key", "owners", "shape")}
            values = {**kept, "base_ecs_id": base, **values}
            self.batch.updates += unpurged([head])
        values |= {"branch_id": view.branch_id, "lineage_id": node.lineage_id, "type": node.type}
        self.batch.inserts.append(Head(tenant=view.tenant, id=head_id(view.branch_id, node.lineage_id), **values))

    def claim_keys(self, changed: Forest, after: Forest) -> None:
        """Add the writes that release the old keys of the changed roots and claim their new keys."""
        tenant = self.view.tenant
        claims = keys_of((after[id] for id in changed if id in after), self.view)
        for id in changed:
            head = self.heads.get(id)
            held = None
            if head and head.ecs_id and head.key is not None:
                held = head.type, head.key
            if held and held != claims.get(id):
                self.batch.deletes.append(Address(KeyClaim, tenant, key_id(MAIN, *held)))
            if id in claims and held != claims[id]:
                self.batch.inserts.append(KeyClaim(tenant=tenant, id=key_id(MAIN, *claims[id]), lineage_id=id))

    def pass_on_keys(self, heirs: list[Head]) -> None:
        """Add the writes that give the claim on each released key to a root that still has that key."""
        for head in heirs:
            claim_id = key_id(MAIN, head.type, head.key or "")
            self.batch.puts.append(KeyClaim(tenant=head.tenant, id=claim_id, lineage_id=head.lineage_id))
            self.batch.updates.insert(0, Update(Address.of(head), {"revision": head.revision}, {}))


def next_revision(branch: Branch, **values: Any) -> Update:
    """Return the update that raises a branch's revision and sets `values`.

    The update fails if the revision has moved, so changes to one branch happen one at a time.
    """
    return Update(Address.of(branch), {"revision": branch.revision}, {"revision": branch.revision + 1, **values})


def unpurged(heads: Iterable[Head]) -> list[Update]:
    """Return checks that fail a batch if any of these heads was purged, so that no branch copies a purged root."""
    return [Update(Address.of(head), {"purged": False}, {}) for head in heads]


def _removed_children(earlier: dict[str, Node], later: dict[str, Node]) -> list[str]:
    """Return the lineage ids of the deleted entities whose parents remain. Their descendants are not listed."""
    removed: list[str] = []
    if gone := earlier.keys() - later.keys():
        for id in earlier.keys() & later.keys():
            removed += gone.intersection(map(lineage_of, earlier[id].children))
    return removed


def _ecs_id(node: Node | None) -> str | None:
    return node.ecs_id if node else None


def _same(ours: Forest, theirs: Forest) -> bool:
    """Return whether two forests hold the very same node objects."""
    return len(ours) == len(theirs) and all(root is theirs.get(id) for id, root in ours.items())


def _check_limits(changed: Forest, after: Forest) -> None:
    """Raise `LimitExceeded` if a commit changes too many roots, or leaves too many entities in one root."""
    require_within("max_commit_roots", len(changed), "This commit would change {} roots", "Split it up")
    for root in after.values():
        if root.stamp and root.stamp.size // VERSION_OVERHEAD <= limits().max_root_entities:
            continue  # The tree has too few bytes to exceed the limit, so its nodes need not be counted.
        what = f"This {root.type} would hold {{}} entities"
        fix = "Make some of them roots, and link to them with Ref"
        require_within("max_root_entities", len(nodes_of([root])), what, fix)
