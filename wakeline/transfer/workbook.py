"""Reads one sheet of an Excel or OpenDocument workbook as a table."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from pydantic_core import to_jsonable_python
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from wakeline.entities.codec.field_errors import short_repr
from wakeline.errors import Invalid
from wakeline.transfer.cells import BadCell, NumberCell
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Dialect
from wakeline.transfer.sheet_xml import Unreported, unreported_cells
from wakeline.transfer.table import HEADER_ROWS, Table, find_header, no_header


def is_workbook(file: BinaryIO) -> bool:
    """Return whether a file is one of the containers that workbooks use. Many a text file is named .xls."""
    file.seek(0)
    return file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def workbook_table(file: BinaryIO, expected: Expected, dialect: Dialect, notes: set[str]) -> Table:
    """Return the table on the sheet that `--sheet` names, or on the only sheet that has a header for the class."""
    file.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            name = _choose_sheet(book, expected, dialect.sheet)
            if dialect.sheet is None and len(book.sheet_names) > 1:
                notes.add(f"Only the sheet {short_repr(name)} was read. --sheet names another.")
            rows = _cells(book, name, unreported_cells(file, name))
    except (CalamineError, BadZipFile, ParseError) as error:
        fix = "Save it again as .xlsx with no password, or unpack it if it is an archive"
        raise Invalid(f"This file cannot be read as a workbook: {error}. {fix}") from None
    header = find_header(enumerate(rows, 1), expected)
    if not header.fields:
        raise no_header(expected, "If the records are on another sheet, give --sheet")
    return Table(lambda: islice(enumerate(rows, 1), header.line - 1, None), header, expected, dialect, None)


def _choose_sheet(book: CalamineWorkbook, expected: Expected, given: str | None) -> str:
    """Return the name of the sheet to read. Raise `Invalid` if the choice is open, or the given sheet is missing."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if given is not None:
        by_name = {str(number): name for number, name in enumerate(visible, 1)}
        by_name |= {sheet.name.strip().casefold(): sheet.name for sheet in sheets}
        if name := by_name.get(given.strip().casefold()):
            return name
        names = ", ".join(short_repr(sheet.name) for sheet in sheets)
        raise Invalid(f"--sheet: there is no sheet {short_repr(given)}. The sheets are: {names}")
    if len(visible) == 1:
        return visible[0]
    fitting = [name for name in visible if find_header(_first_rows(book, name), expected).fields]
    if not fitting:
        raise no_header(expected, "If the records are on a hidden sheet, give --sheet")
    if len(fitting) > 1:
        raise Invalid(f"Several sheets could hold the records: {', '.join(map(short_repr, fitting))}. Give --sheet")
    return fitting[0]


def _first_rows(book: CalamineWorkbook, name: str) -> Iterator[tuple[int, list[str]]]:
    rows = book.get_sheet_by_name(name, load_merged_cells=False).iter_rows()
    filled = (cells for row in rows if any(cells := list(map(_cell, row))))
    return enumerate(islice(filled, HEADER_ROWS), 1)


def _cells(book: CalamineWorkbook, name: str, unreported: Unreported) -> list[list[str]]:
    """Return a sheet's rows from A1 on. A cell that is merged over several records gives its value to each of them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = unreported.merged
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row in rows:
        row[:] = map(_cell, row)
    for (at_row, at_column), cell in unreported.bad.items():
        rows += [[] for _ in range(len(rows), at_row + 1)]
        _put(rows[at_row], at_column, cell)
    for (top, left), (bottom, _) in merged:
        if top < len(rows) and left < len(rows[top]):
            for row in filter(any, rows[top + 1 : bottom + 1]):
                _put(row, left, rows[top][left])
    return rows


def _put(row: list[str], position: int, cell: str) -> None:
    row += [""] * (position + 1 - len(row))
    row[position] = cell


def _cell(value: Any) -> str:
    """Return a workbook's value as a cell whose text can be read in only one way."""
    if isinstance(value, CellError):
        return BadCell(value.value, f"the cell shows the error {value.value}. Mend it, or empty the cell")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return NumberCell(value)
    if isinstance(value, timedelta) and timedelta(0) <= value < timedelta(days=1):
        value = (datetime.min + value).time()  # This text is valid for a time of day and for a duration.
    if isinstance(value, date | time | timedelta):
        return str(to_jsonable_python(value))
    return str(value).strip()
