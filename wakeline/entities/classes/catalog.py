"""The classes that stored names stand for, with what is worked out once about each."""

import hashlib
import inspect
import ipaddress
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from types import GenericAlias
from typing import Any

import pydantic
from pydantic import BaseModel, ConfigDict, PlainSerializer, PydanticUserError, TypeAdapter, WrapSerializer
from pydantic.fields import FieldInfo

from wakeline.entities.classes.annotations import annotated_fields, classes_in, declared_fields, parts_of, per_class
from wakeline.entities.classes.digest import outline
from wakeline.entities.classes.markers import check_markers, marked
from wakeline.entities.values.entity import Entity, Key, Owner, Upgrade
from wakeline.entities.values.scalars import scalar_of
from wakeline.errors import DefinitionError, NotFound

_BUILT_IN: set[type] = {type(None), str, list, tuple, set, frozenset, dict}
# These only constrain a date. Checking them on every read would make a due date unreadable once it has passed.
_BUILT_IN |= {pydantic.FutureDate, pydantic.FutureDatetime, pydantic.PastDate, pydantic.PastDatetime}
_VALUES: dict[Any, tuple[type, ...]] = {
    pydantic.IPvAnyAddress: (ipaddress.IPv4Address, ipaddress.IPv6Address),
    pydantic.IPvAnyInterface: (ipaddress.IPv4Interface, ipaddress.IPv6Interface),
    pydantic.IPvAnyNetwork: (ipaddress.IPv4Network, ipaddress.IPv6Network),
}
"""Annotations whose values are of other classes."""


def stored_name(cls: type) -> str:
    """The name under which values of a class are stored."""
    return cls.__entity_name__ if issubclass(cls, Entity) else cls.__name__


@per_class
def is_named(cls: type) -> bool:
    """Whether values of a class are stored with its name. A typed dict is a plain dict at run time."""
    return issubclass(cls, Enum) or (declared_fields(cls) is not None and not issubclass(cls, dict))


def _is_foreign(cls: type) -> bool:
    """Whether only Pydantic knows how to build this class, as for a URL, a path or a deque."""
    if cls in _BUILT_IN or cls.__module__ == "collections.abc" or declared_fields(cls) is not None:
        return False
    return not (issubclass(cls, Enum) or scalar_of(cls))


def _needs_rebuilding(annotation: Any, within: tuple[type, ...] = ()) -> bool:
    """Whether an annotation has a foreign class, itself or in a typed dict, which has no class to load it by."""
    for cls in classes_in(annotation):
        typed_dict = issubclass(cls, dict) and cls not in within
        inner = (declared_fields(cls) or {}).values() if typed_dict else ()
        if _is_foreign(cls) or any(_needs_rebuilding(each, (*within, cls)) for each in inner):
            return True
    return False


@per_class
def rebuilders(cls: type) -> dict[str, TypeAdapter[Any]]:
    """Validators for the fields of a foreign class, which are stored as JSON. Each takes its value in a tuple,
    because Pydantic takes no config for a type that has its own."""
    config = ConfigDict(arbitrary_types_allowed=True)
    fields = (declared_fields(cls) or {}).items()
    foreign: dict[str, Any] = {name: GenericAlias(tuple, (hint,)) for name, hint in fields if _needs_rebuilding(hint)}
    return {name: TypeAdapter(hint, config=config) for name, hint in foreign.items()}


def _has_serialiser(annotation: Any) -> bool:
    return any(isinstance(part, PlainSerializer | WrapSerializer) for part in parts_of(annotation))


def refuse_serialisers(cls: type) -> None:
    """Only a model's serialisers are applied, and one that was passed over would show what it is there to hide."""
    fields = {} if issubclass(cls, BaseModel) else annotated_fields(cls)
    found = [name for name, annotation in fields.items() if _has_serialiser(annotation)]
    for name, annotation in fields.items():
        field = getattr(cls, "__dataclass_fields__", {}).get(name)
        settings = [*parts_of(annotation), getattr(cls, "__pydantic_fields__", {}).get(name), field and field.default]
        if any(isinstance(each, FieldInfo) and (each.exclude or each.exclude_if) for each in settings):
            found.append(name)
    if fields and (decorators := getattr(cls, "__pydantic_decorators__", None)):
        found += [*decorators.field_serializers, *decorators.model_serializers]
    if found:
        fault = "serialisers and exclude apply only in a Pydantic model"
        raise DefinitionError(f"{cls.__name__}.{found[0]}: {fault}. Make {cls.__name__} a BaseModel")


@dataclass(frozen=True)
class Plan:
    """What the codec needs to know about a model."""

    serialised: frozenset[str]
    """Fields that `model_dump` changes, adds or leaves out."""
    key: str | None
    owners: tuple[str, ...]
    """The fields that are marked `Owner`."""


@per_class
def plan_of(cls: type[BaseModel]) -> Plan:
    """The plan of a model whose annotations are all defined."""
    if issubclass(cls, Entity):
        check_markers(cls)
    fields, decorators = cls.model_fields, cls.__pydantic_decorators__
    serialised = {name for each in decorators.field_serializers.values() for name in each.info.fields}
    serialised |= {
        name
        for name, field in fields.items()
        if field.exclude or field.exclude_if or _has_serialiser(field.rebuild_annotation()) or "*" in serialised
    }
    return Plan(
        serialised=frozenset(serialised - {"*"} | cls.model_computed_fields.keys()),
        key=next(iter(marked(cls, Key)), None),
        owners=marked(cls, Owner),
    )


def _mentioned(cls: type) -> Iterator[type]:
    if issubclass(cls, BaseModel) and not cls.__pydantic_complete__:
        try:
            cls.model_rebuild()
        except (NameError, PydanticUserError) as error:
            cause = str(error).splitlines()[0]
            raise DefinitionError(f"{cls.__name__}: {cause}. Define it in the same module, or import it") from None
    for annotation in (declared_fields(cls) or {}).values():
        yield from classes_in(annotation)


@per_class
def shape_of(cls: type[Entity]) -> str:
    """A digest of an entity's own fields and rules. Data that was stored under the same one needs no validation."""
    # Mending an upgrade changes what old versions read as, and so what their heads have to be found by.
    upgrades = [[*map(_source, upgrades_from(cls, version))] for version in range(1, cls.__entity_version__)]
    pending: list[type] = [cls]
    for each in pending:
        for inner in _mentioned(each):
            if inner not in pending and not issubclass(inner, Entity):
                pending.append(inner)
                pending += [sub for sub in _family(inner)[1:] if sub not in pending] if is_named(inner) else ()
    outlines = {outline(each) for each in pending if issubclass(each, Enum) or declared_fields(each) is not None}
    return hashlib.sha256(repr([upgrades, sorted(outlines)]).encode()).hexdigest()[:10]


def _source(upgrade: Upgrade) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(upgrade)
    return ""


_ABSTRACT = (Entity, BaseModel, Enum)
"""These stand for no class in particular."""


def _family(cls: type) -> list[type]:
    """A class with all that inherit from it."""
    if cls in _ABSTRACT:
        return []
    subclasses: list[type] = cls.__subclasses__()
    return [cls, *(member for sub in subclasses for member in _family(sub))]


class Catalog:
    """An app's classes by stored name. Names are only ever looked up here, never imported.

    An `open` catalog takes in any class that it meets, which suits work that stores nothing.
    """

    def __init__(self, types: Iterable[type] = (), *, open: bool = False) -> None:
        self._open = open
        self._classes: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self.foreign: tuple[type, ...] = (object,) if open else ()
        for cls in types:
            self.add(cls)

    def add(self, cls: type) -> None:
        """Take in a class, with those that it mentions and those that inherit from it."""
        if cls in self._names or cls in _ABSTRACT:
            return
        mentioned = list(_mentioned(cls))
        # An entity is checked with its plan. What is never stored, such as a tool's result, may reuse a key's alias.
        if not (self._open or issubclass(cls, Entity)):
            check_markers(cls)
        refuse_serialisers(cls)
        if is_named(cls):
            self._name(cls)
        elif _is_foreign(cls) and cls not in self.foreign:
            self.foreign += (cls, *_VALUES.get(cls, ()))
        elif mentioned:
            self._names[cls] = cls.__name__
        for inner in mentioned:
            self.add(inner)

    def _name(self, cls: type) -> None:
        name = stored_name(cls)
        if other := self._classes.get(name):
            if not self._open:
                fix = 'give one a stored name with name="..."' if issubclass(cls, Entity) else "rename one"
                both = f"{other.__module__}.{other.__qualname__} and {cls.__module__}.{cls.__qualname__}"
                raise DefinitionError(f"{both} would both be stored as {name}: {fix}")
            name = f"{name} {len(self._names)}"
        if issubclass(cls, BaseModel):
            plan_of(cls)
        self._classes[name], self._names[cls] = cls, name

    def _add_subclasses(self) -> None:
        # Looked for on demand, because a subclass can be defined after the app is.
        for known in list(self._classes.values()):
            for cls in _family(known):
                if stored_name(cls) not in self._classes:
                    self.add(cls)

    def name_of(self, cls: type) -> str | None:
        """The stored name of a class, or None if it is not one of the app's."""
        if cls not in self._names and (self._open or any(base in self._names for base in cls.__mro__)):
            self.add(cls)
        return self._names.get(cls)

    def named(self, name: str) -> Any:
        """The class with this stored name, or None."""
        if name not in self._classes:
            self._add_subclasses()
        return self._classes.get(name)

    def classes(self) -> list[type]:
        """Every class that has a stored name."""
        self._add_subclasses()
        return list(self._classes.values())

    def entity_types(self, base: type[Entity] = Entity) -> dict[str, type[Entity]]:
        """The entity classes that are this one or inherit from it, by stored name."""
        self._add_subclasses()
        return {name: cls for name, cls in self._classes.items() if issubclass(cls, base)}

    def owned_types(self) -> list[str]:
        """The stored names of the entity classes that have an `Owner` field."""
        return [name for name, cls in self.entity_types().items() if plan_of(cls).owners]

    def entity_type(self, name: str) -> type[Entity]:
        """The entity class with this stored name. Raises `NotFound` with the names that there are."""
        cls = self.named(name)
        if not (isinstance(cls, type) and issubclass(cls, Entity)):
            known = ", ".join(sorted(self.entity_types())) or "none"
            raise NotFound(f"There is no entity type {name[:100]!r}. The types are: {known}")
        return cls


def upgrades_from(cls: type[Entity], version: int) -> list[Upgrade]:
    """The upgrades that a class and its bases have registered from a version, those of the bases first."""
    registered = (vars(base).get("__entity_upgrades__", {}) for base in reversed(cls.__mro__))
    return [upgrades[version] for upgrades in registered if version in upgrades]
