"""This module finds the entity classes that are private only as parts of an owned root."""

from wakeline.entities.classes.annotations import classes_within
from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.values.entity import Entity


def owned_type_around(cls: type[Entity], catalog: Catalog) -> str | None:
    """Return the name of an entity type that has an `Owner` field and can hold a `cls`.

    Return None if there is no such type, or if `cls` has an owner or a key of its own and so is meant to be a root.
    """
    if special_fields(cls).owners or special_fields(cls).key:
        return None
    for name in catalog.owned_types():
        parts = classes_within(catalog.entity_type(name), into_entities=True)[1:]
        if any(issubclass(cls, part) for part in parts if issubclass(part, Entity) and part is not Entity):
            return name
    return None
