"""Opens a file in any supported format as a sequence of JSON records, which can be read several times."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import webencodings

from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.values.entity import Entity
from wakeline.errors import Invalid
from wakeline.transfer.csv_records import csv_table
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Dialect, Format
from wakeline.transfer.json_records import json_records
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.table import Table
from wakeline.transfer.values import from_value
from wakeline.transfer.workbook import is_workbook, workbook_table


@dataclass(frozen=True, slots=True)
class Row:
    """One record of a file, which has either its `data` as JSON or the `problem` that kept it from being read."""

    number: int
    line: int
    size: int
    data: Any
    problem: str | None = None


class Source:
    """A seekable file that holds records for one entity class.

    The constructor finds the format and the header, and raises `Invalid` if the file cannot be read at all.
    """

    def __init__(self, file: BinaryIO, name: str, cls: type[Entity], dialect: Dialect) -> None:
        self.name = name
        self.cls = cls
        self.expected = Expected([cls])
        self._table: Table | None = None
        self._spelling = Spelling(dialect)
        self.notes = self._spelling.notes
        """The assumptions made in reading the file, as sentences to show to the user."""
        if is_workbook(file):
            self._table = workbook_table(file, self.expected, dialect, self.notes)
        elif dialect.sheet is not None:
            raise Invalid(f"{name} is not a workbook, so it has no sheets. Leave out --sheet")
        else:
            self._text = _as_text(file, dialect.encoding or "utf-8")
            if self._format(dialect) is Format.CSV:
                self._table = csv_table(self._text, self.expected, dialect)
        if self._table:
            self._spelling.delimiter = self._table.delimiter

    def _format(self, dialect: Dialect) -> Format:
        """Return the format of a text file. Raise `Invalid` if the file is empty."""
        first_character = self._text.read(1024).lstrip("\ufeff").lstrip()[:1]
        format = dialect.format or Format.of(self.name)
        if format is None:
            format = Format.JSON if first_character in ("[", "{") else Format.CSV
        if not first_character and format is not Format.JSONL and not any(line.strip() for line in self._text):
            raise Invalid(f"{self.name} is empty. A file of no records has a header, or is []")
        return format

    def survey(self) -> Iterator[Row]:
        """Yield the records in a first pass, which learns the file's decimal mark and date order from its values.

        Later passes use what was learned to read ambiguous values such as 03/04/2026.
        """
        self._spelling.learning = True
        yield from self.rows()
        self._spelling.learning = False

    def rows(self) -> Iterator[Row]:
        """Yield the records from the start of the file. Raise `Invalid` on reaching a syntax error."""
        raw_records = self._table.rows(self._spelling.learning) if self._table else json_records(self._text)
        for number, (line, size, raw) in enumerate(raw_records, 1):
            data = problem = None
            try:
                data = self._record(raw)
            except FieldError as field_error:
                problem = str(field_error.within(self.cls.__name__))
            except RecursionError:
                problem = str(too_deep().within(self.cls.__name__))
            yield Row(number, line, size, data, problem)

    def _record(self, raw: Any) -> Any:
        """Convert the cells of a table's row, or a parsed JSON value, into the JSON that the entity class validates."""
        if self._table:
            return self._table.record(raw, self._spelling)
        return from_value(raw, self.expected, self._spelling)


def _as_text(file: BinaryIO, name: str) -> io.TextIOWrapper:
    """Open a file as text in the named encoding, or in that of its byte order mark. Raise `Invalid` if it is not."""
    try:
        "".encode(name)
    except LookupError:
        raise Invalid(f"--encoding: there is no encoding {name!r}. Give one such as windows-1252") from None
    file.seek(0)
    if file.read(2) == b"\x1f\x8b":
        raise Invalid("This file is compressed. Unpack it first")
    file.seek(0)
    pieces = iter(partial(file.readline, 2**16), b"")
    line = 1
    try:
        texts, encoding = webencodings.iter_decode(pieces, webencodings.Encoding(name, codecs.lookup(name)), "strict")
        for text in texts:
            if text.count("\0") > 1 + len(text) // 10:
                raise UnicodeError
            line += text.count("\n")
    except UnicodeError:
        fix = "Name its encoding, such as --encoding windows-1252 or --encoding utf-16le, or save it as UTF-8"
        raise Invalid(f"Line {line} is not {name} text. {fix}") from None
    file.seek(0)
    return io.TextIOWrapper(file, encoding.codec_info.name, newline="")
