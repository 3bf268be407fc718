"""What some commits did, taken together."""

from collections.abc import Mapping, Sequence

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.merge.conflicts import ConflictPolicy
from wakeline.entities.merge.diff import Change, diff_trees
from wakeline.entities.merge.three_way import merge_trees
from wakeline.entities.values.node import Node
from wakeline.records.commits import Commit
from wakeline.registry.commit.changeset import Changeset


def version_ids_of(commits: Sequence[Commit]) -> list[str]:
    """The root versions on each side of these commits."""
    return [id for commit in commits for root in commit.roots for id in (root.before, root.after) if id]


def changeset_of(commit: Commit, versions: Mapping[str, Node]) -> Changeset:
    """A commit as a changeset, given its versions. Roots that were purged are not among those, and are left out."""
    before, after = (
        [versions[id] for root in commit.roots if (id := getattr(root, side)) in versions]
        for side in ("before", "after")
    )
    return Changeset({root.lineage_id: root for root in before}, {root.lineage_id: root for root in after})


def net_changes(changesets: Sequence[Changeset], catalog: Catalog) -> list[Change]:
    """The changes of a run of commits, without what others committed between them."""
    last: dict[str, Node] = {}
    known: set[str] = set()
    for changeset in reversed(changesets):
        last |= {id: root for id, root in changeset.proposed.items() if id not in known}
        known |= {*changeset.base, *changeset.proposed}
    # Undoing them leaves what the roots would be without them.
    without = dict(last)
    for changeset in reversed(changesets):
        after, before = changeset.proposed, changeset.base
        untouched = all(root.is_version(without.get(id)) for id, root in after.items())
        merged = None if untouched else merge_trees(after, without, before, catalog, ConflictPolicy.OVERWRITE).roots
        without = merged or {**{id: root for id, root in without.items() if id not in after}, **before}
    return diff_trees(without.values(), last.values(), catalog)
