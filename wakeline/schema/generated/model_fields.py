"""What a class says about each of its fields."""

import dataclasses
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PlainSerializer, WrapSerializer
from pydantic_core import PydanticUndefined
from typing_extensions import get_type_hints

from wakeline.entities.classes.annotations import alternatives, declared_fields, with_self
from wakeline.entities.classes.catalog import plan_of


@dataclass(frozen=True)
class ModelField:
    """A field, or a computed field."""

    name: str
    annotation: Any
    description: str
    owner: type
    """The class that declares it."""
    required: bool = False
    stored: bool = True
    hidden: bool = False
    dumped_as: Any = None
    """If the class's own code decides what is shown of it, the annotation of that."""

    @property
    def constant(self) -> list[Any]:
        """Its only possible value, in a list, or else an empty list."""
        only, *others = alternatives(self.annotation)
        return list(get_args(only)) if not others and get_origin(only) is Literal and len(get_args(only)) == 1 else []


def model_fields_of(cls: type) -> Iterator[ModelField]:
    """The fields of a model, dataclass, named tuple or typed dict."""
    if not issubclass(cls, BaseModel):
        hints = get_type_hints(cls, include_extras=True)
        for name in declared_fields(cls) or ():
            origin = _origin(cls, name, None)
            yield ModelField(name, with_self(hints[name], origin[1]), *origin, required=_is_required(cls, name))
        return
    for name, field in cls.model_fields.items():
        origin, dumped_as = _origin(cls, name, field.description), _dumped_as(cls, name)
        annotation = with_self(field.rebuild_annotation(), origin[1])
        yield ModelField(name, annotation, *origin, field.is_required(), True, bool(field.exclude), dumped_as)
    for name, computed in cls.model_computed_fields.items():
        getter = getattr(computed.wrapped_property, "fget", None) or getattr(computed.wrapped_property, "func", None)
        returned = _dumped_as(cls, name, _returned(getter, computed.return_type))
        yield ModelField(name, returned, *_origin(cls, name, computed.description), stored=False, dumped_as=returned)


def _origin(cls: type, name: str, description: str | None) -> tuple[str, type]:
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
    decorators = cls.__pydantic_decorators__
    if decorators.model_serializers:
        return Any
    if name not in plan_of(cls).serialised:
        return None
    for each in decorators.field_serializers.values():
        if {name, "*"} & set(each.info.fields):
            return _returned(each.func, each.info.return_type)
    if computed is not None:
        return computed
    field = cls.model_fields[name]
    for item in reversed(field.metadata):
        if isinstance(item, PlainSerializer | WrapSerializer):
            return _returned(item.func, item.return_type)
    return field.annotation if field.annotation in (str, int, float, bool) else Any


def _returned(function: Any, declared: Any) -> Any:
    if declared is not PydanticUndefined:
        return declared
    try:
        return function if isinstance(function, type) else get_type_hints(function, include_extras=True)["return"]
    except (KeyError, NameError, TypeError):
        return Any
