"""Reads the rows of a CSV file as JSON records."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TextIO

from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.values.node import ABSENT
from wakeline.entities.values.paths import Path, Segment, as_index
from wakeline.errors import Invalid
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Delimiter, Dialect
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.values import EXACT, from_blank, from_cell

REST = "*"
"""The header of the column that holds a record's undeclared fields as one JSON object, if its class allows them."""
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
"""Matches the first cell of a spreadsheet's row of totals."""
_HEADER_ROWS = 50
_CELL_CHARACTERS = 2**28


@dataclass
class _Columns:
    """The columns that hold one value: a column of its own, or dotted columns such as `address.city` for its parts."""

    expected: Expected
    position: int | None = None
    parts: "dict[Segment, _Columns]" = field(default_factory=dict)

    def filled(self, cells: list[str]) -> bool:
        """Return whether a row has text in any of these columns."""
        if self.position is not None and cells[self.position]:
            return True
        return any(part.filled(cells) for part in self.parts.values())

    def read(self, cells: list[str], spelling: Spelling) -> Any:
        """Return the JSON value that a row has in these columns, or `ABSENT`. Raise `FieldError` for a bad cell."""
        if self.position is not None and not any(part.filled(cells) for part in self.parts.values()):
            return from_cell(cells[self.position], self.expected, spelling)
        if self.position is not None and cells[self.position]:
            raise FieldError("both its own column and its dotted columns are filled. Keep one")
        declared = self.expected.field
        if not self.filled(cells) and (self.expected.nullable or (declared and not declared.is_required())):
            return from_blank(self.expected)
        values = {}
        for segment, part in self.parts.items():
            try:
                if segment in self.expected.names or part.filled(cells):
                    values[segment] = part.read(cells, spelling)
            except FieldError as field_error:
                raise field_error.at(segment) from None
        values = {segment: value for segment, value in values.items() if value is not ABSENT}
        if all(type(segment) is int for segment in self.parts):
            return [values[index] for index in sorted(values)]
        return values


class Table:
    """A CSV file whose columns are matched to the fields of a class.

    The constructor finds the header row, and raises `Invalid` if no header fits the class.
    """

    def __init__(self, text: TextIO, expected: Expected, dialect: Dialect) -> None:
        csv.field_size_limit(_CELL_CHARACTERS)
        self._text = text
        self._columns = _Columns(expected)
        self.delimiter, self.line, self._header = _find_header(text, expected, dialect.delimiter)
        self._must_be_empty: list[int] = []
        """The positions of the columns that have no name in the header, unless unknown columns are ignored."""
        if not dialect.ignore_unknown:
            self._must_be_empty = [position for position, name in enumerate(self._header) if not name]
        paths = {position: _column_path(name, expected) for position, name in enumerate(self._header) if name}
        unknown = [short_repr(self._header[position]) for position, path in paths.items() if path is None]
        if unknown and not dialect.ignore_unknown:
            raise Invalid(
                f"Line {self.line}: there is no field for {', '.join(unknown[:10])}. The fields are: "
                f"{', '.join(expected.names)}. Rename the column, or pass over it with --ignore-unknown"
            )
        for position, path in paths.items():
            if path:
                self._add_column(position, path)

    def _add_column(self, position: int, path: Path) -> None:
        """Note that the column at `position` holds the value at `path`. A computed field's column is ignored."""
        columns = self._columns
        for segment in path:
            if segment in columns.expected.computed:
                return
            columns = columns.parts.setdefault(segment, _Columns(columns.expected.at(segment)))
        if columns.position is not None:
            both = f"{short_repr(self._header[columns.position])} and {short_repr(self._header[position])}"
            raise Invalid(f"Line {self.line}: the columns {both} are for the same field. Keep one")
        columns.position = position

    def rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the line number, size in characters and cells of each row below the header.

        Raise `Invalid` if the file is not valid CSV, or if its last row looks like a row of totals.
        """
        last_line = 0
        last_label = ""
        for line, cells in _rows(self._text, self.delimiter, self.line):
            repeats_header = len(cells) > 1 and cells == self._header  # As it does where two files were joined.
            if any(cells) and not repeats_header:
                last_line = line
                last_label = cells[0]
                yield line, sum(map(len, cells)), cells
        if TOTAL.fullmatch(last_label):
            fix = f"Delete it, or if it is a record, write its first cell as {EXACT}{short_repr(last_label)}"
            raise Invalid(f"Line {last_line} looks like a row of totals. {fix}")

    def record(self, cells: list[str], spelling: Spelling) -> Any:
        """Return a row's cells as a JSON record. Raise `FieldError` if a cell cannot be read or has no header."""
        width = len(self._header)
        if len(cells) == 1 and any(self._header[1:]):
            fix = f"Delete the line, or if it is a record, end it with a {self.delimiter}"
            raise FieldError(f"{short_repr(cells[0])} stands alone, like a note. {fix}")
        cells = cells + [""] * (width - len(cells))
        for position in (*self._must_be_empty, *range(width, len(cells))):
            if cells[position]:
                fix = f"Name it, or put quotes around a value that holds a {self.delimiter}"
                raise FieldError(f"column {position + 1} holds {short_repr(cells[position])} and has no header. {fix}")
        record = self._columns.read(cells, spelling)
        if self._columns.expected.takes_any_name and isinstance(record.get(REST), dict):
            record = record.pop(REST) | record
        return record


def _rows(
    text: TextIO, delimiter: Delimiter, after: int = 0, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each CSV row, skipping the first `after` lines."""
    text.seek(0)
    lines = (line.lstrip("\ufeff") for line in islice(text, after, None))
    reader = csv.reader(lines, delimiter=delimiter.character, skipinitialspace=True, strict=strict)
    line = after + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = after + reader.line_num + 1
    except csv.Error as error:
        fix = 'Close each quoted cell just before its delimiter, and write a quote inside one as ""'
        raise Invalid(f"Line {line} is not valid CSV: {error}. {fix}") from None


def _find_header(text: TextIO, expected: Expected, given: Delimiter | None) -> tuple[Delimiter, int, list[str]]:
    """Return the file's delimiter, the number of the header's last line, and the header's cells.

    The header is the row near the top that names the most fields, and the first such row if there is a tie. Every
    delimiter is tried unless one is `given`. Raise `Invalid` if no row names a field.
    """
    best = None
    best_count = 0
    delimiters = [given] if given else list(Delimiter)
    for delimiter in delimiters:
        with suppress(Invalid):
            rows = ((line, cells) for line, cells in _rows(text, delimiter, strict=False) if any(cells))
            for line, cells in islice(rows, _HEADER_ROWS):
                paths = {_column_path(cell, expected) for cell in cells if len(cell) < 500}
                count = sum(path[0] in expected.names for path in paths if path)
                if count > best_count:
                    last_line = line + sum(cell.count("\n") for cell in cells)
                    best = delimiter, last_line, cells
                    best_count = count
    if best is None:
        fields = ", ".join(expected.names)
        raise Invalid(f"There is no header. Start the file with a row that names the fields: {fields}")
    return best


def _column_path(header: str, expected: Expected) -> Path | None:
    """Return the path in a record that a header such as `stops[0].city` names, or None if it names no field."""
    if name := expected.field_for(header):
        return (name,)
    path: list[Segment] = []
    dotted = re.sub(r"\[(\d+)\]", r".\1", header)
    for part in map(str.strip, dotted.split(".")):
        segment: Segment | None = expected.field_for(part)
        if segment is None and "list" in expected.kinds:
            segment = as_index(part)
        if segment is None and part and expected.takes_any_name and expected.kinds & {"object", "any"}:
            segment = part
        if segment is None:
            return None
        path.append(segment)
        expected = expected.at(segment)
    return tuple(path)
