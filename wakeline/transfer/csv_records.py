"""The records in a CSV file."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TextIO

from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.node import ABSENT
from wakeline.entities.values.paths import Path, Segment, as_index
from wakeline.errors import Invalid
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Delimiter, Dialect
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.values import EXACT, from_blank, from_cell

REST = "*"
"""The column that holds, as one JSON object, the values that a class takes without declaring them."""
TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_HEADER_ROWS = 50
_CELL_CHARACTERS = 2**28


@dataclass
class _Columns:
    """The column of a value, or those of its parts."""

    expected: Expected
    position: int | None = None
    parts: "dict[Segment, _Columns]" = field(default_factory=dict)

    def filled(self, cells: list[str]) -> bool:
        own = self.position is not None and cells[self.position]
        return bool(own) or any(part.filled(cells) for part in self.parts.values())

    def read(self, cells: list[str], spelling: Spelling) -> Any:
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
        return [values[at] for at in sorted(values)] if all(type(at) is int for at in self.parts) else values


class Table:
    """A CSV file, by its header. Raises `Invalid` if it has none that fits the class."""

    def __init__(self, text: TextIO, expected: Expected, dialect: Dialect) -> None:
        csv.field_size_limit(_CELL_CHARACTERS)
        self._text, self._columns = text, _Columns(expected)
        self.delimiter, self.line, self._header = _find_header(text, expected, dialect.delimiter)
        self._unnamed = [] if dialect.ignore_unknown else [at for at, name in enumerate(self._header) if not name]
        paths = {at: _path(name, expected) for at, name in enumerate(self._header) if name}
        unknown = [short_repr(self._header[at]) for at, path in paths.items() if path is None]
        if unknown and not dialect.ignore_unknown:
            raise Invalid(
                f"Line {self.line}: there is no field for {', '.join(unknown[:10])}. The fields are: "
                f"{', '.join(expected.names)}. Rename the column, or pass over it with --ignore-unknown"
            )
        for at, path in paths.items():
            if path:
                self._add(at, path)

    def _add(self, position: int, path: Path) -> None:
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
        """The line, size and cells of each row below the header. Raises `Invalid`."""
        last = 0, ""
        for line, cells in _rows(self._text, self.delimiter, self.line):
            if any(cells) and (len(cells) == 1 or cells != self._header):  # Files that were joined repeat it.
                last = line, cells[0]
                yield line, sum(map(len, cells)), cells
        if TOTAL.fullmatch(last[1]):
            fix = f"Delete it, or if it is a record, write its first cell as {EXACT}{short_repr(last[1])}"
            raise Invalid(f"Line {last[0]} looks like a row of totals. {fix}")

    def record(self, cells: list[str], spelling: Spelling) -> Any:
        """A row as JSON. Raises `FieldError`."""
        width = len(self._header)
        if len(cells) == 1 and any(self._header[1:]):
            fix = f"Delete the line, or if it is a record, end it with a {self.delimiter}"
            raise FieldError(f"{short_repr(cells[0])} stands alone, like a note. {fix}")
        cells = cells + [""] * (width - len(cells))
        for at in (at for at in (*self._unnamed, *range(width, len(cells))) if cells[at]):
            fix = f"Name it, or put quotes around a value that holds a {self.delimiter}"
            raise FieldError(f"column {at + 1} holds {short_repr(cells[at])} and has no header. {fix}")
        record = self._columns.read(cells, spelling)
        if self._columns.expected.open and isinstance(record.get(REST), dict):
            record = record.pop(REST) | record
        return record


def _rows(
    text: TextIO, delimiter: Delimiter, after: int = 0, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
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
    """The delimiter, last line and cells of the first of those rows near the top that name the most fields."""
    best, most = None, 0
    for delimiter in [given] if given else Delimiter:
        with suppress(Invalid):
            rows = ((line, cells) for line, cells in _rows(text, delimiter, strict=False) if any(cells))
            for line, cells in islice(rows, _HEADER_ROWS):
                paths = {_path(cell, expected) for cell in cells if len(cell) < 500}
                if (count := sum(path[0] in expected.names for path in paths if path)) > most:
                    best, most = (delimiter, line + sum(cell.count("\n") for cell in cells), cells), count
    if best is None:
        fields = ", ".join(expected.names)
        raise Invalid(f"There is no header. Start the file with a row that names the fields: {fields}")
    return best


def _path(header: str, expected: Expected) -> Path | None:
    """Where in a record a column's values go."""
    if name := expected.named(header):
        return (name,)
    path: list[Segment] = []
    for part in (part.strip() for part in re.sub(r"\[(\d+)\]", r".\1", header).split(".")):
        segment: Segment | None = expected.named(part)
        if segment is None and "list" in expected.kinds:
            segment = as_index(part)
        if segment is None and part and expected.open and expected.kinds & {"object", "any"}:
            segment = part
        if segment is None:
            return None
        path.append(segment)
        expected = expected.at(segment)
    return tuple(path)
