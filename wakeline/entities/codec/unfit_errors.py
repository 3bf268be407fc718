"""Errors about stored data that no longer fits its class, which every reader of that data is shown."""

import re

from wakeline.entities.classes.annotations import classes_within, declared_fields
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.declared import holds_hidden, is_excluded
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.entity import Entity

_WITHOUT_VALUE = re.compile(
    r"is required|is stored, but [^;]*|there is no such field\. [^;]*|would get another value on each read[^;]*"
    r"|(expected|\w+ should) [^;]*?(?=, got )|(the upgrade from version \d+|a validator) failed with \w+"
)
"""Matches the start of a reason, as far as that is sure to quote no value."""


def without_hidden_values(error: FieldError, cls: type[Entity], catalog: Catalog) -> FieldError:
    """Return an error about a stored `cls` that quotes no stored value, if some reader may not see all of them."""
    if not _can_hide(cls, catalog):
        return error
    names = {name for each in classes_within(cls, into_entities=True) for name in declared_fields(each) or ()}
    path = error.path[:1]
    for segment in error.path[1:]:  # A dict's keys are values too.
        if isinstance(segment, str) and segment not in names:
            break
        path.append(segment)
    missing = re.search(r"failed with KeyError\('(\w+)'\)$", error.reason)
    if missing and missing[1] in names:
        return FieldError(error.reason, path, error.kind)
    known = _WITHOUT_VALUE.match(error.reason)
    return FieldError(known[0] if known else "is refused by a validator", path, error.kind)


def _can_hide(cls: type[Entity], catalog: Catalog) -> bool:
    """Return whether a class's data can hold a secret or a hidden field, or can be in or around an owned child."""
    classes = classes_within(cls, into_entities=True)
    for each in classes:
        fields = declared_fields(each) or {}
        if holds_hidden(*fields.values()) or any(is_excluded(each, name) for name in fields):
            return True
        if fields and not issubclass(each, Entity) and each.__subclasses__():
            return True
    owned = [catalog.named(name) for name in catalog.owned_types()]
    if any(issubclass(each, tuple(classes[1:])) for each in owned):
        return True
    return any(issubclass(cls, part) for part in classes_within(*owned, into_entities=True) if issubclass(part, Entity))
