"""This module matches imported records with the stored roots that have their keys, for the command and the mutation."""

import dataclasses
from contextlib import suppress
from typing import Any

from wakeline.entities.classes.annotations import field_named
from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.classes.keys import stored_key
from wakeline.entities.json_input.build import from_json
from wakeline.entities.json_input.update import as_whole, from_update
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import validated_field
from wakeline.errors import Invalid
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.registry.read.read_set import ReadSet
from wakeline.registry.read.view import View


@dataclasses.dataclass(slots=True)
class Imported:
    """One record of an import, which has either its `entity` or the `error` that makes it invalid."""

    entity: Entity | None = None
    error: Invalid | None = None
    key: str | None = None
    stored: Node | None = None
    """The root that has the record's key."""


async def read_records(view: View, cls: type[Entity], records: list[Any], *, replace: bool) -> list[Imported]:
    """Return each record as a new entity, or as an edit of the stored root that has its key.

    An edit sets only the record's fields, unless it is to `replace` all of the root's data.
    """
    results = [_as_new(view, cls, record) for record in records]
    spellings = [_keys(cls, record, result.entity) for record, result in zip(records, results, strict=True)]
    wanted = list({key for keys in spellings for key in keys})
    heads = await view.by_keys([stored_name(cls)], wanted) if wanted else []
    trees = await view.trees(heads)
    roots = {head.key: trees[head.lineage_id] for head in heads if head.lineage_id in trees}
    for number, keys in enumerate(spellings):
        if found := [key for key in keys if key in roots]:
            results[number] = _as_edit(view, cls, records[number], roots[found[0]], replace)
            results[number].key = found[0]
        elif keys:
            results[number].key = keys[-1]
    return results


async def changeset_of(view: View, cls: type[Entity], records: list[Imported]) -> Changeset:
    """Return the changeset that stores valid records. It is not merged if a root changes, but must be made again."""
    unit = UnitOfWork(view)
    reads = ReadSet()
    for record in records:
        assert record.entity is not None
        if record.stored:
            unit.tracked.append(record.entity)
            reads.roots[record.stored.lineage_id] = record.stored.ecs_id
        else:
            unit.added.append(record.entity)
            if record.key is not None:
                reads.missing_keys.add((stored_name(cls), record.key))
    return dataclasses.replace((await prepare(unit)).changeset, reads=reads)


def _as_new(view: View, cls: type[Entity], record: Any) -> Imported:
    try:
        return Imported(from_json(cls, as_whole(record), view.visibility))
    except Invalid as error:
        return Imported(error=error.with_traceback(None))


def _as_edit(view: View, cls: type[Entity], record: Any, root: Node, replace: bool) -> Imported:
    try:
        if replace:
            return Imported(from_json(cls, as_whole(record), view.visibility, root), stored=root)
        return Imported(from_update(cls, record, view.visibility, root), stored=root)
    except Invalid as error:
        if root.problem and not replace:
            advice = "The stored root no longer fits its class. Give the fields at fault, or import with replace"
            error = type(error)(f"{error}. {advice}", error.field)
        return Imported(error=error, stored=root)


def _keys(cls: type[Entity], record: Any, entity: Entity | None) -> list[str]:
    """Return a record's key as it is written, and then as the class converts it. `entity` is the record if it is whole.

    The written key comes first, because an export holds keys that were converted already.
    """
    field = special_fields(cls).key
    if not field or not isinstance(record, dict):
        return []
    given = [value for name, value in record.items() if field_named(cls, name) == field and type(value) in (str, int)]
    keys = given[:1]
    if entity is not None:
        keys.append(getattr(entity, field))
    elif given:
        with suppress(Exception):  # The key's validator may need other fields. The record's own error is reported.
            keys.append(validated_field(cls, field, given[0]))
    return [stored_key(cls, key) for key in keys]
