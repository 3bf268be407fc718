"""Undoing commits by merging their inverse onto today's heads."""

from collections.abc import Awaitable, Callable, Sequence

from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.values.entity import new_id
from wakeline.errors import Invalid, NotFound
from wakeline.records.commits import Commit, CommitKind
from wakeline.registry.branches.merge_plan import MergePlan, MergeReport, carry_out
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import CommitResult
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.read.view import View
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where

Flips = list[tuple[Commit, str | None]]
"""Commits, each with what is to be its `reverted_by`."""
Witness = Callable[[CommitResult, Flips, Batch], Awaitable[None]]
"""Writes a revert's batch, with its own record of it. May raise `Stale`."""


async def commits_by_id(view: View, ids: Sequence[str]) -> list[Commit]:
    """These commits, in this order. Raises `NotFound`."""
    found = await view.unrestricted.commits(ids) if ids else {}
    for missing in set(ids) - found.keys():
        raise NotFound(f"There is no commit {missing[:100]!r}")
    return [found[id] for id in ids]


async def revert(
    view: View,
    commit_ids: Sequence[str],
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
    *,
    author: str | None = None,
    witness: Witness | None = None,
) -> MergeReport:
    """Undo those of some commits, given oldest first, that are not undone yet, as one new commit.

    That happens on the branch that they were made on, or on the one that it has since been merged into.
    """
    ways = await _ways(view, await commits_by_id(view, commit_ids))
    standing = [way for way in ways if not any(each.reverted_by for each in way)]
    for way in (standing or ways)[-1:]:
        view = await view.on(way[-1].branch_id)
    if any(way[-1].branch_id != view.branch_id for way in standing):
        raise Invalid("A part of this has been merged, and the rest has not. Merge again first, or revert each commit")
    commit_ids = [made.id for made, *merges in ways if not any(each.reverted_by for each in merges)]

    async def plan() -> MergePlan | None:
        revert_id, commits = new_id(), list[Commit]()
        flips: Flips = []
        for each in reversed(await commits_by_id(view, commit_ids)):
            # Undoing a redo already undoes the commit that it brought back.
            if each.reverted_by is None and all(each.id != flipped.id for flipped, _ in flips):
                commits.append(each)
                flips += await _flips(view, [(each, revert_id)])
        if not commits:
            return None
        cause = Cause(CommitKind.REVERT, author, reverts=[each.id for each in commits], commit_id=revert_id)
        versions = await view.versions(version_ids_of(commits))
        hidden = set(version_ids_of(commits)) - versions.keys()
        if hidden and view.unrestricted is not view and await view.unrestricted.versions(hidden):
            raise NotFound("This also changed a root that is not yours, so you cannot revert it. Nothing was changed")
        done = [changeset_of(each, versions) for each in commits]
        purged = {
            root.lineage_id: root.type
            for each in commits
            for root in each.roots
            if (root.before or root.after) not in versions
        }

        async def write(commit_result: CommitResult, bookkeeping: Batch) -> None:
            if commit_result.commit:
                batch = commit_result.batch + bookkeeping
                await (witness(commit_result, flips, batch) if witness else view.store.write(batch))
            elif commit_result.conflicts and await commits_by_id(view, cause.reverts) != commits:
                raise Stale  # The conflicts are with a twin that has done the same.

        marks = [Update(Address.of(c), {"reverted_by": c.reverted_by}, {"reverted_by": by}) for c, by in flips]
        gone = [
            Conflict(id, type, id, "", f"{type} {id} was purged, and cannot be brought back", None, None, None)
            for id, type in purged.items()
        ]
        return MergePlan([Changeset(c.proposed, c.base) for c in done], cause, Batch(updates=marks), write, gone)

    return await carry_out(view, plan, policy, dry_run)


async def _ways(view: View, commits: list[Commit]) -> list[list[Commit]]:
    """Each commit, followed by the merges that have carried it towards the main data."""
    ways = [[each] for each in commits]
    merges: dict[str, list[Commit]] = {}
    for way in ways:
        while branch_id := way[-1].branch_id:
            if branch_id not in merges:
                where = [Where("kind", "eq", CommitKind.MERGE), Where("merges", "eq", branch_id)]
                merges[branch_id] = await view.store.find(Commit, Query(view.tenant, where, ordered=True))
            if not (merge := next((each for each in merges[branch_id] if each.order > way[-1].order), None)):
                break
            way.append(merge)
    return ways


async def _flips(view: View, level: Flips) -> Flips:
    """Undoing a revert brings back what that undid, and so on down a chain of undo and redo."""
    flips: Flips = []
    while level:
        flips += level
        below: Flips = []
        for commit, by in level:
            was, now = (commit.id, None) if by else (None, commit.id)
            below += [(each, now) for each in await commits_by_id(view, commit.reverts) if each.reverted_by == was]
        level = below
    return flips
