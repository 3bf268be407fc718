"""Converts the values in a file into the JSON that a class validates. A field's type decides how its text is read."""

import json
import re
from contextlib import suppress
from typing import Any, Self

from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.json_input.update import DEFAULT
from wakeline.entities.values.node import ABSENT
from wakeline.transfer.cells import BadCell, NumberCell
from wakeline.transfer.fields import Expected
from wakeline.transfer.spelling import Spelling

EXACT = "json:"
"""The prefix of a CSV cell that holds its value as JSON, whatever its type. The prefix alone leaves the field out."""
FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
"""Matches the start of a cell that a spreadsheet would run as a formula."""
_BOOLEANS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(["false", "no", "n", "0"], False)
_NULLS = {"", "null", "none", "n/a", "na", "-", "\\n"}
_ERRORS = re.compile(
    r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|NV|WERT!|BEZUG!|ZAHL!|VALEUR!|NOM\?|N/D|N/B)"
)
"""Matches what a spreadsheet writes to CSV for a formula that has failed."""
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789+-.,/:"}  # As East Asian keyboards type them.
_ANYTHING = Expected([Any])
_NUMBER_KINDS = {"int", "float", "decimal"}
_JSON_KINDS = {bool: {"bool"}, int: {"int", "float"}, float: {"float"}, dict: {"object"}, list: {"list"}}


class _FloatWithText(float):
    """A parsed JSON float that remembers its text, so that a `Decimal` field can keep every digit."""

    text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self.text = text
        return self


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs of a JSON object as a dict. Raise `ValueError` if a name appears twice."""
    result = dict(pairs)
    if len(result) < len(pairs):
        seen = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"an object has {short_repr(name)} twice")
            seen.add(name)
    return result


JSON = json.JSONDecoder(parse_float=_FloatWithText, object_pairs_hook=_object_without_repeats)


def from_value(value: Any, expected: Expected, spelling: Spelling | None) -> Any:
    """Convert a value that the `JSON` decoder parsed into the JSON that the class validates.

    With a `spelling`, strings and field names may be written as freely as in CSV. Raise `FieldError` for bad text.
    """
    if expected.serialised:
        spelling = None
    if type(value) is _FloatWithText:
        if expected.kinds == {"decimal"} and not expected.serialised:
            return value.text
        return float(value)
    if type(value) is str and spelling and len(expected.kinds) == 1 and expected.kinds.isdisjoint(["text", "any"]):
        if value in expected.choices:
            return value
        return _from_scalar_text(value.strip(), expected, spelling)
    if type(value) not in (dict, list):
        return value
    is_dict = type(value) is dict
    items = value.items() if is_dict else enumerate(value)
    converted: dict[Any, Any] = {}
    for segment, item in items:
        if isinstance(segment, str) and spelling and not expected.takes_any_name:
            name = expected.field_for(segment)
            if name is None and expected.models and spelling.dialect.ignore_unknown:
                continue
            if name is None and expected.refuses_other_names:
                fields = ", ".join(expected.names)
                fix = "Rename it, or pass over it with --ignore-unknown"
                raise FieldError(f"there is no such field. The fields are: {fields}. {fix}", [segment])
            if name and name not in value and name not in converted and not expected.starts_alias_path(segment):
                segment = name
        try:
            holds_field = isinstance(segment, str) and expected.starts_alias_path(segment)
            converted[segment] = from_value(item, _ANYTHING if holds_field else expected.at(segment), spelling)
        except FieldError as field_error:
            raise field_error.at(segment) from None
    if is_dict:
        return converted
    return list(converted.values())


def from_cell(text: str, expected: Expected, spelling: Spelling) -> Any:
    """Return the JSON value of a CSV cell's stripped text, `DEFAULT`, or `ABSENT` to leave the field out.

    Raise `FieldError` if the text is ambiguous, or is not the JSON that a list or an object needs.
    """
    if not text:
        return from_blank(expected)
    if isinstance(text, BadCell):
        raise FieldError(text.reason)
    if isinstance(text, NumberCell) and (number := _from_number(text, expected, spelling)) is not ABSENT:
        return number
    text = str(text)  # A number for a field of another kind is read as the text that it shows.
    if _ERRORS.fullmatch(text) and text not in expected.choices:
        fix = f'Mend it, empty it to clear the field, or write {EXACT}"{text}" for this text'
        raise FieldError(f"the cell shows the error {text}. {fix}")
    if text == EXACT:
        return ABSENT
    if text.startswith(EXACT):
        with suppress(ValueError):
            return from_value(JSON.decode(text.removeprefix(EXACT)), expected, None)
    if text[0] == "'" and FORMULA.match(text, 1):  # An export adds this quote, so that a spreadsheet sees no formula.
        text = text[1:]
    kinds = expected.kinds
    if kinds == {"text"}:
        return text
    if kinds <= _NUMBER_KINDS or (len(kinds) == 1 and kinds.isdisjoint(["object", "list", "any"])):
        return _from_scalar_text(text, expected, spelling)
    with suppress(ValueError):
        value = from_value(JSON.decode(text), expected, None)
        if type(value) is not str and ("any" in kinds or kinds & _JSON_KINDS.get(type(value), set())):
            return value
    if kinds <= {"object", "list"} and not expected.serialised:
        if expected.nullable and text.lower() in _NULLS:
            return None
        example = '["a", "b"]' if "list" in kinds else '{"a": 1}'
        raise FieldError(f"expected JSON such as {example}, or a dotted column for each part, got {short_repr(text)}")
    return text


def _from_number(cell: NumberCell, expected: Expected, spelling: Spelling) -> Any:
    """Return a workbook's number for a field that takes numbers, or else `ABSENT`. No decimal mark is in doubt."""
    kinds = expected.kinds
    if abs(cell.value) >= 10**15 and kinds != {"float"}:
        fix = "Format the column as text, and enter it again"
        raise FieldError(f"a spreadsheet keeps 15 digits of a number, so {cell} may have lost its last ones. {fix}")
    if kinds == {"text"}:
        spelling.notes.add(f"{expected.name} has numbers, which were read without any leading zeros of their format.")
    if not kinds <= _NUMBER_KINDS:
        return ABSENT
    if kinds == {"float"} or ("float" in kinds and "." in cell):
        return float(cell.value)
    if "int" in kinds and "." not in cell:
        return int(cell)
    return str(cell)


def from_blank(expected: Expected) -> Any:
    """Return the value of an empty cell: None if the field allows it, or else `DEFAULT`.

    A text field that is required or defaults to "" gets "", unless the field is the key. A single value that a
    factory makes, such as an id or the time, gets `ABSENT`, so that it is made once and not at each import.
    """
    field = expected.field
    if expected.nullable or (field and "any" in expected.kinds):
        return None
    if expected.is_key or (field and field.default_factory and expected.kinds.isdisjoint(["object", "list"])):
        return ABSENT
    if str in expected.options and field and (field.is_required() or field.default == ""):
        return ""
    return DEFAULT


def _from_scalar_text(text: str, expected: Expected, spelling: Spelling) -> Any:
    """Read text as the expected choice, null, boolean, date, time or number. Return unrecognised text unchanged."""
    kinds = expected.kinds
    lower = text.lower()
    if kinds == {"choice"}:
        matches = [choice for choice in expected.choices if str(choice) == text]
        if not matches:
            matches = [choice for choice in expected.choices if str(choice).lower() == lower]
        if len(matches) == 1:
            return matches[0]
    if expected.nullable and lower in _NULLS:
        return None
    if kinds != {"choice"} and not text.isascii():
        text = text.translate(_FULL_WIDTH)
    if kinds == {"bool"}:
        return _BOOLEANS.get(lower, text)
    if kinds == {"date"}:
        return spelling.date_time(text, expected.name)
    if kinds == {"time"}:
        return spelling.time(text)
    if not kinds <= _NUMBER_KINDS:
        return text
    number = spelling.number(text, expected.name, whole=kinds == {"int"})
    if not number:
        return text
    if kinds != {"decimal"} and number != "-0":  # An int would lose the sign of -0.
        with suppress(ValueError):
            return int(number)
    if "float" in kinds:
        return float(number)
    return number
