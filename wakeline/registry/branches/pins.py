"""Pins are heads that hold the roots of a new branch at the versions which they had at some moment."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from wakeline.limits import require_within
from wakeline.records.commits import Branch
from wakeline.records.versions import Head, head_id
from wakeline.registry.branches.as_of import versions_then
from wakeline.registry.commit.commit import unpurged
from wakeline.registry.read.view import View, searchable
from wakeline.storage.store import Batch


async def pins(view: View, branch: Branch, root_ids: Collection[str], order: int | None) -> Batch:
    """Return the batch that pins these roots on `branch`, at the versions that the view saw at `order`.

    `order` is a point in the store's order, or None for the current versions.
    """
    require_within("max_commit_roots", len(root_ids), "A fork would pin {} roots", "Fork a thread that touched fewer")
    heads = await view.heads(root_ids)
    purged = {id for id, head in heads.items() if head.purged}
    heads = {id: head for id, head in heads.items() if id not in purged}
    versions = {id: head.ecs_id for id, head in heads.items()}
    if order is not None and root_ids:
        versions = await versions_then(view, set(root_ids) - purged, order)
    return await pins_at(view, branch, heads, versions)


async def pins_at(view: View, branch: Branch, heads: dict[str, Head], versions: Mapping[str, str | None]) -> Batch:
    """Return the batch that pins the roots of these heads at these versions. A root with no version is hidden."""
    trees = await view.loader.load(view.tenant, filter(None, versions.values()))
    root_ids_then = {node.lineage_id: root.lineage_id for root in trees.values() for node in root.walk()}
    # A child has a head only if it ever changed roots, and then that head may name a later root.
    child_heads = await view.heads(root_ids_then.keys() - heads.keys())
    heads = heads | {id: head for id, head in child_heads.items() if head.root_id != root_ids_then[id]}

    def pinned(head: Head) -> Head:
        id = head.lineage_id
        tree = trees.get(versions.get(id) or "")
        root_id = id if tree else root_ids_then.get(id, head.root_id)
        head = replace(head, id=head_id(branch.id, id), branch_id=branch.id, root_id=root_id, revision=1)
        if tree is None:
            return replace(head, ecs_id=None, base_ecs_id=None, values={})
        return replace(head, ecs_id=tree.ecs_id, base_ecs_id=tree.ecs_id, **searchable(tree, view.catalog))

    # A root that was made and deleted on a branch has no head left once that branch is merged.
    types = {root.lineage_id: root.type for root in trees.values()}
    headless = [
        Head(tenant=view.tenant, id="", branch_id="", lineage_id=id, type=type_name, root_id=id, ecs_id=None)
        for id, type_name in types.items()
        if id not in heads
    ]
    return Batch(inserts=[pinned(head) for head in (*heads.values(), *headless)], updates=unpurged(heads.values()))
