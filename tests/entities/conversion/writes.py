"""The ways in which a client writes, as the tests of conversion use them."""

from wakeline.entities.codec.render import render
from wakeline.entities.json_input.partial import TypedInput
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.json_edits import apply_patch, import_records, update_from_input
from wakeline.registry.registry import view_of


async def patch(registry, entity, *operations):
    view = view_of(registry)
    await commit(view, [await apply_patch(view, entity.lineage_id, list(operations), None)], Cause())


async def update(registry, entity, **fields):
    view = view_of(registry)
    given = TypedInput(type(entity), fields, {}, None)
    await commit(view, [await update_from_input(view, entity.lineage_id, given, None)], Cause())


async def exported(registry, entity):
    view = view_of(registry)
    return render((await view.roots([entity.lineage_id]))[entity.lineage_id], view.visibility)


async def import_one(registry, cls, record, *, replace=False):
    view = view_of(registry)
    await commit(view, [await import_records(view, cls, [record], replace=replace)], Cause())
