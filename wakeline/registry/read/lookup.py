"""This module looks up the current root, key and version of many lineages at once."""

from collections.abc import Mapping
from dataclasses import dataclass

from wakeline.entities.values.node import Node
from wakeline.entities.values.sharing import by_lineage
from wakeline.registry.read.view import View


@dataclass(frozen=True, slots=True)
class LineageStatus:
    """The current state of one lineage on a branch."""

    lineage_id: str
    type: str
    root_id: str
    """The lineage id of the root that holds the entity, or that last held it."""
    key: str | None
    node: Node | None
    """The entity's current version, or None if the entity was deleted."""


async def lineage_statuses(view: View, hints: Mapping[str, str | None]) -> dict[str, LineageStatus]:
    """Return the status of each lineage, by id, leaving out any that are unknown, purged or hidden from the caller.

    `hints` are as for `View.locate`. The `type` of a deleted child can be empty if a hint located it.
    """
    heads = await view.locate(hints)
    heads = await view.heads({head.root_id for head in heads.values()} - heads.keys()) | heads
    root_ids = {heads[id].root_id for id in hints if id in heads}
    roots = await view.trees(heads[id] for id in root_ids if id in heads)
    children: dict[str, dict[str, Node]] = {}
    hidden: set[str] = set()
    found = {}
    for id in hints:
        head = heads.get(id)
        if head is None or head.purged or head.root_id not in heads or heads[head.root_id].purged:
            continue
        node = roots.get(head.root_id)
        if node and id != head.root_id:
            if head.root_id not in children:
                children[head.root_id] = by_lineage({head.root_id: node})
                hidden |= view.visibility.hidden_lineages([node])
            node = children[head.root_id].get(id)
        type_name = node.type if node else head.type
        key = head.key if id == head.root_id else None
        found[id] = LineageStatus(id, type_name, head.root_id, key, node)
    hidden |= await view.were_hidden([id for id, each in found.items() if each.node is None and id != each.root_id])
    return {id: status for id, status in found.items() if id not in hidden}
