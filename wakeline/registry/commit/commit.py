"""The one way in which entities change: a changeset becomes a commit in one atomic write."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wakeline.entities.codec.collector import collector_paused
from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.values.node import Forest, Node
from wakeline.entities.values.sharing import lineage_of, nodes_of, unshared
from wakeline.errors import Unavailable
from wakeline.limits import limits, require_within
from wakeline.records.commits import Branch, Commit, CommitKind, RootChange
from wakeline.records.record import Record, now, size_of
from wakeline.records.versions import MAIN, Bundle, Chunk, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.rebase import Rebased, keys_of, rebase
from wakeline.registry.commit.versions import Stamper
from wakeline.registry.format.bundles import with_bundles
from wakeline.registry.format.loader import VERSION_OVERHEAD
from wakeline.registry.read.view import View, searchable
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where

ATTEMPTS = 200
# MongoDB cannot hold a transaction of some 80,000 documents, so more than this is written ahead of it.
_MOST_RECORDS, _MOST_BYTES = 2_000, 12 * 2**20


class Contended(Unavailable):
    """Other writers got there first every time. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("Too many writers are changing the same entities. Try again shortly")


@dataclass(frozen=True, slots=True)
class CommitResult:
    """A commit with the batch that stores it. With nothing to change, there is no commit and the batch is empty."""

    commit: Commit | None
    before: Forest
    after: Forest
    """The roots that were involved, as they are once the batch is written."""
    conflicts: list[Conflict]
    batch: Batch


WriteLanding = Callable[[CommitResult], Awaitable[None]]
"""Writes a landing's batch, with whatever has to be atomic with it. May raise `Stale`."""


async def commit(
    view: View,
    changesets: Sequence[Changeset],
    cause: Cause,
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    write: WriteLanding | None = None,
    attempts: int = ATTEMPTS,
) -> CommitResult:
    """Merge changesets onto the heads and store the result, again if another writer got there first."""
    undoing = cause.kind is CommitKind.REVERT
    async with view.locks.holding(id for changeset in changesets for id in changeset.base):
        ids_unused = True
        for attempt in range(attempts):
            view = await view.on(view.branch_id)
            view.require_open()
            presumed = _presumed_heads(view, changesets) if attempt == 0 and attempts > 1 else None
            rebased = await rebase(view, changesets, policy, undoing=undoing, trust_fresh=ids_unused, presumed=presumed)
            with collector_paused():
                plan = _Plan(view, changesets[-1], cause, rebased, keep_ids=ids_unused)
            if presumed and not plan.commit_result.commit:  # With nothing to write, nothing would check the heads.
                continue
            try:
                for part in _parts(plan.early):
                    await view.store.write(Batch(inserts=part))
                await (write(plan.commit_result) if write else view.store.write(plan.commit_result.batch))
            except (Stale, Unavailable) as error:
                # Whatever a writer made atomic with the commit is for that writer to settle.
                if write and isinstance(error, Unavailable):
                    raise
                if stored := await view.store.get(Commit, view.tenant, [cause.commit_id]):
                    return await _landed(view, stored[cause.commit_id], plan.commit_result)
                if isinstance(error, Unavailable):
                    raise
                for head in (presumed or {}).values():
                    view.loader.cache.replaced(view.tenant, head.ecs_id or "")
                if await view.have_former_keys(rebased.heads.values()):  # A key that it claims may have two holders.
                    await view.refresh([*{root.type for root in rebased.current.values()}])
                # Writing ahead uses up the ids that new entities came with, and so does a commit of the same objects.
                ids = [node.ecs_id for node in plan.nodes]
                ids_unused = ids_unused and not plan.early and not await view.store.get(Version, view.tenant, ids)
                await _erase(view, cause.commit_id, plan.early)
                await back_off(attempt)
                continue
            _remember(view, plan)
            return plan.commit_result
    raise Contended


async def rehearse(view: View, changeset: Changeset, cause: Cause) -> CommitResult:
    """What a commit would store now. It raises what that would, and writes nothing."""
    rebased = await rebase(view, [changeset], ConflictPolicy.FAIL, undoing=False, trust_fresh=True)
    return _Plan(view, changeset, cause, rebased, keep_ids=True).commit_result


def _presumed_heads(view: View, changesets: Sequence[Changeset]) -> dict[str, Head] | None:
    """The heads as they were last seen, for an edit inside one root. The write checks their revisions."""
    changeset = changesets[0]
    if len(changesets) > 1 or len(changeset.base) != 1 or changeset.base.keys() != changeset.proposed.keys():
        return None
    if not all(node.fresh for node in changeset.changes.arrivals):
        return None
    versions = {*changeset.reads.values(), *(root.ecs_id for root in changeset.base.values())}
    heads = {head.lineage_id: head for head in map(view.last_head, versions) if head}
    return heads if len(heads) == len(versions) else None


def _remember(view: View, plan: "_Plan") -> None:
    cache = view.loader.cache
    cache.add(view.tenant, plan.nodes)
    for root in plan.commit_result.after.values():
        cache.keep(view.tenant, root)
    for was, head in plan.moved:
        cache.replaced(view.tenant, was.ecs_id or "")
        cache.note(head)


async def back_off(attempt: int) -> None:
    """Pause before trying again, so that writers who clashed do not meet again."""
    await asyncio.sleep(random.uniform(0, 0.002 * min(attempt, 25)))


async def _landed(view: View, stored: Commit, tried: CommitResult) -> CommitResult:
    """The landing of a commit that turned out to be there already."""
    after = await view.loader.load(view.tenant, [root.after for root in stored.roots if root.after])
    return replace(tried, commit=stored, after={**tried.after, **{node.lineage_id: node for node in after.values()}})


def _parts(records: list[Record]) -> list[list[Record]]:
    parts: list[list[Record]] = []
    size = 0
    for record in records:
        size += size_of(record)
        if not parts or len(parts[-1]) == _MOST_RECORDS or size > _MOST_BYTES:
            parts.append([])
            size = size_of(record)
        parts[-1].append(record)
    return parts


async def _erase(view: View, commit_id: str, early: list[Record]) -> None:
    for part in _parts(early):
        ids = Where("id", "in", [record.id for record in part])
        await view.store.erase(Version, Query(view.tenant, [ids, Where("commit_id", "eq", commit_id)]))
        await view.store.erase(Chunk, Query(view.tenant, [ids]))
        await view.store.erase(Bundle, Query(view.tenant, [ids]))


class _Plan:
    """Everything that one attempt at a commit writes."""

    def __init__(self, view: View, changeset: Changeset, cause: Cause, rebased: Rebased, *, keep_ids: bool) -> None:
        self.view, self.heads, self.batch = view, rebased.heads, Batch()
        before = rebased.current
        as_proposed = _same(before, changeset.base) and _same(rebased.result, changeset.proposed)
        changes = changeset.changes if as_proposed else unshared(before.values(), rebased.result.values())
        stamper = Stamper(view.catalog, view.tenant, view.branch_id, cause, changeset, changes, keep_ids=keep_ids)
        after = {id: stamper.stamp(root, id) for id, root in rebased.result.items()}
        self.nodes = stamper.nodes
        self.early: list[Record] = []
        self.moved: list[tuple[Head, Head]] = []
        """The heads that it updates, before and after."""
        self.commit_result = CommitResult(None, before, after, rebased.conflicts, self.batch)
        changed = {id: root for id, root in {**after, **before}.items() if before.get(id) is not after.get(id)}
        if not changed:
            return
        earlier, later = changes.old, changes.new | {node.lineage_id: node for node in self.nodes}
        _check_limits(changed, after)
        records = with_bundles(stamper.records)
        if len(_parts(records)) > 1:
            self.early = [replace(r, early=True) if isinstance(r, Version) else r for r in records]
        else:
            self.batch.inserts += records

        written = self.move_heads(changed, after, earlier, later)
        self.batch.updates += [
            Update(Address.of(head), {"revision": head.revision}, {})
            for head in map(self.heads.__getitem__, changeset.reads.keys() - written)
        ]
        if view.branch:
            self.batch.updates.append(next_revision(view.branch))
        else:
            self.claim_keys(changed, after)

        lineage_ids = [*changed]
        if gone := earlier.keys() - later.keys():
            held = (map(lineage_of, earlier[id].children) for id in earlier.keys() & later.keys())
            lineage_ids += [id for ids in held for id in gone.intersection(ids)]
        record = Commit(
            tenant=view.tenant,
            id=cause.commit_id,
            kind=cause.kind,
            author=cause.author or view.principal.user,
            message=cause.message,
            created_at=now(),
            branch_id=view.branch_id,
            roots=[
                RootChange(id, root.type, *(_ecs_id(side.get(id)) for side in (before, after)))
                for id, root in changed.items()
            ],
            lineage_ids=list(dict.fromkeys(lineage_ids + [node.lineage_id for node in self.nodes if not self.early])),
            tool_execution_id=cause.tool_execution_id,
            turn_id=cause.turn_id,
            merges=cause.merges,
            reverts=list(cause.reverts),
        )
        self.batch.inserts.append(record)
        self.commit_result = replace(self.commit_result, commit=record)

    def move_heads(self, changed: Forest, after: Forest, earlier: dict[str, Node], later: dict[str, Node]) -> set[str]:
        """Point the heads of changed roots at their new versions, and claim each entity that entered a root."""
        written = set(changed)
        for id, root in changed.items():
            if id in after:
                self.set_head(root, root_id=id, ecs_id=after[id].ecs_id, **searchable(after[id], self.view.catalog))
            else:
                stamp = later[id].stamp if id in later else None
                self.set_head(root, root_id=stamp.root_id if stamp else id, ecs_id=None, values={})
        for node in self.nodes:
            id, was = node.lineage_id, earlier.get(node.lineage_id)
            assert node.stamp is not None
            entered = was.stamp and was.stamp.root_id != node.stamp.root_id if was else id in self.heads
            if entered and id not in written:
                self.set_head(node, root_id=node.stamp.root_id, ecs_id=None)
        return written

    def set_head(self, node: Node, **values: Any) -> None:
        view, head = self.view, self.heads.get(node.lineage_id)
        if head and head.revision and head.branch_id == view.branch_id:
            values["revision"] = head.revision + 1
            expected = {"revision": head.revision, "shape": head.shape}
            self.batch.updates.append(Update(Address.of(head), expected, values))
            self.moved.append((head, replace(head, **values)))
            return
        if head and head.revision:  # The first change on a branch, which keeps the root's place in lists.
            # What is a child here may have become a root of the parent's, and the branch does not take that over.
            base = _ecs_id(self.commit_result.before.get(node.lineage_id))
            kept = {name: getattr(head, name) for name in ("order", "key", "owners", "shape")}
            values = {**kept, "base_ecs_id": base, **values}
            self.batch.updates += unpurged([head])
        values |= {"branch_id": view.branch_id, "lineage_id": node.lineage_id, "type": node.type}
        self.batch.inserts.append(Head(tenant=view.tenant, id=head_id(view.branch_id, node.lineage_id), **values))

    def claim_keys(self, changed: Forest, after: Forest) -> None:
        tenant, claims = self.view.tenant, keys_of((after[id] for id in changed if id in after), self.view)
        for id in changed:
            head = self.heads.get(id)
            held = (head.type, head.key) if head and head.ecs_id and head.key is not None else None
            if held and held != claims.get(id):
                self.batch.deletes.append(Address(KeyClaim, tenant, key_id(MAIN, *held)))
            if id in claims and held != claims[id]:
                self.batch.inserts.append(KeyClaim(tenant=tenant, id=key_id(MAIN, *claims[id]), lineage_id=id))


def next_revision(branch: Branch, **values: Any) -> Update:
    """The write by which changes to a branch happen one at a time."""
    return Update(Address.of(branch), {"revision": branch.revision}, {"revision": branch.revision + 1, **values})


def unpurged(heads: Iterable[Head]) -> list[Update]:
    """Checks that keep a branch from copying a root while it is being purged."""
    return [Update(Address.of(head), {"purged": False}, {}) for head in heads]


def _ecs_id(node: Node | None) -> str | None:
    return node.ecs_id if node else None


def _same(ours: Forest, theirs: Forest) -> bool:
    return len(ours) == len(theirs) and all(root is theirs.get(id) for id, root in ours.items())


def _check_limits(changed: Forest, after: Forest) -> None:
    require_within("max_commit_roots", len(changed), "This commit would change {} roots", "Split it up")
    for root in after.values():
        if root.stamp and root.stamp.size // VERSION_OVERHEAD <= limits().max_root_entities:
            continue  # Too few bytes for that many.
        what, fix = f"This {root.type} would hold {{}} entities", "Make some of them roots, and link to them with Ref"
        require_within("max_root_entities", len(nodes_of([root])), what, fix)
