"""Refusing a client's NaN or infinity in a field that the typed schema serves as a `Float`, which has neither."""

from collections.abc import Iterator, Mapping
from typing import Any

from wakeline.entities.classes.annotations import class_of, declared_fields, inside
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.json_scalars import unwrapped
from wakeline.entities.values.locations import NodeLocation, entries, entry
from wakeline.entities.values.node import Node, Value, tag_of
from wakeline.entities.values.paths import Path
from wakeline.registry.commit.changeset import Changeset

_NOT_FINITE = ("nan", "inf", "-inf")


def require_finite_floats(changeset: Changeset, catalog: Catalog) -> None:
    """Raise `Invalid` if an edit adds such a number to a field. Those that the field already holds may stay."""
    changes = changeset.changes
    for id, node in changes.new.items():
        old = changes.old.get(id) or node.source
        for name, value in node.data.items():
            before = old.data.get(name) if old else None
            if type(value) is not list or value is before:
                continue
            paths = _unreadable(node, name, value, catalog)
            known = _unreadable(node, name, before, catalog) if paths else []
            if len(paths) > len(known):
                path = next(path for path in paths if path not in known)
                place = _location_of(id, changeset)
                reason = "expected a finite number, since a GraphQL Float cannot be NaN or infinite"
                raise FieldError(reason, [*place.path, name, *path]).within(place.root.type)


def _location_of(lineage_id: str, changeset: Changeset) -> NodeLocation:
    places = (place for root in changeset.proposed.values() for place in NodeLocation(root).walk())
    return next(place for place in places if place.node.lineage_id == lineage_id)


def _unreadable(node: Node, name: str, value: Value, catalog: Catalog) -> list[Path]:
    """Return the paths in a field's value of the floats that the typed schema could not give."""
    options = [catalog.named(node.type)]
    return [path for path in _not_finite(value) if _is_typed_float(value, inside(options, name), path, catalog)]


def _not_finite(value: Value) -> Iterator[Path]:
    if tag_of(value) == "float" and value[1] in _NOT_FINITE:
        yield ()
    for segment, part in entries(value):
        if type(part) is list:
            yield from ((segment, *path) for path in _not_finite(part))


def _is_typed_float(value: Value, options: list[Any], path: Path, catalog: Catalog) -> bool:
    """Return whether a path leads to a `Float`, and not into `JSON`, which gives such a number as a string."""
    in_plain_dict = False
    for segment in path:
        classes = [class_of(option) for option in options if option is not type(None)]
        is_model = [cls is not None and declared_fields(cls) is not None for cls in classes]
        if None in classes or (len(classes) > 1 and not all(is_model)):
            return False
        if any(is_model):
            in_plain_dict = False  # A dict of models is typed.
        elif any(cls and issubclass(cls, Mapping) for cls in classes):
            in_plain_dict = True
        if tag_of(value) == "model":
            cls = catalog.named(value[1])
            options = unwrapped([cls]) if unwrapped([cls]) != [cls] else inside([cls], segment)
        else:
            options = inside(options, segment)
        value = entry(value, segment)
    return not in_plain_dict and set(map(class_of, options)) - {type(None)} == {float}
