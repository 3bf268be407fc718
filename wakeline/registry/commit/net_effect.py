"""This module works out the combined changes of several commits."""

from collections.abc import Mapping, Sequence

from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.values.node import Node
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Changeset


def version_ids_of(commits: Sequence[Commit]) -> list[str]:
    """Return the ids of the root versions before and after each of these commits."""
    return [id for commit in commits for root in commit.roots for id in (root.before, root.after) if id]


def changeset_of(commit: Commit, versions: Mapping[str, Node]) -> Changeset:
    """Rebuild a commit's changeset from loaded `versions`. A root that they lack, as after a purge, is left out."""
    before = [versions[root.before] for root in commit.roots if root.before and root.before in versions]
    after = [versions[root.after] for root in commit.roots if root.after and root.after in versions]
    return Changeset({root.lineage_id: root for root in before}, {root.lineage_id: root for root in after})


def net_changes(changesets: Sequence[Changeset], visibility: Visibility) -> list[Change]:
    """Return the combined changes of some changesets, given oldest first, without others' edits in between."""
    last: dict[str, Node] = {}
    known: set[str] = set()
    for changeset in reversed(changesets):
        last |= {id: root for id, root in changeset.proposed.items() if id not in known}
        known |= {*changeset.base, *changeset.proposed}
    # Undo the changesets, newest first, to get the roots as they would be with the other edits alone.
    without = dict(last)
    for changeset in reversed(changesets):
        after, before = changeset.proposed, changeset.base
        merged = None
        if not all(root.is_version(without.get(id)) for id, root in after.items()):
            merged = merge_trees(after, without, before, visibility, ConflictPolicy.OVERWRITE).roots
        without = merged or {**{id: root for id, root in without.items() if id not in after}, **before}
    return diff_trees(without.values(), last.values(), visibility)
