"""Writes JSON records as CSV rows that import back exactly, and in which a spreadsheet finds no formula."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.node import ABSENT
from wakeline.transfer.fields import Expected
from wakeline.transfer.footer import SUBTOTAL
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.table import REST
from wakeline.transfer.values import EXACT, FORMULA, from_cell

_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_UNWRITABLE = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff\ufeff]")
# A spreadsheet that splits cells at semicolons would start a formula here.
_SEMICOLON_BEFORE_FORMULA = re.compile(rf';(?=["\s]*{FORMULA.pattern})')


class Layout:
    """The CSV columns of a class or of one field.

    A nested model gets dotted columns, such as `address.city`. A list, a dict or a union is JSON in one cell.
    """

    def __init__(self, expected: Expected, within: tuple[type, ...] = ()) -> None:
        self.expected = expected
        self.is_root = not within
        self.parts: dict[str, Layout] = {}
        if self.is_root or _gets_dotted_columns(expected, within):
            cls = expected.pydantic_models[0]
            self.parts = {name: Layout(expected.at(name), (*within, cls)) for name in _exported_fields(cls)}

    def header(self, prefix: str = "") -> Iterator[str]:
        """Yield the names of the columns."""
        for name, part in self.parts.items():
            if part.parts:
                yield from part.header(f"{prefix}{name}.")
            else:
                yield prefix + name
        if self.expected.takes_any_name:
            yield REST

    def cells(self, value: Any) -> list[str]:
        """Return a JSON value as one cell for each column. Raise `FieldError` if a part of it has no column."""
        if not self.parts:
            return [_cell(value, self.expected)]
        if value is None and self.expected.nullable:
            return ["" for _ in self.header()]
        if not isinstance(value, dict):
            raise FieldError("it is no object")
        cells = [cell for name, part in self.parts.items() for cell in part.cells(value.get(name, ABSENT))]
        rest = {name: item for name, item in value.items() if name not in (*self.parts, *self.expected.computed)}
        if self.expected.takes_any_name:
            cells.append(_json(rest) if rest else "")
        elif rest:
            raise FieldError(f"there is no column for its {next(iter(rest))}")
        first_name = next(iter(self.parts))
        if not any(cells) and not self.parts[first_name].parts:  # Empty cells alone would mean null, or no row.
            cells[0] = _exact_cell(value.get(first_name, ABSENT))
        if self.is_root and SUBTOTAL.fullmatch(cells[0]):  # An import would take this for a row of totals.
            cells[0] = _exact_cell(cells[0])
        return cells

    def marked_cells(self, value: Any) -> list[str]:
        """Return a record's cells with the first one written exactly, which marks the row as a record."""
        cells = self.cells(value)
        layout = self
        while layout.parts and value is not None:
            name, layout = next(iter(layout.parts.items()))
            value = value.get(name, ABSENT)
        if layout.parts:  # The first cells are those of a null model, so the mark follows the last column.
            return [*cells, EXACT]
        return [_exact_cell(value), *cells[1:]]


def _exported_fields(cls: type[BaseModel]) -> list[str]:
    return [name for name, field in cls.model_fields.items() if not field.exclude]


def _gets_dotted_columns(expected: Expected, within: tuple[type, ...]) -> bool:
    """Return whether a nested value can have a column for each of its fields.

    The value must be null or always have the same fields, and its class must not be among the enclosing classes,
    `within`. Its first field must take a single cell, because that cell tells an empty model from null.
    """
    if len(expected.options) != 1 or not expected.pydantic_models or expected.takes_any_name or expected.serialised:
        return False
    cls = expected.pydantic_models[0]
    if cls in within or cls.__subclasses__():
        return False
    names = _exported_fields(cls)
    return bool(names) and not expected.at(names[0]).pydantic_models


def _json(value: Any) -> str:
    """Return a value as JSON text, escaping the characters that a spreadsheet would damage or start a formula at."""
    text = json.dumps(value, ensure_ascii=False)
    text = _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return _SEMICOLON_BEFORE_FORMULA.sub(r"\\u003b", text)


def _exact_cell(value: Any) -> str:
    """Return a cell that holds a value as JSON after the `EXACT` prefix, so that an import cannot misread it."""
    if value is ABSENT:
        return EXACT
    return EXACT + _json(value)


def _cell(value: Any, expected: Expected) -> str:
    """Return a value as plain text if an import would read that text as the same value, or else as an exact cell."""
    if value is None or value is ABSENT:
        text = ""
    elif isinstance(value, str):
        text = value
    else:
        text = _json(value)
    if FORMULA.match(text) and not _NEGATIVE.fullmatch(text):
        text = "'" + text
    if text == text.strip() and not _UNWRITABLE.search(text) and not _SEMICOLON_BEFORE_FORMULA.search(text):
        with suppress(FieldError, RecursionError):
            if repr(from_cell(text, expected, Spelling())) == repr(value):  # `repr` tells 1, 1.0 and True apart.
                return text
    return _exact_cell(value)
