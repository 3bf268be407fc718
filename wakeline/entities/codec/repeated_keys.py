"""Refusing a dict in which two keys, such as 1 and "1", would be one key in JSON and in paths."""

from collections import Counter

from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.values.locations import entries, key_text
from wakeline.entities.values.node import Children, Fields, Value, tag_of


def refuse_repeated_keys(data: Fields, stored: Fields) -> None:
    """Raise `FieldError` for such a dict in an entity's encoded fields, except in a field that is as it was stored."""
    for name, value in data.items():
        if type(value) is list and value != stored.get(name):
            try:
                _check(value)
            except FieldError as field_error:
                raise field_error.at(name) from None


def _check(value: Value) -> None:
    if tag_of(value) == "dict":
        for text, count in Counter(map(key_text, value[1])).items():
            if count > 1:
                raise FieldError(f"{count} keys would all be {short_repr(text)} in JSON. Keep one, or rename them")
    if type(value[-1]) is Children:
        return
    for segment, item in entries(value):
        if type(item) is list:
            try:
                _check(item)
            except FieldError as field_error:
                raise field_error.at(segment) from None
