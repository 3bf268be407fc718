"""Reads a CSV file as a table, with the delimiter that gives the best header."""

import csv
from collections.abc import Iterator
from functools import partial
from typing import TextIO

from wakeline.errors import Invalid
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Delimiter, Dialect
from wakeline.transfer.table import Table, find_header, no_header

_CELL_CHARACTERS = 2**28


def csv_table(text: TextIO, expected: Expected, dialect: Dialect) -> Table:
    """Return a CSV file's table. Raise `Invalid` if no header fits the class."""
    csv.field_size_limit(_CELL_CHARACTERS)
    delimiters = [dialect.delimiter] if dialect.delimiter else list(Delimiter)
    headers = {each: find_header(_rows(text, each, strict=False), expected) for each in delimiters}
    delimiter = max(headers, key=lambda each: headers[each].fields)
    if not headers[delimiter].fields:
        raise no_header(expected, "If the file is not CSV, give --format")
    header = headers[delimiter]
    return Table(partial(_rows, text, delimiter, header.line), header, expected, dialect, delimiter)


def _rows(
    text: TextIO, delimiter: Delimiter, start: int = 1, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each CSV row, from the line `start` on."""
    text.seek(0)
    lines = (line.lstrip("\ufeff") for number, line in enumerate(text, 1) if number >= start)
    reader = csv.reader(lines, delimiter=delimiter.character, skipinitialspace=True, strict=strict)
    line = start
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num
    except csv.Error as error:
        if strict:
            fix = 'Close each quoted cell just before its delimiter, and write a quote inside one as ""'
            raise Invalid(f"Line {line} is not valid CSV: {error}. {fix}") from None
