"""This module turns the edits that clients send, as JSON or as typed input, into changesets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.json_input.build import from_json, from_patch
from wakeline.entities.json_input.partial import TypedInput, from_partial
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound, errors_under
from wakeline.limits import require_within
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.edit.checkout import Checkout
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.finite_floats import require_finite_floats
from wakeline.registry.edit.imports import changeset_of, read_records
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.read_set import ReadSet
from wakeline.registry.read.view import View


async def create_from_json(view: View, cls: type[Entity], data: Any) -> Changeset:
    """Return the changeset that creates a root from JSON data."""
    unit = UnitOfWork(view)
    with errors_under("data"):
        Entities(unit).add(from_json(cls, data, view.visibility))
        return await _changeset(unit)


async def import_records(view: View, cls: type[Entity], records: list[Any], replace: bool = False) -> Changeset:
    """Return the changeset that imports JSON records as roots.

    A record whose key exists sets the fields that it has, or with `replace` becomes all of that root's data.
    """
    require_within("max_commit_roots", len(records), "This import has {} records", "Split it up", "records")
    imported = await read_records(view, cls, records, replace=replace)
    field = str(special_fields(cls).key)
    numbers: dict[str, int] = {}
    for number, record in enumerate(imported):
        if record.key is not None and numbers.setdefault(record.key, number) != number:
            both = f"Records {numbers[record.key]} and {number}"
            raise Invalid(
                f"{both} both have the {field} {short_repr(record.key)}. Keep one", ["records", number, field]
            )
        if error := record.error:
            raise type(error)(f"Record {number}: {error}", ["records", number, *error.field])
    changeset = await changeset_of(view, cls, imported)
    require_finite_floats(changeset, view.catalog)
    return changeset


async def _changeset(unit: UnitOfWork) -> Changeset:
    """End a unit of work that holds a client's edit, and return its changeset."""
    changeset = (await prepare(unit)).changeset
    require_finite_floats(changeset, unit.view.catalog)
    return changeset


def _on_current_versions(changeset: Changeset) -> Changeset:
    """Return a changeset that is not merged if its roots have changed, so that the edit can be applied again."""
    return replace(changeset, reads=ReadSet({id: root.ecs_id for id, root in changeset.base.items()}))


async def apply_patch(view: View, lineage_id: str, patch: Any, base_version: str | None) -> Changeset:
    """Return the changeset that applies an RFC 6902 patch to an entity, at `base_version` or else at its head."""
    return await _editing(
        view, lineage_id, base_version, "patch", lambda node: from_patch(node, patch, view.visibility)
    )


async def create_from_input(view: View, given: TypedInput) -> Changeset:
    """Return the changeset that creates a root from typed input."""
    unit = UnitOfWork(view)
    with errors_under("input"):
        Entities(unit).add(from_partial(given, None, view.visibility))
        return await _changeset(unit)


async def update_from_input(view: View, lineage_id: str, given: TypedInput, base_version: str | None) -> Changeset:
    """Return the changeset that sets the given fields of an entity, at `base_version` or else at its head."""
    return await _editing(
        view, lineage_id, base_version, "input", lambda node: from_partial(given, node, view.visibility)
    )


async def _editing(
    view: View, lineage_id: str, base_version: str | None, argument: str, edit: Callable[[Node], Entity]
) -> Changeset:
    """Return the changeset that replaces an entity with the result of `edit`, reporting its errors under `argument`."""
    unit = UnitOfWork(view)
    with errors_under("baseVersion" if base_version else "lineageId"):
        checkout, node = await _find(unit, lineage_id, base_version)
    with errors_under(argument):
        edited = edit(node)
        if node is checkout.node:
            unit.tracked.append(edited)
        else:  # A child is overwritten in place, so that its parent holds the edit.
            checkout.object(node.lineage_id).__setstate__(edited.__getstate__())
        changeset = await _changeset(unit)
    return changeset if base_version else _on_current_versions(changeset)


async def delete(view: View, lineage_id: str) -> Changeset:
    """Return the changeset that deletes a root, or that removes a child from its parent."""
    unit = UnitOfWork(view)
    with errors_under("lineageId"):
        checkout, node = await _find(unit, lineage_id, None)
    if node is checkout.node:  # No object is built, so even a root that no longer fits its class can be deleted.
        return _on_current_versions(Changeset({node.lineage_id: node}, {}))
    Entities(unit).remove(checkout.object(node.lineage_id))
    return _on_current_versions((await prepare(unit)).changeset)


async def _find(unit: UnitOfWork, lineage_id: str, version: str | None) -> tuple[Checkout, Node]:
    """Return the checkout and node of a lineage, at a version or else at its head. Raise `NotFound` if missing."""
    found = await unit.by_id(version or lineage_id)
    if found is None or found[1].lineage_id != lineage_id:
        which = f"has no version {short_repr(version)}" if version else "does not exist, or was deleted"
        raise NotFound(f"The lineage {short_repr(lineage_id)} {which}")
    return found
