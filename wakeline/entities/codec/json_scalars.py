"""Converting the JSON scalars that Pydantic would refuse or misread: base64 bytes, and enum members in a `Literal`."""

import base64
import binascii
from enum import Enum
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import EncodedBytes, SecretBytes, SecretStr

from wakeline.entities.classes.annotations import alternatives, annotated_fields, annotations_at, inside
from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.scalars import MASK

_SELF_DECODING = object()
"""A flag in a list of types. It says that `bytes` has a validator that decodes the text, as `Base64Bytes` has."""


def as_input(value: Any, options: list[Any]) -> Any:
    """Convert a JSON scalar to the value that Pydantic expects for one of the types in `options`.

    Raise `FieldError` if bytes are not valid base64, or if a secret is given as the mask that hides it.
    """
    if type(value) in options:
        return value
    literals = [literal for option in options if get_origin(option) is Literal for literal in get_args(option)]
    # A plain literal wins over an enum member that has the same value.
    for literal in sorted(literals, key=lambda literal: isinstance(literal, Enum)):
        plain = literal.value if isinstance(literal, Enum) else literal
        if type(plain) is type(value) and plain == value:
            return literal
    if not isinstance(value, str):
        return value
    if value == MASK and (SecretStr in options or SecretBytes in options):
        raise FieldError("this is the mask that hides a secret. Give the secret itself")
    if _SELF_DECODING in options or not (bytes in options or SecretBytes in options):
        return value
    try:
        return base64.b64decode(value.replace("-", "+").replace("_", "/"), validate=True)
    except (binascii.Error, ValueError):
        raise FieldError(f"expected bytes as base64, got {short_repr(value)}") from None


def options_of(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, in the form that `as_input` takes."""
    found = alternatives(annotation)
    if bytes in found and _decodes_itself(annotation):
        found.append(_SELF_DECODING)
    return found


def options_at(options: list[Any], segment: Segment) -> list[Any]:
    """Return the types allowed at one field, key or position inside a value, in the form that `as_input` takes."""
    found = inside(options, segment)
    if bytes in found and any(map(_decodes_itself, annotations_at(options, segment, annotated_fields))):
        found.append(_SELF_DECODING)
    return found


def _decodes_itself(annotation: Any) -> bool:
    """Return whether an annotation allows bytes that its own validator decodes from text, as `Base64Bytes` does."""
    if bytes not in alternatives(annotation):
        return False
    arguments = get_args(annotation) or [getattr(annotation, "__value__", None)]
    if get_origin(annotation) is Annotated and any(isinstance(each, EncodedBytes) for each in arguments):
        return True
    return any(map(_decodes_itself, arguments))
