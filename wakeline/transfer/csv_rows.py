"""Records as rows of CSV that read back exactly, and in which no cell is a formula."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from wakeline.entities.codec.codec import FieldError
from wakeline.entities.values.node import ABSENT
from wakeline.transfer.csv_records import REST, TOTAL
from wakeline.transfer.fields import Expected
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.values import EXACT, FORMULA, from_cell

_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_UNWRITABLE = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff\ufeff]")
# A spreadsheet that splits at semicolons would start a new cell here.
_SPLITS = re.compile(rf';(?=["\s]*{FORMULA.pattern})')


class Layout:
    """The columns of a class. A nested model has dotted ones; a list, a dict or a union is JSON in one cell."""

    def __init__(self, expected: Expected, within: tuple[type, ...] = ()) -> None:
        self.expected, self.root = expected, not within
        self.parts: dict[str, Layout] = {}
        if self.root or _is_fixed(expected, within):
            cls = expected.pydantic[0]
            names = (name for name, field in cls.model_fields.items() if not field.exclude)
            self.parts = {name: Layout(expected.at(name), (*within, cls)) for name in names}

    def header(self, prefix: str = "") -> Iterator[str]:
        """The names of the columns."""
        for name, part in self.parts.items():
            yield from part.header(f"{prefix}{name}.") if part.parts else [prefix + name]
        if self.expected.open:
            yield REST

    def cells(self, value: Any) -> list[str]:
        """A record as a row. Raises `FieldError` for a value that has no column."""
        if not self.parts:
            return [_cell(value, self.expected)]
        if value is None and self.expected.nullable:
            return ["" for _ in self.header()]
        if not isinstance(value, dict):
            raise FieldError("it is no object")
        cells = [cell for name, part in self.parts.items() for cell in part.cells(value.get(name, ABSENT))]
        rest = {name: item for name, item in value.items() if name not in (*self.parts, *self.expected.computed)}
        if self.expected.open:
            cells.append(_json(rest) if rest else "")
        elif rest:
            raise FieldError(f"there is no column for its {next(iter(rest))}")
        name, first = next(iter(self.parts.items()))
        if not any(cells) and not first.parts:  # Empty cells alone would stand for null, or for no row.
            cells[0] = _exact(value.get(name, ABSENT))
        if self.root and TOTAL.fullmatch(cells[0]):
            cells[0] = _exact(cells[0])
        return cells


def _is_fixed(expected: Expected, within: tuple[type, ...]) -> bool:
    """Whether every value here is null or has the same fields, the first of which can mark it as present."""
    if len(expected.options) != 1 or not expected.pydantic or expected.open or expected.serialised:
        return False
    cls = expected.pydantic[0]
    first = next((name for name, field in cls.model_fields.items() if not field.exclude), None)
    return cls not in within and not cls.__subclasses__() and first is not None and not expected.at(first).pydantic


def _json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _SPLITS.sub(r"\\u003b", _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _exact(value: Any) -> str:
    return EXACT if value is ABSENT else EXACT + _json(value)


def _cell(value: Any, expected: Expected) -> str:
    """The plain spelling of a value if that reads back as the same, and otherwise the exact one."""
    text = "" if value is None or value is ABSENT else value if isinstance(value, str) else _json(value)
    if FORMULA.match(text) and not _NEGATIVE.fullmatch(text):
        text = "'" + text
    if text == text.strip() and not _UNWRITABLE.search(text) and not _SPLITS.search(text):
        with suppress(FieldError, RecursionError):
            if repr(from_cell(text, expected, Spelling())) == repr(value):  # Which tells 1, 1.0 and True apart.
                return text
    return _exact(value)
