"""A revert undoes commits by merging their inverse onto the current heads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wakeline.entities.merge.conflicts import Conflict, ConflictPolicy
from wakeline.entities.values.entity import new_id
from wakeline.errors import Invalid, NotFound
from wakeline.records.commits import Commit, CommitKind
from wakeline.registry.branches.carried import carried_by
from wakeline.registry.branches.merge_plan import MergePlan, MergeReport, carry_out
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.commit.participant import CommitResult, Participant
from wakeline.registry.read.view import View, first_merge_after
from wakeline.storage.store import Address, Batch, Query, Stale, Update, Where

Flips = list[tuple[Commit, str | None]]
"""Commits, each paired with its new `reverted_by`: a revert's id, or None if the commit is in force again."""


@dataclass(frozen=True)
class _Revert(MergePlan):
    """A plan whose bookkeeping marks commits as reverted, or as in force again."""

    view: View
    commits: list[Commit]
    flips: Flips
    participant: Participant | None

    async def write(self, result: CommitResult) -> None:
        if result.commit is None:
            if result.conflicts and await commits_by_id(self.view, self.cause.reverts) != self.commits:
                raise Stale  # The conflicts are with a concurrent revert of the same commits.
            return
        result = replace(result, batch=result.batch + self.bookkeeping, flips=self.flips)
        if self.participant:
            await self.participant.write(result)
        else:
            await self.view.store.write(result.batch)


async def commits_by_id(view: View, ids: Sequence[str]) -> list[Commit]:
    """Read commits in the order of `ids`, whoever owns their roots. Raise `NotFound` if any is missing."""
    if not ids:
        return []
    found = await view.unrestricted.commits(ids)
    if missing := set(ids) - found.keys():
        raise NotFound(f"There is no commit {missing.pop()[:100]!r}")
    return [found[id] for id in ids]


async def revert(
    view: View,
    commit_ids: Sequence[str],
    policy: ConflictPolicy = ConflictPolicy.FAIL,
    dry_run: bool = False,
    *,
    author: str | None = None,
    participant: Participant | None = None,
) -> MergeReport:
    """Undo commits, given oldest first, in one new commit. Commits that are already undone are skipped.

    The revert is made on the commits' own branch, or on the branch that they have since been merged into.
    """
    chains = await _merge_chains(view, await commits_by_id(view, commit_ids))
    in_force = [chain for chain in chains if not any(commit.reverted_by for commit in chain)]
    if chains:
        newest = (in_force or chains)[-1]
        view = await view.on(newest[-1].branch_id)
    if any(chain[-1].branch_id != view.branch_id for chain in in_force):
        raise Invalid("A part of this has been merged, and the rest has not. Merge again first, or revert each commit")
    # Reverting a merge has already undone the commits that the merge carried.
    commit_ids = [commit.id for commit, *merges in chains if not any(merge.reverted_by for merge in merges)]

    async def plan() -> MergePlan | None:
        revert_id = new_id()
        commits: list[Commit] = []
        flips: Flips = []
        for commit in reversed(await commits_by_id(view, commit_ids)):
            # Undoing a redo already undoes the commit that it brought back.
            if commit.reverted_by is None and all(commit.id != flipped.id for flipped, _ in flips):
                commits.append(commit)
                flips += await _flips(view, [(commit, revert_id)])
        if not commits:
            return None
        cause = Cause(CommitKind.REVERT, author, reverts=[each.id for each in commits], commit_id=revert_id)
        versions = await view.versions(version_ids_of(commits))
        hidden = set(version_ids_of(commits)) - versions.keys()
        if hidden and view.unrestricted is not view and await view.unrestricted.versions(hidden):
            raise NotFound("This also changed a root that is not yours, so you cannot revert it. Nothing was changed")
        changesets = [changeset_of(commit, versions) for commit in commits]
        inverses = [Changeset(changeset.proposed, changeset.base) for changeset in changesets]
        purged = {
            root.lineage_id: root.type
            for commit in commits
            for root in commit.roots
            if (root.before or root.after) not in versions
        }

        updates = [
            Update(Address.of(commit), {"reverted_by": commit.reverted_by}, {"reverted_by": reverted_by})
            for commit, reverted_by in flips
        ]
        conflicts = [
            Conflict(id, type, id, "", f"{type} {id} was purged, and cannot be brought back", None, None, None)
            for id, type in purged.items()
        ]
        return _Revert(inverses, cause, Batch(updates=updates), conflicts, view, commits, flips, participant)

    return await carry_out(view, plan, policy, dry_run)


async def _merge_chains(view: View, commits: list[Commit]) -> list[list[Commit]]:
    """Return a list for each commit: the commit, then the merges that have carried it towards the main data."""
    chains = [[commit] for commit in commits]
    merges: dict[str, list[Commit]] = {}
    for chain in chains:
        while branch_id := chain[-1].branch_id:
            if branch_id not in merges:
                where = [Where("kind", "eq", CommitKind.MERGE), Where("merges", "eq", branch_id)]
                merges[branch_id] = await view.store.find(Commit, Query(view.tenant, where, ordered=True))
            merge = first_merge_after(chain[-1], merges[branch_id])
            if merge is None:
                break
            chain.append(merge)
    return chains


async def _flips(view: View, level: Flips) -> Flips:
    """Return these changes of `reverted_by`, followed by all the changes that they imply.

    Undoing a revert puts the commits that it undid in force again, and so on down a chain of undo and redo. The
    commits that a merge carried go and come back with the merge.
    """
    flips: Flips = []
    while level:
        flips += level
        below: Flips = []
        for commit, reverted_by in level:
            for carried in await carried_by(view, commit):
                if carried.reverted_by == commit.reverted_by:  # Otherwise it was undone on its own.
                    flips.append((carried, reverted_by))
            targets = await commits_by_id(view, commit.reverts)
            if reverted_by:
                below += [(target, None) for target in targets if target.reverted_by == commit.id]
            else:
                below += [(target, commit.id) for target in targets if target.reverted_by is None]
        level = below
    return flips
