"""Holding roots on a new branch at the versions that they had at some moment."""

from collections.abc import Collection
from dataclasses import replace

from wakeline.limits import require_within
from wakeline.records.commits import Branch
from wakeline.records.versions import Head, head_id
from wakeline.registry.branches.as_of import versions_then
from wakeline.registry.commit.commit import unpurged
from wakeline.registry.read.view import View, searchable
from wakeline.storage.store import Batch


async def pins(view: View, branch: Branch, root_ids: Collection[str], order: int | None) -> Batch:
    """The heads that hold these roots as the view had them at a place in the store's order, or with None as now."""
    require_within("max_commit_roots", len(root_ids), "A fork would pin {} roots", "Fork a thread that touched fewer")
    heads = await view.heads(root_ids)
    purged = {id for id, head in heads.items() if head.purged}
    heads = {id: head for id, head in heads.items() if id not in purged}
    versions = {id: head.ecs_id for id, head in heads.items()}
    if order is not None and root_ids:
        versions = await versions_then(view, set(root_ids) - purged, order)
    trees = await view.loader.load(view.tenant, filter(None, versions.values()))
    homes = {node.lineage_id: root.lineage_id for root in trees.values() for node in root.walk()}
    # A child has a head only if it ever changed roots, and then that head may name a later one.
    heads |= {id: h for id, h in (await view.heads(homes.keys() - heads.keys())).items() if h.root_id != homes[id]}

    def pinned(head: Head) -> Head:
        id, tree = head.lineage_id, trees.get(versions.get(head.lineage_id) or "")
        root_id = id if tree else homes.get(id, head.root_id)
        head = replace(head, id=head_id(branch.id, id), branch_id=branch.id, root_id=root_id, revision=1)
        if tree is None:
            return replace(head, ecs_id=None, base_ecs_id=None, values={})
        return replace(head, ecs_id=tree.ecs_id, base_ecs_id=tree.ecs_id, **searchable(tree, view.catalog))

    # A root that was made and deleted on a branch has no head left once that is merged.
    headless = [
        Head(tenant=view.tenant, id="", branch_id="", lineage_id=id, type=root.type, root_id=id, ecs_id=None)
        for root in trees.values()
        if (id := root.lineage_id) not in heads
    ]
    return Batch(inserts=[*map(pinned, [*heads.values(), *headless])], updates=unpurged(heads.values()))
