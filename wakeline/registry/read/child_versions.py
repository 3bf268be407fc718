"""This module decides whether a caller may see a version of a child that is asked for by its own id."""

from collections.abc import Iterable, Mapping

from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.node import Node
from wakeline.entities.values.sharing import nodes_of
from wakeline.records.commits import Commit


def holding_version(child: Node, commits: Mapping[str, Commit]) -> str | None:
    """Return the id of the root's version that was written together with a child's version, if its commit exists."""
    stamp = child.stamp
    if stamp is None or stamp.commit_id not in commits:
        return None
    return next((root.after for root in commits[stamp.commit_id].roots if root.lineage_id == stamp.root_id), None)


def versions_shown_in(roots: Iterable[Node], visibility: Visibility) -> set[str]:
    """Return the ids of the versions that a reader sees in these trees."""
    return {node.ecs_id for node in nodes_of(map(visibility.pruned, roots))}
