"""`Catalog`, which finds an app's classes by their stored names, and the facts that are cached for each class.

A *foreign* class is a class for which Wakeline has no encoding of its own, such as a URL or a path. Its values are
stored as JSON, and Pydantic builds them again on load.
"""

import hashlib
import inspect
import ipaddress
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from types import GenericAlias
from typing import Any

import pydantic
from pydantic import BaseModel, ConfigDict, EncodedStr, PlainSerializer, PydanticUserError, TypeAdapter, WrapSerializer
from pydantic.fields import FieldInfo

from wakeline.entities.classes.annotations import annotated_fields, classes_in, declared_fields, parts_of, per_class
from wakeline.entities.classes.digest import class_text
from wakeline.entities.classes.markers import check_markers, marked
from wakeline.entities.values.entity import Entity, Key, Owner, Upgrade
from wakeline.entities.values.pydantic_internals import (
    field_infos,
    field_serialisers,
    is_fully_defined,
    serialiser_names,
)
from wakeline.entities.values.scalars import scalar_of
from wakeline.errors import DefinitionError, NotFound

_BUILT_IN: set[type] = {type(None), str, list, tuple, set, frozenset, dict}
# These only constrain a date. Checking them on every read would make a due date unreadable once it has passed.
_BUILT_IN |= {pydantic.FutureDate, pydantic.FutureDatetime, pydantic.PastDate, pydantic.PastDatetime}
_VALUE_CLASSES: dict[Any, tuple[type, ...]] = {
    pydantic.IPvAnyAddress: (ipaddress.IPv4Address, ipaddress.IPv6Address),
    pydantic.IPvAnyInterface: (ipaddress.IPv4Interface, ipaddress.IPv6Interface),
    pydantic.IPvAnyNetwork: (ipaddress.IPv4Network, ipaddress.IPv6Network),
}
"""For each annotation whose values are not instances of the annotation itself, the classes of those values."""


def stored_name(cls: type) -> str:
    """Return the name under which the values of a class are stored. A nested enum's is like `Order.Status`."""
    if issubclass(cls, Entity):
        return cls.__entity_name__
    if issubclass(cls, Enum) and cls.__qualname__.endswith(f".{cls.__name__}"):
        return cls.__qualname__.rpartition("<locals>.")[2]
    return cls.__name__


def own_name(enum_name: str) -> str:
    """Return an enum's stored name without the classes that the enum is nested in."""
    return enum_name.rpartition(".")[2]


def _is_nested_enum(cls: type) -> bool:
    return issubclass(cls, Enum) and stored_name(cls) != cls.__name__


@per_class
def is_named(cls: type) -> bool:
    """Return whether a class's name is stored with its values, as for enums, models, dataclasses and named tuples.

    A typed dict's name is not stored, because its values are plain dicts at run time.
    """
    return issubclass(cls, Enum) or (declared_fields(cls) is not None and not issubclass(cls, dict))


def _is_foreign(cls: type) -> bool:
    """Return whether only Pydantic knows how to build the values of a class, as for a URL, a path or a deque."""
    if cls in _BUILT_IN or cls.__module__ == "collections.abc" or declared_fields(cls) is not None:
        return False
    return not (issubclass(cls, Enum) or scalar_of(cls))


def _needs_rebuilding(annotation: Any, within: tuple[type, ...] = ()) -> bool:
    """Return whether an annotation mentions a foreign class, whose values Pydantic has to build again on load.

    Typed dicts are searched too. They are stored without a class, so the field that holds them has to do the work.
    """
    for cls in classes_in(annotation):
        if _is_foreign(cls):
            return True
        if issubclass(cls, dict) and cls not in within:
            fields = declared_fields(cls) or {}
            if any(_needs_rebuilding(hint, (*within, cls)) for hint in fields.values()):
                return True
    return False


@per_class
def rebuilders(cls: type) -> dict[str, TypeAdapter[Any]]:
    """Return a validator for each field of a class that is stored as JSON and must be built again, such as a URL.

    Each validator takes its value in a 1-tuple, because Pydantic refuses a config for a type that has its own config.
    """
    config = ConfigDict(arbitrary_types_allowed=True)
    fields = (declared_fields(cls) or {}).items()
    foreign: dict[str, Any] = {name: GenericAlias(tuple, (hint,)) for name, hint in fields if _needs_rebuilding(hint)}
    return {name: TypeAdapter(hint, config=config) for name, hint in foreign.items()}


def _has_serialiser(annotation: Any) -> bool:
    return any(isinstance(part, PlainSerializer | WrapSerializer | EncodedStr) for part in parts_of(annotation))


def refuse_serialisers(cls: type) -> None:
    """Raise `DefinitionError` if a dataclass, named tuple or typed dict has a serialiser or an excluded field.

    Wakeline applies these only in a Pydantic model. Ignoring them silently would show the data that they should hide.
    """
    if issubclass(cls, BaseModel):
        return
    fields = annotated_fields(cls)
    if not fields:
        return
    found = [name for name, annotation in fields.items() if _has_serialiser(annotation)]
    found += [name for name, annotation in fields.items() if _is_excluded(cls, name, annotation)]
    found += serialiser_names(cls)
    if found:
        fault = "serialisers and exclude apply only in a Pydantic model"
        raise DefinitionError(f"{cls.__name__}.{found[0]}: {fault}. Make {cls.__name__} a BaseModel")


def _is_excluded(cls: type, name: str, annotation: Any) -> bool:
    """Return whether a field has `Field(exclude=...)` or `Field(exclude_if=...)`, in its annotation or as a default."""
    settings = [*parts_of(annotation), field_infos(cls).get(name)]
    if dataclass_field := getattr(cls, "__dataclass_fields__", {}).get(name):
        settings.append(dataclass_field.default)
    return any(isinstance(setting, FieldInfo) and (setting.exclude or setting.exclude_if) for setting in settings)


@dataclass(frozen=True)
class SpecialFields:
    """The fields of a model class that need special handling: its serialised fields, its key and its owners."""

    serialised: frozenset[str]
    """The fields that `model_dump` changes, adds or leaves out."""
    key: str | None
    """The field that is marked `Key`."""
    owners: tuple[str, ...]
    """The fields that are marked `Owner`."""


@per_class
def special_fields(cls: type[BaseModel]) -> SpecialFields:
    """Return the serialised, key and owner fields of a model, whose annotations must all be defined.

    Raise `DefinitionError` if an entity class has a marker that would have no effect.
    """
    if issubclass(cls, Entity):
        check_markers(cls)
    serialised = {name for serialiser in field_serialisers(cls) for name in serialiser.fields}
    if "*" in serialised:
        serialised.remove("*")
        serialised.update(cls.model_fields)
    for name, field in cls.model_fields.items():
        if field.exclude or field.exclude_if or _has_serialiser(field.rebuild_annotation()):
            serialised.add(name)
    serialised.update(cls.model_computed_fields)
    keys = marked(cls, Key)
    return SpecialFields(serialised=frozenset(serialised), key=keys[0] if keys else None, owners=marked(cls, Owner))


def _field_classes(cls: type) -> Iterator[type]:
    """Yield the classes that a class's fields mention. Raise `DefinitionError` if an annotation cannot be resolved."""
    if issubclass(cls, BaseModel) and not is_fully_defined(cls):
        try:
            cls.model_rebuild()
        except (NameError, PydanticUserError) as error:
            cause = str(error).splitlines()[0]
            raise DefinitionError(f"{cls.__name__}: {cause}. Define it in the same module, or import it") from None
    for annotation in (declared_fields(cls) or {}).values():
        yield from classes_in(annotation)


@per_class
def shape_of(cls: type[Entity]) -> str:
    """Return a digest of an entity class's fields, validation rules and upgrades, leaving out its child entities.

    Data that was stored under the same digest is read without validation.
    """
    shape, nested_enums = _shape_and_nested_enums(cls)
    if nested_enums:
        return f"{shape}.{hashlib.sha256(repr(nested_enums).encode()).hexdigest()[:6]}"
    return shape


def differs_only_in_enum_names(cls: type[Entity], stored_shape: str) -> bool:
    """Return whether the class that had a shape is today's class, except for the stored names of its enums."""
    return stored_shape.partition(".")[0] == shape_of(cls).partition(".")[0]


def _shape_and_nested_enums(cls: type[Entity]) -> tuple[str, list[str]]:
    """Return the digest of an entity class, and the stored names of the nested enums that its values can hold."""
    # The upgrades' code counts, because fixing an upgrade changes how old versions read, and so how heads are indexed.
    upgrades = [list(map(_source_code, upgrades_from(cls, version))) for version in range(1, cls.__entity_version__)]
    classes = value_classes(cls)
    texts = {class_text(each) for each in classes if issubclass(each, Enum) or declared_fields(each) is not None}
    shape = hashlib.sha256(repr([upgrades, sorted(texts)]).encode()).hexdigest()[:10]
    return shape, sorted(map(stored_name, filter(_is_nested_enum, classes)))


def value_classes(cls: type) -> list[type]:
    """Return a class and the classes that its values can hold at any depth, leaving out its child entities."""
    classes: list[type] = [cls]
    for outer in classes:  # The loop appends to `classes`.
        for inner in _field_classes(outer):
            if inner in classes or issubclass(inner, Entity):
                continue
            classes.append(inner)
            if is_named(inner):
                classes += [subclass for subclass in _with_subclasses(inner)[1:] if subclass not in classes]
    return classes


def _source_code(upgrade: Upgrade) -> str:
    """Return the source code of an upgrade function, or an empty string if Python cannot find the code."""
    with suppress(OSError, TypeError):
        return inspect.getsource(upgrade)
    return ""


_ABSTRACT = (Entity, BaseModel, Enum)
"""Base classes that are too general to add to a catalog: their subclasses include every class of their kind."""


def _with_subclasses(cls: type) -> list[type]:
    """Return a class followed by its subclasses at any depth. `Entity`, `BaseModel` and `Enum` give an empty list."""
    if cls in _ABSTRACT:
        return []
    subclasses: list[type] = cls.__subclasses__()
    return [cls, *(member for sub in subclasses for member in _with_subclasses(sub))]


class Catalog:
    """The classes of an app, by stored name. A stored name is only looked up here, and never imported.

    An `open` catalog adds any class that it is asked about, which suits work that stores nothing, such as a diff.
    """

    def __init__(self, types: Iterable[type] = (), *, open: bool = False) -> None:
        self._open = open
        self._classes: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self.foreign: tuple[type, ...] = (object,) if open else ()
        """The classes whose values may be stored as Pydantic's JSON, such as URLs and paths."""
        for cls in types:
            self.add(cls)

    @cached_property
    def open_copy(self) -> "Catalog":
        """An open catalog that starts with these classes, under the same names."""
        return Catalog(self.classes(), open=True)

    def add(self, cls: type) -> None:
        """Add a class and the classes that its fields mention. Subclasses are added later, when they are needed.

        Raise `DefinitionError` if a class is declared wrongly, or if two classes have the same stored name.
        """
        if cls in self._names or cls in _ABSTRACT:
            return
        mentioned = list(_field_classes(cls))
        # `special_fields` checks an entity's markers. An open catalog skips the check, because a class that is never
        # stored, such as a tool's result, may reuse a type alias that includes `Key`.
        if not (self._open or issubclass(cls, Entity)):
            check_markers(cls)
        refuse_serialisers(cls)
        if is_named(cls):
            self._add_named(cls)
        elif _is_foreign(cls) and cls not in self.foreign:
            self.foreign += (cls, *_VALUE_CLASSES.get(cls, ()))
        elif mentioned:
            self._names[cls] = cls.__name__
        for inner in mentioned:
            self.add(inner)

    def _add_named(self, cls: type) -> None:
        """Record a class under its stored name. If that name is taken, an open catalog makes up another name."""
        name = stored_name(cls)
        if other := self._classes.get(name):
            if not self._open:
                fix = 'give one a stored name with name="..."' if issubclass(cls, Entity) else "rename one"
                both = f"{other.__module__}.{other.__qualname__} and {cls.__module__}.{cls.__qualname__}"
                raise DefinitionError(f"{both} would both be stored as {name}: {fix}")
            name = f"{name} {len(self._names)}"
        if issubclass(cls, BaseModel):
            special_fields(cls)
        self._classes[name] = cls
        self._names[cls] = name

    def _add_subclasses(self) -> None:
        # Subclasses are looked for on demand, because they can be defined after the app is.
        for known in list(self._classes.values()):
            for cls in _with_subclasses(known):
                if stored_name(cls) not in self._classes:
                    self.add(cls)

    def name_of(self, cls: type) -> str | None:
        """Return the stored name of a class, or None if the class is not one of the app's classes."""
        if cls not in self._names and (self._open or any(base in self._names for base in cls.__mro__)):
            self.add(cls)
        return self._names.get(cls)

    def named(self, name: str) -> Any:
        """Return the class with this stored name, or None if the app has no such class."""
        if name not in self._classes:
            self._add_subclasses()
        return self._classes.get(name)

    def enums_called(self, name: str) -> list[Any]:
        """Return the enum with this stored name, or else the enums of that name that are nested in any class."""
        if cls := self.named(name):
            return [cls]
        return [cls for cls in self._classes.values() if issubclass(cls, Enum) and cls.__name__ == own_name(name)]

    def classes(self) -> list[type]:
        """Return every class of the app that has a stored name."""
        self._add_subclasses()
        return list(self._classes.values())

    def entity_types(self, base: type[Entity] = Entity) -> dict[str, type[Entity]]:
        """Return the app's entity classes that are `base` or a subclass of `base`, by stored name."""
        self._add_subclasses()
        return {name: cls for name, cls in self._classes.items() if issubclass(cls, base)}

    def owned_types(self) -> list[str]:
        """Return the stored names of the entity classes that have an `Owner` field."""
        return [name for name, cls in self.entity_types().items() if special_fields(cls).owners]

    def entity_type(self, name: str) -> type[Entity]:
        """Return the entity class with this stored name, or raise `NotFound` with a list of the known names."""
        cls = self.named(name)
        if not (isinstance(cls, type) and issubclass(cls, Entity)):
            known = ", ".join(sorted(self.entity_types())) or "none"
            raise NotFound(f"There is no entity type {name[:100]!r}. The types are: {known}")
        return cls


def upgrades_from(cls: type[Entity], version: int) -> list[Upgrade]:
    """Return the functions that take a class's data from class version `version` to `version + 1`, bases first."""
    registered = (vars(base).get("__entity_upgrades__", {}) for base in reversed(cls.__mro__))
    return [upgrades[version] for upgrades in registered if version in upgrades]
