"""Opens a file in any supported format as a sequence of JSON records, which can be read several times."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.values.entity import Entity
from wakeline.errors import Invalid
from wakeline.transfer.csv_records import Table
from wakeline.transfer.encoding import WINDOWS, encoding_of
from wakeline.transfer.fields import Expected
from wakeline.transfer.formats import Dialect, Format
from wakeline.transfer.json_records import json_records
from wakeline.transfer.spelling import Spelling
from wakeline.transfer.values import from_value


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

    The constructor detects the encoding and the format, and raises `Invalid` if the file cannot be read at all.
    """

    def __init__(self, file: BinaryIO, name: str, cls: type[Entity], dialect: Dialect) -> None:
        self.name = name
        self.cls = cls
        self._expected = Expected([cls])
        self._dialect = dialect
        encoding = encoding_of(file, dialect.encoding)
        file.seek(0)
        self._text = io.TextIOWrapper(file, encoding)
        first_character = self._text.read(1024).lstrip("\ufeff").lstrip()[:1]
        format = dialect.format or Format.of(name)
        if format is None:
            format = Format.JSON if first_character in ("[", "{") else Format.CSV
        if not first_character and format is not Format.JSONL and not any(line.strip() for line in self._text):
            raise Invalid(f"{name} is empty. A file of no records has a header, or is []")
        self._table: Table | None = None
        self._spelling = Spelling(dialect)
        if format is Format.CSV:
            self._table = Table(self._text, self._expected, dialect)
            self._spelling.delimiter = self._table.delimiter
        self.notes = self._spelling.notes
        """The assumptions made in reading the file, as sentences to show to the user."""
        if encoding == WINDOWS and not dialect.encoding:
            self.notes.add("The file is not UTF-8, and was read as Windows-1252. --encoding names another.")

    def survey(self) -> Iterator[Row]:
        """Yield the records in a first pass, which learns the file's decimal mark and date order from its values.

        Later passes use what was learned to read ambiguous values such as 03/04/2026.
        """
        self._spelling.learning = True
        yield from self.rows()
        self._spelling.learning = False

    def rows(self) -> Iterator[Row]:
        """Yield the records from the start of the file. Raise `Invalid` on reaching a syntax error."""
        self._text.seek(0)
        raw_records = self._table.rows() if self._table else json_records(self._text)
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
        """Convert the cells of a CSV row, or a parsed JSON value, into the JSON that the entity class validates."""
        if self._table:
            return self._table.record(raw, self._spelling)
        if self._dialect.ignore_unknown and isinstance(raw, dict) and not self._expected.takes_any_name:
            raw = {name: value for name, value in raw.items() if self._expected.field_for(name)}
        return from_value(raw, self._expected, self._spelling)
