"""Holding roots on a new branch at the versions that they had at some moment."""

from collections.abc import Collection
from dataclasses import replace

from wakeline.errors import LimitExceeded
from wakeline.records.commits import Branch, Commit
from wakeline.records.versions import MAIN, Head, head_id
from wakeline.registry.commits import MAX_ROOTS, unpurged
from wakeline.registry.view import View, searchable
from wakeline.storage.store import AnyOf, Batch, Query, Where


async def pins(view: View, branch: Branch, root_ids: Collection[str], order: int | None) -> Batch:
    """The heads that hold these roots as the view had them at a place in the store's order, or with None as now."""
    if len(root_ids) > MAX_ROOTS:
        raise LimitExceeded(f"A fork can pin {MAX_ROOTS:,} roots, and this thread has touched {len(root_ids):,}")
    heads = {id: head for id, head in (await view.heads(root_ids)).items() if not head.purged}
    versions = {id: head.ecs_id for id, head in heads.items()}
    if order is not None and heads:
        versions |= await _changed_since(view, heads, order)
    trees = await view.loader.load(view.tenant, filter(None, versions.values()))
    homes = {node.lineage_id: root.lineage_id for root in trees.values() for node in root.walk()}
    # A child has a head only if it ever changed roots, and then that head may name a later one.
    heads |= {id: h for id, h in (await view.heads(homes.keys() - heads.keys())).items() if h.root_id != homes[id]}

    def pinned(head: Head) -> Head:
        id, tree = head.lineage_id, trees.get(versions.get(head.lineage_id) or "")
        head = replace(head, id=head_id(branch.id, id), branch_id=branch.id, root_id=homes.get(id, id), revision=1)
        if tree is None:
            return replace(head, ecs_id=None, base_ecs_id=None, values={})
        return replace(head, ecs_id=tree.ecs_id, base_ecs_id=tree.ecs_id, **searchable(tree, view.catalog))

    return Batch(inserts=[*map(pinned, heads.values())], updates=unpurged(heads.values()))


async def _changed_since(view: View, heads: dict[str, Head], order: int) -> dict[str, str | None]:
    """The versions at that moment of those roots whose heads may have moved since."""
    later_on_main = [Where("branch_id", "eq", MAIN), Where("order", "gt", order)]
    where = AnyOf([later_on_main, [Where("branch_id", "in", view.chain[:-1])]])
    query = Query(view.tenant, [Where("lineage_ids", "in", list(heads)), where], ordered=True)
    found: dict[tuple[str, str], str | None] = {}
    for commit in await view.store.find(Commit, query):
        for root in commit.roots:
            if commit.order <= order:
                found[commit.branch_id, root.lineage_id] = root.after
            else:
                found.setdefault((commit.branch_id, root.lineage_id), root.before)
    versions: dict[str, str | None] = {}
    for id, head in heads.items():
        nearest = [each for each in view.chain[: view.chain.index(head.branch_id) + 1] if (each, id) in found]
        versions |= {id: found[nearest[0], id]} if nearest else {}
    return versions
