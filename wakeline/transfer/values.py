"""Values from a file as the JSON that a class validates. The class's types decide how text is read."""

import json
import re
from contextlib import suppress
from typing import Any, Self

from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.node import ABSENT
from wakeline.transfer.fields import Expected
from wakeline.transfer.spelling import Spelling

EXACT = "json:"
"""Starts a cell that holds its value as JSON, whatever its type. With nothing after it, the field is left out."""
FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_TRUTHS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(["false", "no", "n", "0"], False)
_NOTHING = {"", "null", "none", "n/a", "na", "#n/a", "-", "\\n"}
_JSON_KINDS = {bool: {"bool"}, int: {"int", "float"}, float: {"float"}, dict: {"object"}, list: {"list"}}


class _Fraction(float):
    """A JSON number that remembers its digits, which a `Decimal` keeps."""

    text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self.text = text
        return self


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name, first in zip(names, [*found, None], strict=False) if name != first)
        raise ValueError(f"an object has {short_repr(twice)} twice")
    return found


JSON = json.JSONDecoder(parse_float=_Fraction, object_pairs_hook=_object)


def from_value(value: Any, expected: Expected, spelling: Spelling | None) -> Any:
    """What `JSON` parsed. With a spelling, strings and names may be spelled as in CSV. Raises `FieldError`."""
    if expected.serialised:
        spelling = None
    if type(value) is _Fraction:
        return value.text if expected.kinds == {"decimal"} and not expected.serialised else float(value)
    if type(value) is str and spelling and len(expected.kinds) == 1 and expected.kinds.isdisjoint(["text", "any"]):
        return value if value in expected.choices else _scalar(value.strip(), expected, spelling)
    if type(value) not in (dict, list):
        return value
    parts: dict[Any, Any] = {}
    for segment, item in value.items() if type(value) is dict else enumerate(value):
        name = expected.named(segment) if spelling and isinstance(segment, str) and not expected.open else None
        if name and name != segment and name not in value and name not in parts:
            segment = name
        try:
            parts[segment] = from_value(item, expected.at(segment), spelling)
        except FieldError as field_error:
            raise field_error.at(segment) from None
    return parts if type(value) is dict else list(parts.values())


def from_cell(text: str, expected: Expected, spelling: Spelling) -> Any:
    """The value in a cell that has no spaces around it, or `ABSENT`. Raises `FieldError`."""
    if not text:
        return from_blank(expected)
    if text == EXACT:
        return ABSENT
    if text.startswith(EXACT):
        with suppress(ValueError):
            return from_value(JSON.decode(text.removeprefix(EXACT)), expected, None)
    if text[0] == "'" and FORMULA.match(text, 1):
        text = text[1:]
    kinds = expected.kinds
    if kinds == {"text"}:
        return text
    if kinds <= {"int", "float", "decimal"} or (len(kinds) == 1 and kinds.isdisjoint(["object", "list", "any"])):
        return _scalar(text, expected, spelling)
    with suppress(ValueError):
        value = from_value(JSON.decode(text), expected, None)
        if type(value) is not str and ("any" in kinds or kinds & _JSON_KINDS.get(type(value), set())):
            return value
    if kinds <= {"object", "list"} and not expected.serialised:
        if expected.nullable and text.lower() in _NOTHING:
            return None
        like = '["a", "b"]' if "list" in kinds else '{"a": 1}'
        raise FieldError(f"expected JSON such as {like}, or a dotted column for each part, got {short_repr(text)}")
    return text


def from_blank(expected: Expected) -> Any:
    """What an empty cell means: null where that is allowed, or else the default, or else empty text."""
    field = expected.field
    if expected.nullable or (field and "any" in expected.kinds):
        return None
    if expected.is_key:
        return ABSENT
    return "" if str in expected.options and field and (field.is_required() or field.default == "") else ABSENT


def _scalar(text: str, expected: Expected, spelling: Spelling) -> Any:
    kinds, lower = expected.kinds, text.lower()
    if kinds == {"choice"}:
        exact = [each for each in expected.choices if str(each) == text]
        if len(found := exact or [each for each in expected.choices if str(each).lower() == lower]) == 1:
            return found[0]
    if expected.nullable and lower in _NOTHING:
        return None
    if kinds == {"bool"}:
        return _TRUTHS.get(lower, text)
    if kinds == {"date"}:
        return spelling.moment(text)
    if kinds == {"time"}:
        return spelling.time(text)
    if kinds <= {"int", "float", "decimal"} and (number := spelling.number(text, whole=kinds == {"int"})):
        if kinds != {"decimal"} and number != "-0":
            with suppress(ValueError):
                return int(number)
        return float(number) if "float" in kinds else number
    return text
