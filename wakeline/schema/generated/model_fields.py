"""Reading the fields of an app's class: their annotations, descriptions and serialisers."""

import dataclasses
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PlainSerializer, WrapSerializer
from pydantic_core import PydanticUndefined
from typing_extensions import get_type_hints

from wakeline.entities.classes.annotations import alternatives, declared_fields, with_self
from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.values.pydantic_internals import (
    field_serialisers,
    has_model_serialiser,
)


@dataclass(frozen=True)
class ModelField:
    """A stored or computed field of an app's class."""

    name: str
    annotation: Any
    description: str
    owner: type
    """The class that declares the field."""
    required: bool = False
    stored: bool = True
    hidden: bool = False
    dumped_as: Any = None
    """The annotation of the value that clients see, if a serialiser or a computed field produces that value."""

    @property
    def constant(self) -> list[Any]:
        """Return a list of the field's only possible value if it is a one-value `Literal`, or else an empty list."""
        only, *others = alternatives(self.annotation)
        if not others and get_origin(only) is Literal and len(get_args(only)) == 1:
            return list(get_args(only))
        return []


def model_fields_of(cls: type) -> Iterator[ModelField]:
    """Yield the fields of a Pydantic model, dataclass, named tuple or typed dict."""
    if not issubclass(cls, BaseModel):
        hints = get_type_hints(cls, include_extras=True)
        for name in declared_fields(cls) or ():
            description, owner = _description_and_owner(cls, name, None)
            yield ModelField(name, with_self(hints[name], owner), description, owner, required=_is_required(cls, name))
        return
    for name, field in cls.model_fields.items():
        description, owner = _description_and_owner(cls, name, field.description)
        yield ModelField(
            name,
            with_self(field.rebuild_annotation(), owner),
            description,
            owner,
            required=field.is_required(),
            hidden=bool(field.exclude),
            dumped_as=_dumped_as(cls, name),
        )
    for name, computed in cls.model_computed_fields.items():
        description, owner = _description_and_owner(cls, name, computed.description)
        getter = getattr(computed.wrapped_property, "fget", None) or getattr(computed.wrapped_property, "func", None)
        returned = _dumped_as(cls, name, _return_type(getter, computed.return_type))
        yield ModelField(name, returned, description, owner, stored=False, dumped_as=returned)


def _description_and_owner(cls: type, name: str, description: str | None) -> tuple[str, type]:
    """Return a field's description, made up if it has none, and the class that declares the field."""
    owner = next((base for base in cls.__mro__ if name in inspect.get_annotations(base)), cls)
    return description or f"The field `{name}` of `{owner.__name__}`.", owner


def _is_required(cls: Any, name: str) -> bool:
    if issubclass(cls, dict):
        return name in getattr(cls, "__required_keys__", ())
    if issubclass(cls, tuple):
        return name not in getattr(cls, "_field_defaults", ())
    field = cls.__dataclass_fields__[name]
    return bool(field.init and field.default is field.default_factory is dataclasses.MISSING)


def _dumped_as(cls: type[BaseModel], name: str, computed: Any = None) -> Any:
    """Return the annotation of a field's serialised value, or None if the field is shown as it is stored.

    `computed` is the return annotation of a computed field.
    """
    if has_model_serialiser(cls):
        return Any
    if name not in special_fields(cls).serialised:
        return None
    for serialiser in field_serialisers(cls):
        if {name, "*"} & set(serialiser.fields):
            return _return_type(serialiser.function, serialiser.return_type)
    if computed is not None:
        return computed
    field = cls.model_fields[name]
    for item in reversed(field.metadata):
        if isinstance(item, PlainSerializer | WrapSerializer):
            return _return_type(item.func, item.return_type)
    return field.annotation if field.annotation in (str, int, float, bool) else Any


def _return_type(function: Any, declared: Any) -> Any:
    """Return the return type declared to Pydantic, or else the function's own annotation, or else `Any`."""
    if declared is not PydanticUndefined:
        return declared
    if isinstance(function, type):
        return function
    try:
        return get_type_hints(function, include_extras=True)["return"]
    except (KeyError, NameError, TypeError):
        return Any
