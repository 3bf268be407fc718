"""Refusing a value from the app's code before it reaches a log, where it could never be read back."""

from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import TypeAdapter

from wakeline.entities.classes.annotations import adapter_of
from wakeline.errors import DefinitionError


def require_storable(value: Any, what: str) -> bytes:
    """A dataclass as JSON. Raises `DefinitionError`, which names the field, unless that reads back."""
    if (stored := _read_back(adapter_of(type(value)), value)) is None:
        raise DefinitionError(f"{what} cannot be stored: {_field_error(value)}. Convert it first, or leave it out")
    return stored


def _read_back(adapter: TypeAdapter[Any], value: Any) -> bytes | None:
    try:
        stored = adapter.serializer.to_json(value, warnings="error")
        adapter.validator.validate_json(stored)
    except ValueError:
        return None
    return stored


def _field_error(value: Any) -> str:
    """The innermost field at fault. Its value is left out, since it may be a secret."""
    for each in fields(value):
        annotation: Any = each.type
        if _read_back(TypeAdapter(annotation), held := getattr(value, each.name)) is None:
            for item in held if isinstance(held, tuple) else [held]:
                if is_dataclass(item) and _read_back(adapter_of(type(item)), item) is None:
                    return _field_error(item)
            kind = "JSON" if each.type is Any else each.type.__name__ if isinstance(each.type, type) else each.type
            return f"{each.name} must be {kind}, not this {type(held).__name__}"
    return "it is nested too deeply"
