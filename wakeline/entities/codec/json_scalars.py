"""Converting the JSON scalars that Pydantic would refuse or misread: base64 bytes, enum members and booleans."""

import base64
import binascii
import json
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from numbers import Number
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import EncodedBytes, RootModel, SecretBytes, SecretStr

from wakeline.entities.classes.annotations import (
    alternatives,
    annotated_fields,
    annotations_at,
    class_of,
    inside,
    per_class,
    subclasses_among,
)
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.node import Value
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.scalars import MASK

_SELF_DECODING = object()
"""A flag in a list of types. It says that `bytes` has a validator that decodes the text, as `Base64Bytes` has."""


def as_input(value: Any, options: list[Any]) -> Any:
    """Convert a JSON scalar to the value that Pydantic expects for one of the types in `options`.

    Raise `FieldError` if bytes are not valid base64, if a secret is given as the mask that hides it, or if a boolean
    is given for a number.
    """
    if type(value) in options:
        return value
    options = unwrapped(options)
    if type(value) in options:
        return value
    literals = [literal for option in options if get_origin(option) is Literal for literal in get_args(option)]
    # A plain literal wins over an enum member that has the same value.
    for literal in sorted(literals, key=lambda literal: isinstance(literal, Enum)):
        plain = literal.value if isinstance(literal, Enum) else literal
        if type(plain) is type(value) and plain == value:
            return literal
    if (choice := choice_shown_as(value, options)) is not None:
        return choice
    if type(value) is bool and _would_be_a_number(value, options):
        raise FieldError(f"got {short_repr(value)}, which is not a number. Give the number itself")
    if not isinstance(value, str):
        return value
    if value == MASK and (SecretStr in options or SecretBytes in options):
        raise FieldError("this is the mask that hides a secret. Give the secret itself")
    if _SELF_DECODING in options or not (bytes in options or SecretBytes in options):
        return value
    try:
        return base64.b64decode(value.replace("-", "+").replace("_", "/"), validate=True)
    except (binascii.Error, ValueError):
        if SecretBytes in options:
            raise FieldError("expected bytes as base64") from None
        raise FieldError(f"expected bytes as base64, got {short_repr(value)}") from None


def _would_be_a_number(value: bool, options: list[Any]) -> bool:
    """Return whether Pydantic would read a boolean as 1 or 0, because no type among `options` takes a boolean."""
    if Any in options or object in options:
        return False
    values = [choice.value if isinstance(choice, Enum) else choice for choice in choices_in(options)]
    if any(each is value for each in values):
        return False
    classes = [*filter(None, map(class_of, options)), *map(type, values)]
    return any(cls is not bool and issubclass(cls, Number | timedelta) for cls in classes)


def unwrapped(options: list[Any]) -> list[Any]:
    """Return `options` with each `RootModel` replaced by the types that it wraps."""
    if not any(map(_is_root_model, options)):
        return options
    found = []
    for option in options:
        if _is_root_model(option):
            found += options_of(option.model_fields["root"].rebuild_annotation())
        else:
            found.append(option)
    return found


def _is_root_model(option: Any) -> bool:
    return RootModel in getattr(option, "__mro__", ())


def choices_in(options: list[Any]) -> list[Any]:
    """Return the values of the literals among `options`, followed by the members of the enums."""
    literals = [literal for option in options if get_origin(option) is Literal for literal in get_args(option)]
    return [*literals, *(member for cls in subclasses_among(options, Enum) for member in cls)]


@lru_cache(maxsize=None, typed=True)
def encoded_choice(choice: Any) -> Value:
    """Return a literal or an enum's member as an encoded value, or None if it cannot be stored."""

    def refuse(entity: object) -> Value:
        raise FieldError("is an entity")

    try:
        return Encoder(Catalog(open=True), refuse).value(choice)
    except FieldError:
        return None


def choice_shown_as(data: Any, options: list[Any]) -> Any:
    """Return the literal or member whose JSON is `data`, or None. Only values such as tuples and dates count."""
    for option in options:
        if get_origin(option) is Literal or Enum in getattr(option, "__mro__", ()):
            choices = _choices_by_json(option)
            if choices and (text := json.dumps(data, default=repr)) in choices:
                return choices[text]
    return None


@per_class
def _choices_by_json(option: Any) -> dict[str, Any]:
    """Return the values of a literal or an enum that are not JSON themselves, by the text of their JSON."""
    found = {}
    for choice in choices_in([option]):
        value = choice.value if isinstance(choice, Enum) else choice
        if value is not None and type(value) not in (str, int, bool, float):
            found[json.dumps(render(encoded_choice(choice), Visibility.of_code(Catalog(open=True))))] = choice
    return found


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
