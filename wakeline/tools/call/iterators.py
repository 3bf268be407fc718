"""Reads the iterators in a tool's arguments or result into lists, since an iterator can be read only once."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from pydantic import ValidationError

from wakeline.entities.classes.annotations import declared_fields
from wakeline.entities.codec.field_errors import FieldError, field_error_of
from wakeline.entities.values.entity import Entity
from wakeline.limits import limits


def items_of(iterator: Iterator[Any]) -> list[Any]:
    """Return an iterator's items. Raise `FieldError` if there are too many, or if an item is invalid.

    Pydantic validates the items of an `Iterable` only as they are read, so their errors first appear here.
    """
    most = limits().max_value_bytes // 2  # An item takes two bytes of JSON or more.
    try:
        items = list(islice(iterator, most + 1))
    except ValidationError as error:
        raise FieldError(field_error_of(error, None).reason, error.errors()[0]["loc"]) from None
    if len(items) > most:
        raise FieldError(f"has more than {most} items, or no end")
    return items


def with_lists(value: Any) -> Any:
    """Return a validated value with a list in place of each iterator inside it. Raise `FieldError` as `items_of` does.

    Plain models are changed in place, and entities are left alone.
    """
    if isinstance(value, Iterator):
        value = items_of(value)
    if type(value) is dict:
        return _parts_with_lists(value.items())
    if isinstance(value, list | tuple):
        rebuild = getattr(value, "_make", type(value))  # A named tuple is built with `_make`.
        return rebuild(_parts_with_lists(enumerate(value)).values())
    fields = declared_fields(type(value))
    if fields and not isinstance(value, Entity):
        for name, item in _parts_with_lists((name, getattr(value, name)) for name in fields).items():
            object.__setattr__(value, name, item)  # The model may be frozen.
    return value


def _parts_with_lists(parts: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Apply `with_lists` to the value of each (key, value) pair, adding the key to the path of any error."""
    converted = {}
    for segment, item in parts:
        try:
            converted[segment] = with_lists(item)
        except FieldError as field_error:
            raise field_error.at(segment) from None
    return converted
