"""A check that keeps a value from the app's code out of a thread's log if it could never be read back."""

from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import TypeAdapter

from wakeline.entities.classes.annotations import adapter_of
from wakeline.errors import DefinitionError


def require_storable(value: Any, what: str) -> bytes:
    """Return a dataclass as JSON. Raise `DefinitionError`, naming the field at fault, if that cannot be read back."""
    stored = _readable_json(adapter_of(type(value)), value)
    if stored is None:
        raise DefinitionError(f"{what} cannot be stored: {_field_error(value)}. Convert it first, or leave it out")
    return stored


def _readable_json(adapter: TypeAdapter[Any], value: Any) -> bytes | None:
    """Return a value as JSON, or None if it cannot be written or the JSON cannot be read back."""
    try:
        stored = adapter.serializer.to_json(value, warnings="error")
        adapter.validator.validate_json(stored)
    except ValueError:
        return None
    return stored


def _field_error(value: Any) -> str:
    """Describe the innermost field of a dataclass that cannot be stored, without its value, which may be a secret."""
    for field in fields(value):
        annotation: Any = field.type
        field_value = getattr(value, field.name)
        if _readable_json(TypeAdapter(annotation), field_value) is not None:
            continue
        items = field_value if isinstance(field_value, tuple) else [field_value]
        for item in items:
            if is_dataclass(item) and _readable_json(adapter_of(type(item)), item) is None:
                return _field_error(item)
        if annotation is Any:
            expected = "JSON"
        elif isinstance(annotation, type):
            expected = annotation.__name__
        else:
            expected = annotation
        return f"{field.name} must be {expected}, not this {type(field_value).__name__}"
    return "it is nested too deeply"
