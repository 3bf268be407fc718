"""JSON values that Pydantic would not take for their type: bytes, and the enum members that a `Literal` names."""

import base64
import binascii
from enum import Enum
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, EncodedBytes, RootModel, SecretBytes, SecretStr
from typing_extensions import get_type_hints

from wakeline.entities.classes.annotations import alternatives, class_of, declared_fields, field_named, inside
from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.scalars import MASK

_ENCODED = object()
"""Stands among the alternatives beside `bytes` that are decoded by their own validator, as `Base64Bytes` are."""


def as_input(value: Any, options: list[Any]) -> Any:
    """A JSON value that holds no others as input for one of these types. Raises `FieldError`."""
    if type(value) in options:
        return value
    named = [each for option in options if get_origin(option) is Literal for each in get_args(option)]
    for each in sorted(named, key=lambda each: isinstance(each, Enum)):
        plain = each.value if isinstance(each, Enum) else each
        if type(plain) is type(value) and plain == value:
            return each
    if not isinstance(value, str):
        return value
    if value == MASK and (SecretStr in options or SecretBytes in options):
        raise FieldError("this is the mask that hides a secret. Give the secret itself")
    if _ENCODED in options or not (bytes in options or SecretBytes in options):
        return value
    try:
        return base64.b64decode(value.replace("-", "+").replace("_", "/"), validate=True)
    except (binascii.Error, ValueError):
        raise FieldError(f"expected bytes as base64, got {short_repr(value)}") from None


def options_of(annotation: Any) -> list[Any]:
    """The alternatives of an annotation, for `as_input`."""
    found = alternatives(annotation)
    return [*found, _ENCODED] if bytes in found and _is_encoded(annotation) else found


def options_at(options: list[Any], segment: Segment) -> list[Any]:
    """The alternatives at a key or position, for `as_input`."""
    found = inside(options, segment)
    encoded = bytes in found and any(_is_encoded(_written_at(each, segment)) for each in options)
    return [*found, _ENCODED] if encoded else found


def _written_at(option: Any, segment: Segment) -> Any:
    """The annotation at a key or position, with the metadata that `inside` takes off."""
    cls, arguments = class_of(option), get_args(option)
    if cls and issubclass(cls, RootModel):
        return _written_at(alternatives(cls.model_fields["root"].annotation)[0], segment)
    if cls and issubclass(cls, BaseModel):
        return (name := field_named(cls, segment)) and cls.model_fields[name].rebuild_annotation()
    if cls and declared_fields(cls) is not None:
        hints = get_type_hints(cls, include_extras=True)
        return (dict(enumerate(hints.values())) | hints).get(segment)
    if cls is tuple and Ellipsis not in arguments:
        return dict[Segment, Any](enumerate(arguments)).get(segment)
    return next((each for each in reversed(arguments) if each is not Ellipsis), None)


def _is_encoded(annotation: Any) -> bool:
    if bytes not in alternatives(annotation):
        return False
    arguments = get_args(annotation) or [getattr(annotation, "__value__", None)]
    if get_origin(annotation) is Annotated and any(isinstance(each, EncodedBytes) for each in arguments):
        return True
    return any(map(_is_encoded, arguments))
