"""Finding `Key`, `Owner`, `Indexed` and `BigInt` in a class. A marker either counts or is refused, wherever it is."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel

from wakeline.entities.classes.annotations import alternatives, annotated_fields, classes_in, parts_of, subclasses_among
from wakeline.entities.values.entity import BigInt, Entity, Indexed, Key, Owner
from wakeline.entities.values.paths import Path
from wakeline.errors import DefinitionError

_MARKERS = (Key, Owner, Indexed, BigInt)


def _is(item: Any, marker: type) -> bool:
    return item is marker or isinstance(item, marker)


def marks(annotation: Any, marker: type) -> bool:
    """Whether a marker stands anywhere in an annotation, aliases included."""
    return any(_is(part, marker) for part in parts_of(annotation))


def marked(cls: type, marker: type) -> tuple[str, ...]:
    """The fields of a class that have a marker."""
    return tuple(name for name, annotation in annotated_fields(cls).items() if marks(annotation, marker))


def indexed_paths(cls: type[BaseModel], within: tuple[type, ...] = ()) -> Iterator[Path]:
    """The paths of a type's own values that are marked `Indexed`."""
    yield from ((name,) for name in marked(cls, Indexed))
    for name, field in cls.model_fields.items():
        for inner in subclasses_among(alternatives(field.annotation), BaseModel):
            if not issubclass(inner, Entity) and inner not in within:
                yield from ((name, *path) for path in indexed_paths(inner, (*within, cls)))


def check_markers(cls: type) -> None:
    """Raise `DefinitionError` for a marker that would have no effect."""
    for name, fault in _faults(cls):
        raise DefinitionError(f"{cls.__name__}.{name}{fault}")
    if len(keys := marked(cls, Key)) > 1:
        raise DefinitionError(f"{cls.__name__} marks {' and '.join(keys)} as Key. Keep one, and mark the rest Indexed")


def _faults(cls: type) -> Iterator[tuple[str, str]]:
    fields, keys, owners = annotated_fields(cls), marked(cls, Key), marked(cls, Owner)
    for marker, names in ((Key, keys), (Owner, owners)) if not issubclass(cls, Entity) else ():
        for name in names:
            yield name, f": {marker.__name__} counts only on a root's own field. Mark it there"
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
            if subclasses_among([part], Mapping) and any(marks(each, Indexed) for each in get_args(part)):
                yield name, ": the entries of a dict cannot be Indexed. Make the value a field"
    for name in marked(cls, BigInt):
        for part in parts_of(fields[name]):
            if get_origin(part) is Annotated and any(_is(item, BigInt) for item in part.__metadata__):
                classes = [*classes_in(part)]
                if classes and not subclasses_among(classes, int):
                    yield name, " is a BigInt, so its type must be int"
    if issubclass(cls, BaseModel):
        yield from _misplaced(cls)
        yield from _dropped(cls, keys, owners)


def _misplaced(cls: type[BaseModel]) -> Iterator[tuple[str, str]]:
    for marker in _MARKERS:
        for name, field in cls.model_fields.items():
            if _is(field.default, marker):
                yield name, f" has {marker.__name__} as its default. Write {name}: Annotated[..., {marker.__name__}]"
    for name, computed in cls.model_computed_fields.items():
        getter = getattr(computed.wrapped_property, "fget", None) or getattr(computed.wrapped_property, "func", None)
        returned = computed.return_type, getattr(getter, "__annotations__", {}).get("return")
        for marker in (Key, Owner, Indexed):
            if any(marks(each, marker) for each in returned):
                yield name, f" is computed, and {marker.__name__} counts only on a stored field. Make it one"


def _dropped(cls: type[BaseModel], keys: tuple[str, ...], owners: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Pydantic forgets a field's markers when a subclass declares it again."""
    for base in subclasses_among(cls.__mro__[1:], BaseModel):
        lost = [(name, "Owner") for name in marked(base, Owner) if name not in owners]
        lost += [(name, "Key") for name in marked(base, Key) if not keys]
        for name, marker in lost:
            yield name, f" is declared again without the {marker} that it has in {base.__name__}. Repeat the marker"
