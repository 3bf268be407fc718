"""Where lineages stand now, many at a time."""

from collections.abc import Mapping
from dataclasses import dataclass

from wakeline.entities.values.node import Node
from wakeline.entities.values.sharing import by_lineage
from wakeline.registry.read.view import View


@dataclass(frozen=True, slots=True)
class LineageStatus:
    """A lineage on a branch."""

    lineage_id: str
    type: str
    root_id: str
    """The root that holds it, or last held it."""
    key: str | None
    node: Node | None
    """Its current version, or None once it is deleted."""


async def lineage_statuses(view: View, hints: Mapping[str, str | None]) -> dict[str, LineageStatus]:
    """The lineages that exist and were not purged. `hints` are as for `View.locate`; a hinted type may be empty."""
    heads = await view.locate(hints)
    heads = await view.heads({head.root_id for head in heads.values()} - heads.keys()) | heads
    roots = await view.trees(heads[id] for id in {heads[id].root_id for id in hints if id in heads} if id in heads)
    children: dict[str, dict[str, Node]] = {}
    found = {}
    for id in hints:
        head = heads.get(id)
        if head is None or head.purged or head.root_id not in heads or heads[head.root_id].purged:
            continue
        node = roots.get(head.root_id)
        if node and id != head.root_id:
            if head.root_id not in children:
                children[head.root_id] = by_lineage({head.root_id: node})
            node = children[head.root_id].get(id)
        found[id] = LineageStatus(
            id, node.type if node else head.type, head.root_id, head.key if id == head.root_id else None, node
        )
    return found
