"""Giving stored enum members the names that their enums have today.

An enum that is nested in a class is stored as `Order.Status`. Release 0.1.0 stored it as `Status`, and it may have
been moved since. The annotation of the member's field says which enum is meant.
"""

from enum import Enum
from typing import Any, get_args

from wakeline.entities.classes.annotations import alternatives, classes_in, inside, per_class
from wakeline.entities.classes.catalog import Catalog, own_name, stored_name, value_classes
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import COLLECTIONS, SETS, Fields, Value, canonical, only_nodes, tag_of


def with_enum_names(data: Fields, cls: type, catalog: Catalog) -> Fields:
    """Return the encoded fields of an entity of class `cls`, with each enum under its present stored name."""
    enums = _enums_of(cls)

    def renamed(value: Value, options: list[Any]) -> Value:
        tag = tag_of(value)
        if tag == "enum":
            return [tag, _present_name(value[1], options, enums, catalog), value[2]]
        if tag == "model":
            return [tag, value[1], fields(value[2], catalog.named(value[1]) or Any)]
        if (tag != "dict" and tag not in COLLECTIONS) or (tag != "dict" and only_nodes(value[1])):
            return value
        items = [renamed(item, inside(options, at)) if type(item) is list else item for at, item in entries(value)]
        if tag == "dict":
            key_options = alternatives(*(key for option in options for key in get_args(option)[:1]))
            return [tag, [renamed(key, key_options) for key in value[1]], items]
        return [tag, sorted(items, key=canonical) if tag in SETS else items]

    def fields(values: Fields, owner: Any) -> Fields:
        return {name: renamed(value, inside([owner], name)) for name, value in values.items()}

    return fields(data, cls) if enums else data


@per_class
def _enums_of(cls: type) -> list[type]:
    """Return the enums that a class's fields mention at any depth, also in the subclasses of its plain models."""
    return [each for each in value_classes(cls) if issubclass(each, Enum)]


def _present_name(name: str, options: list[Any], enums: list[type], catalog: Catalog) -> str:
    """Return the stored name of the enum that a stored name means at a position that allows `options`.

    If the position names no such enum, it is the enum of that name, or else the only one among the entity's `enums`.
    """
    allowed = [cls for option in options for cls in classes_in(option) if issubclass(cls, Enum)]
    if name in map(stored_name, allowed):
        return name
    if matches := _called(own_name(name), allowed):
        return matches[0]
    if known := catalog.named(name):
        return stored_name(known)
    matches = _called(own_name(name), enums)
    return matches[0] if len(matches) == 1 else name


def _called(name: str, enums: list[Any]) -> list[str]:
    return [stored_name(cls) for cls in dict.fromkeys(enums) if cls.__name__ == name]
