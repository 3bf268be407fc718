"""Reading the keys of a JSON object as the keys of a dict, which reverses `key_text`."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Flag
from typing import Any, get_args

from wakeline.entities.classes.annotations import (
    alternatives,
    class_of,
    declared_fields,
    field_named,
    inside,
    subclasses_among,
)
from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.codec.json_scalars import as_input, choices_in, encoded_choice, unwrapped
from wakeline.entities.codec.validation import Validation
from wakeline.entities.conversion.runs import Origin
from wakeline.entities.values.locations import key_parts, key_text


def with_typed_keys(fields: dict[Any, Any], options: list[Any]) -> dict[Any, Any]:
    """Return a JSON object with each key in the form that Pydantic expects for a dict of one of the types `options`.

    Raise `FieldError` if two texts stand for one key.
    """
    key_options = _key_options(options)
    if not key_options or str in key_options or Any in key_options:
        return fields
    models = [cls for cls in map(class_of, unwrapped(options)) if cls and declared_fields(cls) is not None]
    if any(all(field_named(cls, text) for text in fields) for cls in models):
        return fields  # The object is meant for another member of a union.
    typed = {}
    for text, item in fields.items():
        try:
            key = _key(text, key_options) if type(text) is str else text
            if key in typed:
                raise FieldError(f"this is the key {short_repr(key)} again. Keep one")
        except FieldError as field_error:
            raise field_error.at(text) from None
        typed[key] = item
    return typed


def _key_options(options: list[Any]) -> list[Any]:
    """Return the types of the keys of the dicts among `options`."""
    found = []
    for option in unwrapped(options):
        cls = class_of(option)
        if cls and issubclass(cls, Mapping):
            found += alternatives(*get_args(option)[:1] or [Any])
    return found


def _key(text: str, options: list[Any]) -> Any:
    """Return the key that a text stands for. A text that Pydantic can read itself, such as a date, stays as it is."""
    if str in options or Any in options:
        return text
    for choice in choices_in(options):
        if key_text(encoded_choice(choice)) == text:
            is_read_from_text = type(choice) in options and type(getattr(choice, "value", None)) is str
            return text if is_read_from_text else choice
    if text == "None" and type(None) in options:
        return None
    for flag in subclasses_among(options, Flag):
        with suppress(ValueError):
            return flag(int(text))
    compound = [cls for cls in map(class_of, options) if cls and (cls in (tuple, frozenset) or declared_fields(cls))]
    if compound and (len(compound) == len(options) - options.count(type(None)) or "," in text):
        return _compound_key(key_parts(text), compound[0], options)
    return as_input(text, options)


def _compound_key(texts: list[str], cls: type, options: list[Any]) -> Any:
    """Return the tuple, frozen set or frozen model that has these parts."""
    options = [option for option in options if class_of(option) is cls]
    names = list(declared_fields(cls) or ())
    if not names:
        return cls(_key(text, inside(options, at)) for at, text in enumerate(texts))
    if len(texts) != len(names):
        raise FieldError(f"expected a key with the parts {','.join(names)}")
    values = {name: _key(text, inside(options, name)) for name, text in zip(names, texts, strict=True)}
    return Validation(Origin.JSON).build(cls, values, {})
