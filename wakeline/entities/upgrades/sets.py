"""Carrying sets through an upgrade, whose functions get each set as a list."""

from typing import Any

from wakeline.entities.classes.annotations import class_of, inside
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.upgrades.fit import StoredModel, _with_models


class StoredSet(list[Any]):
    """The list that an upgrade function gets for a set, in the order in which the members are stored."""

    kind: type[set[Any]] | type[frozenset[Any]] = set

    def __hash__(self) -> int:  # type: ignore[override]  # A frozen set can be a dict's key.
        return id(self)


def with_sets(value: Any, options: list[Any], catalog: Catalog) -> Any:
    """Turn each `StoredSet` in a value into a set again where today's class allows a set, and otherwise into a list.

    Validation alone would leave a list wherever that is allowed too, as in an `Any` field.
    """
    if isinstance(value, StoredModel):
        if cls := catalog.named(value.name):
            options = [cls]
        for name, part in value.items():
            value[name] = _part(part, options, name, catalog)
        return value
    if type(value) is dict:
        return {_hashable(key, catalog): _part(part, options, key, catalog) for key, part in value.items()}
    if type(value) is StoredSet and _allows(options, value.kind):
        return value.kind(_hashable(member, catalog) for member in value)
    if type(value) in (list, tuple, StoredSet):
        parts = [_part(part, options, at, catalog) for at, part in enumerate(value)]
        return tuple(parts) if type(value) is tuple else parts
    return value


def _part(part: Any, options: list[Any], segment: Any, catalog: Catalog) -> Any:
    if isinstance(part, dict | list | tuple):
        return with_sets(part, inside(options, segment), catalog)
    return part


def _hashable(value: Any, catalog: Catalog) -> Any:
    """Return a set's member or a dict's key with its sets and models restored. No list can stand in either."""
    if isinstance(value, dict | list | tuple):
        return _with_models(with_sets(value, [Any], catalog), catalog)
    return value


def _allows(options: list[Any], kind: type) -> bool:
    """Return whether a position keeps a set as a set, although it would take a list as well."""
    classes = [object if option in (Any, object) else class_of(option) for option in options]
    bases = [cls for cls in classes if cls and cls.__module__ in ("builtins", "collections.abc")]
    return any(issubclass(kind, cls) for cls in bases) and any(issubclass(list, cls) for cls in bases)
