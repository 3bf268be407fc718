"""Edits that arrive as JSON, as changesets."""

from typing import Any

import jsonpatch
from jsonpointer import JsonPointerException

from wakeline.entities.catalog import plan_of, stored_name
from wakeline.entities.entity import Entity
from wakeline.entities.graft import from_json
from wakeline.entities.node import Node
from wakeline.entities.render import to_json
from wakeline.entities.validation import brief
from wakeline.errors import Invalid, LimitExceeded, NotFound, about
from wakeline.registry.changeset import Changeset
from wakeline.registry.checkout import Checkout
from wakeline.registry.commits import MAX_ROOTS
from wakeline.registry.preparing import prepare
from wakeline.registry.unit import Entities, Workspace
from wakeline.registry.view import View


async def creating(view: View, cls: type[Entity], data: Any) -> Changeset:
    """A new root."""
    space = Workspace(view)
    with about("data"):
        Entities(space).add(from_json(cls, data, view.catalog))
        return (await prepare(space)).changeset


async def importing(view: View, cls: type[Entity], records: list[Any]) -> Changeset:
    """New roots, and new data for those whose key exists."""
    if len(records) > MAX_ROOTS:
        raise LimitExceeded(f"One import takes {MAX_ROOTS:,} records, and this has {len(records):,}", ["records"])

    def read(number: int, replacing: Node | None = None) -> Entity:
        try:
            return from_json(cls, records[number], view.catalog, replacing)
        except Invalid as error:
            raise type(error)(f"Record {number}: {error}", ["records", number, *error.field]) from None

    entities, field = [*map(read, range(len(records)))], plan_of(cls).key
    numbers: dict[str, int] = {}
    for number, key in enumerate(str(getattr(entity, field)) for entity in entities) if field else ():
        if numbers.setdefault(key, number) != number:
            message = f"Records {numbers[key]} and {number} both have the {field} {brief(key)}. Keep one"
            raise Invalid(message, ["records", number, str(field)])
    heads = await view.by_keys([stored_name(cls)], list(numbers)) if numbers else []
    trees, space = await view.trees(heads), Workspace(view)
    existing = {numbers[head.key or ""]: trees[head.lineage_id] for head in heads}
    space.tracked += [read(number, tree) for number, tree in existing.items()]
    space.added += [entity for number, entity in enumerate(entities) if number not in existing]
    return (await prepare(space)).changeset


async def patching(view: View, lineage_id: str, patch: Any, base_version: str | None) -> Changeset:
    """An RFC 6902 patch of an entity, applied to a version or else to its head."""
    space = Workspace(view)
    with about("baseVersion" if base_version else "lineageId"):
        checkout, node = await _find(space, lineage_id, base_version)
    with about("patch"):
        data = _patched(to_json(node, view.catalog), patch)
        edited = from_json(view.catalog.entity_type(node.type), data, view.catalog, node)
        if node is checkout.node:
            space.tracked.append(edited)
        else:
            checkout.object(node.lineage_id).__setstate__(edited.__getstate__())
        return (await prepare(space)).changeset


async def deleting(view: View, lineage_id: str) -> Changeset:
    """The deletion of a root, or the removal of a child from its parent."""
    space = Workspace(view)
    with about("lineageId"):
        checkout, node = await _find(space, lineage_id, None)
    if node is checkout.node:  # Without loading it, so that data which no longer fits its class can be deleted.
        return Changeset({node.lineage_id: node}, {})
    Entities(space).remove(checkout.object(node.lineage_id))
    return (await prepare(space)).changeset


async def _find(space: Workspace, lineage_id: str, version: str | None) -> tuple[Checkout, Node]:
    found = await space.by_id(version or lineage_id)
    if found is None or found[1].lineage_id != lineage_id:
        which = f"has no version {brief(version)}" if version else "does not exist, or was deleted"
        raise NotFound(f"The lineage {brief(lineage_id)} {which}")
    return found


def _patched(data: Any, patch: Any) -> Any:
    if not isinstance(patch, list):
        raise Invalid('A patch is a list of operations, like [{"op": "replace", "path": "/title", "value": "Japan"}]')
    for number, operation in enumerate(patch):
        if not (isinstance(operation, dict) and isinstance(operation.get("path"), str)):
            raise Invalid(f'Operation {number} of the patch must be an object with an "op" and a "path"', [number])
        try:
            data = jsonpatch.apply_patch(data, [operation], in_place=True)
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError) as error:
            cause = (
                str(error).split(" not found in ")[0] + " not found" if " not found in " in str(error) else str(error)
            )
            raise Invalid(
                f"Operation {number} of the patch fails at {brief(operation['path'])}: {cause[:200]}", [number]
            ) from None
    return data
