"""Finds the children that an approval has shown to its approver, who may otherwise not see the requester's."""

from collections.abc import Collection, Iterator
from typing import Any

from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.node import Node
from wakeline.entities.values.sharing import lineage_of, nodes_of
from wakeline.records.approvals import ApprovalRequest


def shown_in_arguments(request: ApprovalRequest, roots: Collection[Node], requester: Visibility) -> set[str]:
    """Return the lineage ids of the entities in these trees that a call's arguments are or hold, for its requester."""
    texts = set(_texts(request.pinned_arguments))
    named = [node for node in nodes_of(roots) if f"@{node.lineage_id}" in texts or f"@{node.ecs_id}" in texts]
    return set(map(lineage_of, nodes_of(named))) - requester.hidden_lineages(roots)


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
