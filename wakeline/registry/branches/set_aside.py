"""Keeps edits that cannot be merged on a branch of their own, where a person can settle the conflicts."""

from dataclasses import replace

from wakeline.registry.branches.branches import new_branch
from wakeline.registry.branches.pins import pins_at
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.rebase import keys_of
from wakeline.registry.read.view import View
from wakeline.storage.store import Batch


async def branch_for(view: View, changeset: Changeset) -> View:
    """Store a new branch on which a changeset commits without a conflict, and return the view of that branch.

    The branch has the changeset's roots as they were read, and lacks any root that has since taken one of their keys.
    """
    branch = new_branch(view)
    heads = {id: head for id, head in (await view.heads(changeset.base)).items() if not head.purged}
    versions = {id: changeset.base[id].ecs_id for id in heads}
    for type_name, key in keys_of(changeset.proposed.values(), view).values():
        heads = {head.lineage_id: head for head in await view.key_holders([type_name], [key])} | heads
    await view.store.write(Batch(inserts=[branch]) + await pins_at(view, branch, heads, versions))
    return replace(view, branch=branch)
