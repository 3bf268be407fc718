"""What a class expects at each place in a record."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

import pydantic
from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import (
    alternatives,
    class_of,
    declared_fields,
    field_named,
    inside,
    subclasses_among,
)
from wakeline.entities.classes.catalog import plan_of
from wakeline.entities.values.paths import Segment

Kind = Literal["text", "bool", "choice", "int", "float", "decimal", "date", "time", "object", "list", "any"]
_DATES = (pydantic.AwareDatetime, pydantic.NaiveDatetime, pydantic.PastDate, pydantic.FutureDate)
_KINDS: list[tuple[Any, Kind]] = [
    (Enum, "choice"),
    ((str, bytes), "text"),
    (bool, "bool"),
    (int, "int"),
    (float, "float"),
    (Decimal, "decimal"),
    ((date, *_DATES, pydantic.PastDatetime, pydantic.FutureDatetime), "date"),
    (time, "time"),
    (Mapping, "object"),
    (Collection, "list"),
]


def loosely(name: str) -> str:
    """A name without what people vary: `Unit Price` is `unit_price`."""
    return re.sub(r"[\W_]", "", name).casefold()


def _kind(option: Any) -> Kind:
    if get_origin(option) is Literal:
        return "choice"
    if (cls := class_of(option)) is None:
        return "any"
    if declared_fields(cls) is not None and not issubclass(cls, tuple):
        return "object"
    return next((kind for bases, kind in _KINDS if issubclass(cls, bases)), "text")


def _unwrapped(option: Any) -> list[Any]:
    if (cls := class_of(option)) and issubclass(cls, RootModel):
        return [each for inner in alternatives(cls.model_fields["root"].annotation) for each in _unwrapped(inner)]
    return [option]


@dataclass(eq=False)
class Expected:
    """The types that a value may have."""

    options: list[Any]
    field: pydantic.fields.FieldInfo | None = None
    serialised: bool = False
    """Whether a serialiser has a say in how it is written, so that its type says little about that."""
    is_key: bool = False

    def __post_init__(self) -> None:
        roots = subclasses_among(self.options, RootModel)
        self.nullable = type(None) in (options := [each for option in self.options for each in _unwrapped(option)])
        self.options = [option for option in options if option is not type(None)]
        self.kinds = {_kind(option) for option in self.options} or {"any"}
        self.models = [cls for cls in map(class_of, self.options) if cls and declared_fields(cls) is not None]
        self.pydantic = [cls for cls in self.models if issubclass(cls, BaseModel)]
        self.reshaped = any(cls.__pydantic_decorators__.model_serializers for cls in (*self.pydantic, *roots))
        self.serialised |= self.reshaped or any(plan_of(cls).serialised for cls in roots)
        self._fields: dict[Segment, Expected] = {}

    @cached_property
    def open(self) -> bool:
        """Whether it takes names that no class declares."""
        extras = any(cls.model_config.get("extra") == "allow" for cls in self.pydantic)
        return extras or self.reshaped or len(self.models) < len(self.options)

    @cached_property
    def computed(self) -> set[str]:
        """The names of computed fields, which an import passes over."""
        return {name for cls in self.pydantic for name in cls.model_computed_fields}

    @cached_property
    def names(self) -> list[str]:
        """The names of the declared fields."""
        return list(dict.fromkeys(name for cls in self.models for name in declared_fields(cls) or ()))

    @cached_property
    def choices(self) -> list[Any]:
        """The values of its enums and literals."""
        members = (get_args(each) or each for each in self.options if _kind(each) == "choice")
        return [each.value if isinstance(each, Enum) else each for group in members for each in group]

    @cached_property
    def _loose(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        aliases = [(f.alias, name) for cls in self.pydantic for name, f in cls.model_fields.items() if f.alias]
        for spelled, name in [*aliases, *((name, name) for name in (*self.names, *self.computed))]:
            found.setdefault(loosely(spelled), set()).add(name)
        return found

    def named(self, name: str) -> str | None:
        """The one field that a name, in any spelling, stands for."""
        if name in self.names or name in self.computed:
            return name
        if len(found := self._loose.get(loosely(name), set())) == 1:
            return next(iter(found))
        return next(filter(None, (field_named(cls, name) for cls in self.models)), None)

    def at(self, segment: Segment) -> "Expected":
        """What is expected in a field, at a key or at a position."""
        if segment not in self.names and not any(issubclass(class_of(each) or object, tuple) for each in self.options):
            segment = "" if isinstance(segment, str) else 0  # All are alike, and a file may have millions.
        if segment not in self._fields:
            owners = [cls for cls in self.pydantic if segment in cls.model_fields]
            self._fields[segment] = Expected(
                inside(self.options, segment),
                owners[0].model_fields[str(segment)] if owners else None,
                self.serialised or any(segment in plan_of(cls).serialised for cls in owners),
                any(segment == plan_of(cls).key for cls in owners),
            )
        return self._fields[segment]
