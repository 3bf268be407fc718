"""Works out from a class's annotations which kind of value belongs at each path in a record."""

import re
from collections.abc import Collection, Mapping, Sequence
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
from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import (
    has_model_serialiser,
    model_validators,
)

Kind = Literal["text", "bool", "choice", "int", "float", "decimal", "date", "time", "object", "list", "any"]
_DATES = (pydantic.AwareDatetime, pydantic.NaiveDatetime, pydantic.PastDate, pydantic.FutureDate)
# The first match counts, so a class comes before its bases: a `bool` is an `int`, and a `str` is a `Collection`.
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


def _normalised(name: str) -> str:
    """Return a name without case, spaces or punctuation, so that `Unit Price` matches `unit_price`."""
    return re.sub(r"[\W_]", "", name).casefold()


def _kind(option: Any) -> Kind:
    """Return the kind of value that a type takes from a file. An unfamiliar class, such as `UUID`, takes text."""
    if get_origin(option) is Literal:
        return "choice"
    cls = class_of(option)
    if cls is None:
        return "any"
    if declared_fields(cls) is not None and not issubclass(cls, tuple):
        return "object"
    for bases, kind in _KINDS:
        if issubclass(cls, bases):
            return kind
    return "text"


def _without_root_models(options: list[Any]) -> list[Any]:
    """Return a list of types in which each `RootModel` is replaced by the types that it wraps."""
    unwrapped = []
    for option in options:
        cls = class_of(option)
        if cls and issubclass(cls, RootModel):
            unwrapped += _without_root_models(alternatives(cls.model_fields["root"].annotation))
        else:
            unwrapped.append(option)
    return unwrapped


@dataclass(eq=False)
class Expected:
    """The types that a class allows at one path in a record, which decide how a file's text is read there."""

    options: list[Any]
    """The allowed types. None is taken out of this list, and sets `nullable`."""
    field: pydantic.fields.FieldInfo | None = None
    """The Pydantic field that holds the value, unless the value is a whole record or an item of a collection."""
    serialised: bool = False
    """Whether a custom serialiser writes the value, in which case its type says little about its JSON."""
    is_key: bool = False
    name: str = ""
    """The dotted names of the fields that lead here."""

    def __post_init__(self) -> None:
        root_models = subclasses_among(self.options, RootModel)
        options = _without_root_models(self.options)
        self.nullable = type(None) in options
        self.options = [option for option in options if option is not type(None)]
        self.kinds = {_kind(option) for option in self.options} or {"any"}
        self.models = [cls for cls in map(class_of, self.options) if cls and declared_fields(cls) is not None]
        self.pydantic_models = [cls for cls in self.models if issubclass(cls, BaseModel)]
        self.has_model_serialiser = any(has_model_serialiser(cls) for cls in (*self.pydantic_models, *root_models))
        self.serialised |= self.has_model_serialiser or any(special_fields(cls).serialised for cls in root_models)
        self._parts: dict[Segment, Expected] = {}

    @cached_property
    def takes_any_name(self) -> bool:
        """Whether the value may have keys that no class declares, as a dict or a model with extra fields may."""
        allows_extra = any(cls.model_config.get("extra") == "allow" for cls in self.pydantic_models)
        return allows_extra or self.has_model_serialiser or len(self.models) < len(self.options)

    @cached_property
    def refuses_other_names(self) -> bool:
        """Whether validation refuses every key that is not a field's name or alias."""
        for cls in self.pydantic_models:
            if cls.model_config.get("extra") == "ignore" or set(model_validators(cls).values()) - {"after"}:
                return False
        return bool(self.models) and not self.takes_any_name

    @cached_property
    def required(self) -> set[str]:
        """The names of the value's Pydantic fields that have no default."""
        return {name for cls in self.pydantic_models for name, field in cls.model_fields.items() if field.is_required()}

    @cached_property
    def exported(self) -> set[str]:
        """The names of the value's declared fields, without the excluded ones."""
        excluded = {name for cls in self.pydantic_models for name, field in cls.model_fields.items() if field.exclude}
        return set(self.names) - excluded

    @cached_property
    def computed(self) -> set[str]:
        """The names of the value's computed fields, which an import ignores."""
        return {name for cls in self.pydantic_models for name in cls.model_computed_fields}

    @cached_property
    def names(self) -> list[str]:
        """The names of the value's declared fields."""
        return list(dict.fromkeys(name for cls in self.models for name in declared_fields(cls) or ()))

    @cached_property
    def choices(self) -> list[Any]:
        """The values that the enums and literals among the allowed types accept."""
        members: list[Any] = []
        for option in self.options:
            if _kind(option) == "choice":
                members.extend(get_args(option) or option)  # A literal's arguments, or an enum's members.
        return [member.value if isinstance(member, Enum) else member for member in members]

    @cached_property
    def _by_normalised_name(self) -> dict[str, set[str]]:
        """For each normalised name or alias, the names of the fields that it could mean."""
        found: dict[str, set[str]] = {}
        for cls in self.pydantic_models:
            for name, field in cls.model_fields.items():
                if field.alias:
                    found.setdefault(_normalised(field.alias), set()).add(name)
        for name in (*self.names, *self.computed):
            found.setdefault(_normalised(name), set()).add(name)
        return found

    def field_for(self, name: str) -> str | None:
        """Return the field that a name in a file means, allowing for aliases, case and punctuation, or None."""
        if name in self.names or name in self.computed:
            return name
        candidates = self._by_normalised_name.get(_normalised(name), set())
        if len(candidates) == 1:
            return next(iter(candidates))
        for cls in self.models:
            if found := field_named(cls, name):
                return found
        return None

    def starts_alias_path(self, name: str) -> bool:
        """Return whether a name is the first step of an `AliasPath`, so that its value only holds a field's value."""
        return name in self._alias_path_starts

    @cached_property
    def _alias_path_starts(self) -> set[Segment]:
        aliases = [field.validation_alias for cls in self.pydantic_models for field in cls.model_fields.values()]
        choices = [choice for alias in aliases for choice in getattr(alias, "choices", [alias])]
        return {choice.path[0] for choice in choices if isinstance(choice, pydantic.AliasPath) and choice.path[1:]}

    def field_along(self, path: Sequence[str]) -> str:
        """Return the dotted name of the innermost field on a path that is not inside a list or a dict."""
        name, *rest = path
        inner = self.at(name)
        if rest and rest[0] in inner.names:
            return f"{name}.{inner.field_along(rest)}"
        return name

    def at(self, segment: Segment) -> "Expected":
        """Return the types that are allowed inside this value at a field name, a dict key or a list index."""
        if segment not in self.names and not any(issubclass(class_of(each) or object, tuple) for each in self.options):
            # All keys, or all indexes, share one cache entry: they allow the same types, and a file may have millions.
            segment = "" if isinstance(segment, str) else 0
        if segment not in self._parts:
            declaring = [cls for cls in self.pydantic_models if segment in cls.model_fields]
            self._parts[segment] = Expected(
                inside(self.options, segment),
                field=declaring[0].model_fields[str(segment)] if declaring else None,
                serialised=self.serialised or any(segment in special_fields(cls).serialised for cls in declaring),
                is_key=any(segment == special_fields(cls).key for cls in declaring),
                name=f"{self.name}.{segment}".lstrip(".") if segment in self.names else self.name,
            )
        return self._parts[segment]
