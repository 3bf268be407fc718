"""Every use of Pydantic's private attributes and arguments, so that a new release can break only this file."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import CoreSchema, SchemaValidator

# Calling the slots' setters directly is faster than `object.__setattr__`, and also works on a frozen model.
_set_dict = vars(BaseModel)["__dict__"].__set__
_set_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__set__
_get_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__get__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


def model_values(model: BaseModel) -> dict[str, Any]:
    """Return a model's fields and extras by name, leaving out the results that a `cached_property` has saved.

    The result may be the model's own `__dict__`, so do not change it.
    """
    values = model.__dict__
    fields = type(model).__pydantic_fields__
    if len(values) != len(fields) or values.keys() != fields.keys():
        values = {name: values[name] for name in fields if name in values}
    if model.__pydantic_extra__:
        return {**values, **model.__pydantic_extra__}
    return values


def fill_model(model: BaseModel, fields: dict[str, Any], extra: dict[str, Any] | None = None) -> None:
    """Give a model that was made with `__new__` all its values, without validating them.

    This is much faster than `model_construct`, because it looks for no defaults and calls no `model_post_init`.
    """
    _set_dict(model, fields)
    _set_fields_set(model, set(fields))
    _set_extra(model, extra)
    _set_private(model, None)


def has_post_init(cls: type[BaseModel]) -> bool:
    """Return whether new instances need a call of `model_post_init`, which also sets up private attributes."""
    return bool(cls.__pydantic_post_init__)


def is_fully_defined(cls: type[BaseModel]) -> bool:
    """Return whether Pydantic has resolved all of a model's annotations and built its validator."""
    return cls.__pydantic_complete__


def generic_origin(cls: type) -> type | None:
    """Return `Page` for a generic model with arguments, such as `Page[Order]`, and None for any other class."""
    origin: type | None = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin")
    return origin


def field_infos(cls: type) -> dict[str, FieldInfo]:
    """Return the `FieldInfo` of each field of a Pydantic model or Pydantic dataclass. Other classes have none."""
    return getattr(cls, "__pydantic_fields__", {})


def config_of(cls: type) -> Mapping[str, Any]:
    """Return the Pydantic config of a model or dataclass, which is empty if the class sets none."""
    if issubclass(cls, BaseModel):
        return cls.model_config
    return getattr(cls, "__pydantic_config__", {})


class FieldSerialiser(NamedTuple):
    """A method that is decorated with `@field_serializer`."""

    fields: tuple[str, ...]
    """The names of the fields that the method serialises, where `"*"` means every field."""
    function: Callable[..., Any]
    return_type: Any


def field_serialisers(cls: type[BaseModel]) -> list[FieldSerialiser]:
    """Return a model's `@field_serializer` methods, including the inherited ones."""
    methods = cls.__pydantic_decorators__.field_serializers.values()
    return [FieldSerialiser(method.info.fields, method.func, method.info.return_type) for method in methods]


def has_model_serialiser(cls: type[BaseModel]) -> bool:
    """Return whether a model has a `@model_serializer`, which can change or hide any of its fields in JSON."""
    return bool(cls.__pydantic_decorators__.model_serializers)


def serialiser_names(cls: type) -> list[str]:
    """Return the names of the `@field_serializer` and `@model_serializer` methods that Pydantic found in a class."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators is None:
        return []
    return [*decorators.field_serializers, *decorators.model_serializers]


def field_validators(cls: type[BaseModel]) -> dict[str, tuple[str, ...]]:
    """Return the names of the fields that each `@field_validator` of a model checks, by the method's name."""
    return {name: method.info.fields for name, method in cls.__pydantic_decorators__.field_validators.items()}


def model_validators(cls: type[BaseModel]) -> dict[str, str]:
    """Return the mode ("before", "after" or "wrap") of each `@model_validator` of a model, by the method's name."""
    return {name: method.info.mode for name, method in cls.__pydantic_decorators__.model_validators.items()}


def validated_field(cls: type[BaseModel], name: str, value: Any) -> Any:
    """Return a value as the validators of one field convert it, without the model's other fields and validators."""
    fields, _, _ = _field_validator(cls, name).validate_python({name: value}, by_name=True, by_alias=False)
    return fields[name]


@cache
def _field_validator(cls: type[BaseModel], name: str) -> SchemaValidator:
    schema: Any = cls.__pydantic_core_schema__
    definitions = schema.get("definitions", [])
    config = None
    while schema["type"] != "model-fields":
        config = schema.get("config", config)
        if schema["type"] == "definition-ref":
            (schema,) = (each for each in definitions if each["ref"] == schema["schema_ref"])
        else:
            schema = schema["schema"]
    one_field = {"type": "model-fields", "fields": {name: schema["fields"][name]}}
    return SchemaValidator({"type": "definitions", "schema": one_field, "definitions": definitions}, config)


def whole_model_functions(cls: type) -> list[Callable[..., Any]]:
    """Return the `@model_validator` methods and the app's own post-init methods of a model or dataclass."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    functions = [method.func for method in decorators.model_validators.values()] if decorators else []
    for base in cls.__mro__:
        for name in vars(base).keys() & {"model_post_init", "__post_init__"}:
            function = inspect.unwrap(vars(base)[name])
            if not function.__module__.startswith("pydantic."):
                functions.append(function)
    return functions


def fields_set_of(model: BaseModel) -> set[str]:
    """Return the set behind `model_fields_set`, or an empty set for an object that is not filled yet."""
    try:
        names: set[str] = _get_fields_set(model)
    except AttributeError:
        return set()
    return names


def replace_fields_set(model: BaseModel, names: set[str]) -> None:
    """Replace the set behind `model_fields_set`, even if the model is frozen."""
    _set_fields_set(model, names)


def assigned_fields(cls: type[BaseModel]) -> set[str]:
    """Return the names that have been assigned to on any object of a class. Pydantic keeps a handler for each."""
    return set(cls.__pydantic_setattr_handlers__)


def set_assignment_handler(cls: type[BaseModel], name: str, handler: Callable[[Any, str, Any], None]) -> None:
    """Have `handler` do each assignment to one field, in place of Pydantic. Subclasses do not inherit it."""
    cls.__pydantic_setattr_handlers__[name] = handler


def validator_from_schema(schema: CoreSchema) -> SchemaValidator:
    """Build a validator that obeys an edited core schema, also inside the models that the schema mentions."""
    # By default pydantic-core ignores the schema of a model and reuses the validator that the model's class has.
    # No public option turns that off.
    return SchemaValidator(schema, _use_prebuilt=False)
