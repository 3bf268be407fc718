"""Finding and checking the markers `Key`, `Owner`, `Indexed` and `BigInt` in a class.

A marker is never silently ignored: wherever it stands, it either takes effect or is refused.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel

from wakeline.entities.classes.annotations import alternatives, annotated_fields, classes_in, parts_of, subclasses_among
from wakeline.entities.values.entity import BigInt, Entity, Indexed, Key, Owner
from wakeline.entities.values.paths import Path
from wakeline.errors import DefinitionError

_MARKERS = (Key, Owner, Indexed, BigInt)


def _is_marker(item: Any, marker: type) -> bool:
    """Return whether an item is the marker, written either as the class `Key` or as the instance `Key()`."""
    return item is marker or isinstance(item, marker)


def has_marker(annotation: Any, marker: type) -> bool:
    """Return whether a marker such as `Key` occurs anywhere in an annotation, including inside type aliases."""
    return any(_is_marker(part, marker) for part in parts_of(annotation))


def marked(cls: type, marker: type) -> tuple[str, ...]:
    """Return the names of the fields of a class whose annotations have this marker."""
    return tuple(name for name, annotation in annotated_fields(cls).items() if has_marker(annotation, marker))


def indexed_paths(cls: type[BaseModel], within: tuple[type, ...] = ()) -> Iterator[Path]:
    """Yield the path of each `Indexed` field in a model and in its plain models. Child entities are not searched."""
    yield from ((name,) for name in marked(cls, Indexed))
    for name, field in cls.model_fields.items():
        for inner in subclasses_among(alternatives(field.annotation), BaseModel):
            if not issubclass(inner, Entity) and inner not in within:
                yield from ((name, *path) for path in indexed_paths(inner, (*within, cls)))


def check_markers(cls: type) -> None:
    """Raise `DefinitionError` if a class has a marker that would have no effect, or has more than one `Key`."""
    first_fault = next(_faults(cls), None)
    if first_fault:
        name, fault = first_fault
        raise DefinitionError(f"{cls.__name__}.{name}{fault}")
    keys = marked(cls, Key)
    if len(keys) > 1:
        raise DefinitionError(f"{cls.__name__} marks {' and '.join(keys)} as Key. Keep one, and mark the rest Indexed")


def _faults(cls: type) -> Iterator[tuple[str, str]]:
    """Yield each wrong use of a marker in a class, as the field's name and the rest of the error message."""
    fields = annotated_fields(cls)
    keys = marked(cls, Key)
    owners = marked(cls, Owner)
    if not issubclass(cls, Entity):
        for marker, names in ((Key, keys), (Owner, owners)):
            for name in names:
                yield name, f": {marker.__name__} counts only on an entity's own field. Mark it there"
    for name in keys:
        if alternatives(fields[name]) not in ([str], [int], [UUID]):
            yield name, " is a Key, so its type must be str, int or UUID"
    for name in owners:
        if not {str} <= set(classes_in(fields[name])) <= {str, list, set, frozenset, tuple, type(None)}:
            yield name, " is an Owner, so its type must be str or a list of str"
    for name in marked(cls, Indexed):
        if not issubclass(cls, BaseModel):
            yield name, f": Indexed counts only in a Pydantic model. Make {cls.__name__} one"
        for part in parts_of(fields[name]):
            if subclasses_among([part], Mapping) and any(has_marker(each, Indexed) for each in get_args(part)):
                yield name, ": the entries of a dict cannot be Indexed. Make the value a field"
    for name in marked(cls, BigInt):
        for part in parts_of(fields[name]):
            if get_origin(part) is Annotated and any(_is_marker(item, BigInt) for item in part.__metadata__):
                classes = list(classes_in(part))
                if classes and not subclasses_among(classes, int):
                    yield name, " is a BigInt, so its type must be int"
    if issubclass(cls, BaseModel):
        yield from _misplaced_markers(cls)
        yield from _dropped_markers(cls, keys, owners)


def _misplaced_markers(cls: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Yield a fault for each marker that is written as a field's default, or that stands on a computed field."""
    for marker in _MARKERS:
        for name, field in cls.model_fields.items():
            if _is_marker(field.default, marker):
                yield name, f" has {marker.__name__} as its default. Write {name}: Annotated[..., {marker.__name__}]"
    for name, computed in cls.model_computed_fields.items():
        getter = getattr(computed.wrapped_property, "fget", None) or getattr(computed.wrapped_property, "func", None)
        return_types = computed.return_type, getattr(getter, "__annotations__", {}).get("return")
        for marker in (Key, Owner, Indexed):
            if any(has_marker(annotation, marker) for annotation in return_types):
                yield name, f" is computed, and {marker.__name__} counts only on a stored field. Make it one"


def _dropped_markers(cls: type[BaseModel], keys: tuple[str, ...], owners: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield a fault for each `Key` or `Owner` of a base class that a subclass has lost.

    Pydantic forgets a field's markers when a subclass declares the field again.
    """
    for base in subclasses_among(cls.__mro__[1:], BaseModel):
        lost = [(name, "Owner") for name in marked(base, Owner) if name not in owners]
        lost += [(name, "Key") for name in marked(base, Key) if not keys]
        for name, marker in lost:
            yield name, f" is declared again without the {marker} that it has in {base.__name__}. Repeat the marker"
