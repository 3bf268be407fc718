"""Reads the rows of a table, from a CSV file or from a sheet, as records."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from wakeline.entities.codec.field_errors import FieldError, short_repr
from wakeline.entities.json_input.update import DEFAULT, Cells
from wakeline.entities.values.node import ABSENT
from wakeline.entities.values.paths import Path, Segment, as_index
from wakeline.errors import Invalid
from wakeline.transfer.fields import Expected
from wakeline.transfer.footer import SUBTOTAL, Footer
from wakeline.transfer.formats import Delimiter, Dialect
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.values import EXACT, from_blank, from_cell

REST = "*"
"""The header of the column that holds a record's undeclared fields as one JSON object, if its class allows them."""
HEADER_ROWS = 50

Rows = Iterable[tuple[int, list[str]]]
"""The line number and the stripped cells of each row."""


class Header(NamedTuple):
    """A row that names columns, with the number of fields that it names."""

    line: int
    cells: list[str]
    fields: int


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
        """Return the value that a row has in these columns, or `ABSENT`. Raise `FieldError` for a bad cell."""
        if self.position is not None and not any(part.filled(cells) for part in self.parts.values()):
            return from_cell(cells[self.position], self.expected, spelling)
        if self.position is not None and cells[self.position]:
            raise FieldError("both its own column and its dotted columns are filled. Keep one")
        values = Cells()
        for segment, part in self.parts.items():
            try:
                if segment in self.expected.names or part.filled(cells):
                    value = part.read(cells, spelling)
                else:
                    value = part.empty_item(cells, spelling)
            except FieldError as field_error:
                raise field_error.at(segment) from None
            if value is not ABSENT:
                values[segment] = value
        declared = self.expected.field
        if not self.filled(cells) and (self.expected.nullable or (declared and not declared.is_required())):
            values.alone = from_blank(self.expected)
            if self.expected.names and self._has_every_field():
                return values.alone
        return values

    def empty_item(self, cells: list[str], spelling: Spelling) -> Any:
        """Return the value of a list's or a dict's item whose cells are all empty.

        The cells remove a stored item if they could have made it. Otherwise they only clear their own fields.
        """
        if self.position is not None or self._has_every_field() or self.expected.required & self.parts.keys():
            return DEFAULT
        values: Cells = self.read(cells, spelling)
        values.alone = DEFAULT
        return values

    def _has_every_field(self) -> bool:
        """Return whether these columns hold the whole of a value, so that no part of it is unknown to the file."""
        if self.position is not None:
            return True
        names = self.expected.exported
        return bool(names) and all(name in self.parts and self.parts[name]._has_every_field() for name in names)


class Table:
    """A table whose columns are matched to the fields of a class. Each call of `read` gives its rows, header first.

    The constructor raises `Invalid` if the header does not fit the class.
    """

    def __init__(
        self,
        read: Callable[[], Rows],
        header: Header,
        expected: Expected,
        dialect: Dialect,
        delimiter: Delimiter | None,
    ) -> None:
        self._read = read
        self._dialect = dialect
        self._columns = _Columns(expected)
        self.delimiter = delimiter
        self.line = header.line
        self._header = header.cells
        self._unnamed: list[int] = []
        """The positions of the columns that have no name in the header, unless unknown columns are ignored."""
        if not dialect.ignore_unknown:
            self._unnamed = [position for position, name in enumerate(self._header) if not name]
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

    def rows(self, check_footer: bool) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the line number, size in characters and cells of each row between the header and the `--footer`.

        Raise `Invalid` if the file is not valid CSV, or with `check_footer` if it seems to end in notes or totals.
        """
        footer = Footer(sum(map(bool, self._header)))
        held_back: deque[tuple[int, int, list[str]]] = deque()
        set_apart = False
        for line, cells in islice(self._read(), 1, None):
            repeats_header = len(cells) > 1 and cells == self._header  # As it does where two files were joined.
            if any(cells) and not repeats_header:
                if check_footer and self._dialect.footer is None:
                    footer.see(line, cells, set_apart=set_apart)
                held_back.append((line, sum(map(len, cells)), cells))
                if len(held_back) > (self._dialect.footer or 0):
                    yield held_back.popleft()
            set_apart = not any(cells)
        footer.require_none()

    def record(self, cells: list[str], spelling: Spelling) -> Any:
        """Return a row's cells as a record. Raise `FieldError` if a cell cannot be read or has no header."""
        if self._dialect.footer != 0:
            self._require_record(cells)
        width = len(self._header)
        cells = cells + [""] * (width - len(cells))
        for position in (*self._unnamed, *range(width, len(cells))):
            if cells[position] and cells[position] != EXACT:
                fix = "Name it, or pass over it with --ignore-unknown"
                if position >= width:
                    fix = f"Name it, or put quotes around a value that holds a {self.delimiter}"
                raise FieldError(f"column {position + 1} holds {short_repr(cells[position])} and has no header. {fix}")
        record = self._columns.read(cells, spelling)
        if self._columns.expected.takes_any_name and isinstance(record.get(REST), dict):
            record = Cells(record.pop(REST) | record)
        return record

    def _require_record(self, cells: list[str]) -> None:
        """Raise `FieldError` for a note or a subtotal, which may also stand between records."""
        fix = "Delete the line, or give --footer 0 if every row is a record"
        if len(cells) == 1 and any(self._header[1:]):
            raise FieldError(f"{short_repr(cells[0])} stands alone, like a note. {fix}")
        if SUBTOTAL.fullmatch(cells[0]):
            raise FieldError(f"{short_repr(cells[0])} looks like a row of totals. {fix}")


def find_header(rows: Rows, expected: Expected) -> Header:
    """Return the row near the top that names the most fields, and the first such row if there is a tie."""
    best = Header(0, [], 0)
    for line, cells in islice(((line, cells) for line, cells in rows if any(cells)), HEADER_ROWS):
        paths = {_column_path(cell, expected) for cell in cells if len(cell) < 500}
        count = sum(path[0] in expected.names for path in paths if path)
        if count > best.fields:
            best = Header(line, cells, count)
    return best


def no_header(expected: Expected, advice: str) -> Invalid:
    """Return the error for a file in which no row names a field."""
    fields = ", ".join(expected.names)
    return Invalid(f"There is no header. Start with a row that names the fields: {fields}. {advice}")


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
