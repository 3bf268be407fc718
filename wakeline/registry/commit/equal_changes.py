"""This module judges the equal changes in a branch merge or an undo, by the commits that made them.

An equal change agrees only if, on each side, its commit changed nothing that the other side lacks. The other side
lacks nothing of a commit if merging that commit alone into it would change nothing.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.agreement import Agreement, EqualChange, Place
from wakeline.entities.merge.blame import blame_of_part, commit_of
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.three_way import Merged, merge_trees
from wakeline.entities.values.node import Forest, Node
from wakeline.entities.values.sharing import by_lineage
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.net_effect import changeset_of, version_ids_of
from wakeline.registry.read.view import View
from wakeline.storage.store import Query, Where


async def merge_committed(
    view: View,
    changeset: Changeset,
    current: Forest,
    stored: Sequence[Forest],
    policy: ConflictPolicy,
    cause: Cause,
    visibility: Visibility,
) -> Merged:
    """Merge a branch's changes, or the inverse of one commit, onto the roots `current`.

    `stored` has the stored roots that `current` was made from, which differ from it in an undo of several commits.
    """
    base, incoming = changeset.base, changeset.proposed
    agreement = Agreement()
    merged = merge_trees(base, current, incoming, visibility, policy, agreement)
    if not agreement.met:
        return merged
    history = _History(view, base)
    ours = _Side(history, stored, view.chain, _Other(view, incoming, {*base, *incoming}))
    theirs = _Side(history, [incoming], [cause.merges or ""], _Other(view, current, {*base, *incoming, *current}))
    refused = set()
    for change in agreement.met:
        our_commits = await ours.commits_behind(change)
        their_commits = await theirs.commits_behind(change) if cause.merges else [changeset]
        if not (ours.other.has_all(our_commits, change) and theirs.other.has_all(their_commits, change)):
            refused.add(change)
    if not refused:
        return merged
    return merge_trees(base, current, incoming, visibility, policy, Agreement(refused))


class _History:
    """The commits and versions that one merge looks at. Each is read and indexed once, however many changes ask."""

    def __init__(self, view: View, base: Forest) -> None:
        self.view, self.base = view, base
        self._changesets: dict[str, Changeset | None] = {}
        # These are keyed by the identity of objects that live as long as the merge.
        self._nodes: dict[int, dict[str, Node]] = {}
        self._counts: dict[tuple[int, Place], Counter[Hashable]] = {}

    async def changeset(self, commit_id: str) -> Changeset | None:
        """Return the changes of a commit, whoever may see them, or None if a part of them was purged."""
        if commit_id not in self._changesets:
            self._changesets[commit_id] = None
            for commit in (await self.view.store.get(Commit, self.view.tenant, [commit_id])).values():
                ids = version_ids_of([commit])
                versions = await self.view.versions(ids)
                if versions.keys() >= set(ids):
                    self._changesets[commit_id] = changeset_of(commit, versions)
        return self._changesets[commit_id]

    def node(self, roots: Forest, lineage_id: str) -> Node | None:
        """Return an entity's node in these roots, or None if they do not hold it."""
        if id(roots) not in self._nodes:
            self._nodes[id(roots)] = by_lineage(roots)
        return self._nodes[id(roots)].get(lineage_id)

    def progress(self, node: Node | None, change: EqualChange) -> int:
        """Return how many more times a version shows a change than the base does."""
        start = self.node(self.base, change.place.lineage_id)
        if node is None or start is None:
            return 0
        gained = self._count(node, change) - self._count(start, change)
        return -gained if change.removed else gained

    def _count(self, node: Node, change: EqualChange) -> int:
        key = id(node), change.place
        if key not in self._counts:
            self._counts[key] = change.place.values_in(node)
        return self._counts[key][change.value]


class _Trial(NamedTuple):
    """The outcome of merging one commit alone into the other side."""

    conflicts: bool
    adds_something: bool
    met: set[EqualChange]


class _Other:
    """The side of a merge that the commits of the opposite side are compared with."""

    def __init__(self, view: View, roots: Forest, root_ids: set[str]) -> None:
        self._catalog = view.catalog
        self._roots = roots
        self._root_ids = root_ids
        """The roots that take part in the merge. This side lacks every change to any other root."""
        self._trials: dict[tuple[int, Place | None], _Trial] = {}

    def has_all(self, commits: Sequence[Changeset] | None, change: EqualChange) -> bool:
        """Return whether this side lacks nothing of those commits that made an equal change."""
        if commits is None:
            return False
        if change.among_lines:
            return not any(self._trial(commit, change.place).adds_something for commit in commits)
        trials = [self._trial(commit, None) for commit in commits]
        # The other commits made the same change to another item of a list.
        makers = [trial for trial in trials if trial.conflicts or change in trial.met]
        return bool(makers) and not any(trial.adds_something for trial in makers)

    def _trial(self, commit: Changeset, skipped: Place | None) -> _Trial:
        key = id(commit), skipped
        if key not in self._trials:
            root_ids = {*commit.base, *commit.proposed}
            roots = {id: self._roots[id] for id in root_ids if id in self._roots}
            agreement = Agreement(skipped=skipped)
            merged, _ = merge_trees(
                commit.base, roots, commit.proposed, Visibility.of_code(self._catalog), agreement=agreement
            )
            unchanged = merged is not None and _same_versions(merged, roots) and root_ids <= self._root_ids
            self._trials[key] = _Trial(merged is None, not unchanged, agreement.met)
        return self._trials[key]


def _same_versions(one: Forest, other: Forest) -> bool:
    return one.keys() == other.keys() and all(root.is_version(other[id]) for id, root in one.items())


class _Side(NamedTuple):
    """One side of a merge, as far as its past goes."""

    history: _History
    stored: Sequence[Forest]
    branch_ids: Sequence[str]
    other: _Other

    async def commits_behind(self, change: EqualChange) -> list[Changeset] | None:
        """Return the commits that made a change on this side since the base, or None if any cannot be read."""
        history, lineage_id = self.history, change.place.lineage_id
        if not change.place.steps:
            return await self._removal_of_root(lineage_id)
        nodes = (history.node(roots, lineage_id) for roots in self.stored)
        node = next((node for node in nodes if history.progress(node, change) > 0), None)
        commits = []
        while node and history.progress(node, change) > 0:
            commit = await history.changeset(_last_commit_at(node, change))
            if commit is None:
                return None
            earlier = history.node(commit.base, lineage_id)
            if history.progress(earlier, change) < history.progress(node, change):
                commits.append(commit)
            node = earlier
        return commits

    async def _removal_of_root(self, lineage_id: str) -> list[Changeset] | None:
        """Return the commit that removed a root, which has no version left to carry blame marks."""
        view = self.history.view
        where = [Where("branch_id", "in", self.branch_ids)]
        commit_id = None
        while True:
            touching = [Where("lineage_ids", "eq", lineage_id), *where]
            found = await view.store.find(Commit, Query(view.tenant, touching, ordered=True, descending=True, limit=1))
            if not found:
                break
            commit_id = found[0].id
            if not found[0].merges:
                break
            where = [Where("branch_id", "eq", found[0].merges), Where("order", "lte", found[0].order)]
        commit = await self.history.changeset(commit_id) if commit_id else None
        return None if commit is None else [commit]


def _last_commit_at(node: Node, change: EqualChange) -> str:
    """Return the id of the last commit that changed a stored version at the place of a change, or around it."""
    assert node.stamp is not None
    steps = change.place.steps
    if change.removed:  # A removed value has no mark, but its container has.
        steps = steps[:-1]
    mark = node.stamp.marks
    for step in steps:
        if step is None:
            break
        mark = blame_of_part(mark, step)
    return commit_of(mark)
