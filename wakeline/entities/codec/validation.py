"""Running a class's validators over data, and rewording Pydantic's errors to name the field and the fault."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, get_args

from pydantic import RootModel, ValidationError

from wakeline.entities.classes.annotations import adapter_of, alternatives, declared_fields, inside, subclasses_among
from wakeline.entities.codec.aliases import by_name, has_ambiguous_names
from wakeline.entities.codec.codec import values_of
from wakeline.entities.codec.field_errors import FieldError, field_error_of, short_repr
from wakeline.entities.codec.past_dates import (
    PAST_DATE_ERRORS,
    AllowPastDate,
    allow_dates_stored_in,
    past_date_validator,
)
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.pydantic_internals import config_of
from wakeline.errors import Invalid


def validated(
    cls: type, values: Mapping[str, Any], *, strict: bool | None = None, allow_past_date: AllowPastDate | None = None
) -> Any:
    """Validate field values and return a new instance of a model class. Raise `FieldError` if they are invalid.

    `allow_past_date` decides about each date that should be in the future but has passed. By default none is accepted.
    """
    data = values.get("root") if issubclass(cls, RootModel) else dict(values)
    by_alias = None
    if has_ambiguous_names(cls):
        data = by_name(data, [cls])
        by_alias = False
    try:
        return adapter_of(cls).validate_python(data, by_name=True, by_alias=by_alias, strict=strict)
    except ValidationError as error:
        past_dates = [detail["input"] for detail in error.errors() if detail["type"] in PAST_DATE_ERRORS]
        if not (past_dates and allow_past_date and all(map(allow_past_date, past_dates))):
            raise field_error_of(error, data) from None
    try:
        return past_date_validator(cls).validate_python(data, by_name=True, by_alias=by_alias, strict=strict)
    except ValidationError as error:
        raise field_error_of(error, data) from None


def revalidated(model: Any, allow_past_date: AllowPastDate | None = None) -> Any:
    """Validate an existing model again and return the validated copy. Raise `FieldError` if the model is invalid.

    The plain models inside it are validated too, which Pydantic would skip. Child entities are not. By default a
    `FutureDate` that has passed is accepted only if the entity was loaded or cloned with that date.
    """
    allow_past_date = allow_past_date or allow_dates_stored_in(model)
    cls = type(model)
    values = _revalidated_items(values_of(model).items(), allow_past_date)
    if config_of(cls).get("use_enum_values"):
        fields = declared_fields(cls) or {}
        values = {
            name: _with_enum_members(value, alternatives(fields.get(name, Any))) for name, value in values.items()
        }
    return validated(cls, values, allow_past_date=allow_past_date)


def _with_enum_members(value: Any, options: list[Any]) -> Any:
    """Put back the enum members that `use_enum_values` replaced by their values, which strict validation refuses."""
    cls = type(value)
    if cls in options or Any in options:
        return value
    members = [literal for option in options for literal in get_args(option) if isinstance(literal, Enum)]
    for enum in subclasses_among(options, Enum):
        with suppress(ValueError, TypeError):
            members.append(enum(value))
    for member in members:
        if type(member.value) is cls and member.value == value:
            return member
    if cls is dict:
        key_options = alternatives(*(key for option in options for key in get_args(option)[:1]))
        return {
            _with_enum_members(key, key_options): _with_enum_members(item, inside(options, key))
            for key, item in value.items()
        }
    if cls in (list, tuple, set, frozenset):
        return cls(_with_enum_members(item, inside(options, at)) for at, item in enumerate(value))
    return value


def _revalidated_items(items: Any, allow_past_date: AllowPastDate) -> dict[Any, Any]:
    """Return `(segment, value)` pairs as a dict, with the plain models in each value validated again."""
    checked = {}
    for segment, item in items:
        try:
            checked[segment] = _revalidated_value(item, allow_past_date)
        except FieldError as field_error:
            raise field_error.at(segment if isinstance(segment, int) else str(segment)) from None
    return checked


def _revalidated_value(value: Any, allow_past_date: AllowPastDate) -> Any:
    """Return a value with each plain model in it replaced by a validated copy. Entities are left as they are."""
    cls = type(value)
    if cls is str or cls is int or Entity in cls.__mro__:
        return value
    if cls in (dict, list, tuple) and len(value) > 8:  # A long container with no plain models is copied in bulk.
        items = value.values() if cls is dict else value
        kinds = set(map(type, items))
        if all(kind is str or kind is int or Entity in kind.__mro__ for kind in kinds):
            return cls(value)
    if cls is dict:
        return _revalidated_items(value.items(), allow_past_date)
    if cls is list or cls is tuple:
        return cls(_revalidated_items(enumerate(value), allow_past_date).values())
    if declared_fields(cls) is None:
        return value
    return revalidated(value, allow_past_date)


def require_entity(value: object) -> None:
    """Raise `Invalid` if a caller's argument is not an entity."""
    if not isinstance(value, Entity):
        raise Invalid(f"Expected an entity, got {short_repr(value)}. Make its class inherit from Entity")
