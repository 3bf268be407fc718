"""A file of records, which can be read several times."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from wakeline.entities.codec.codec import FieldError, too_deep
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
    """One record as JSON, or why it cannot be read."""

    number: int
    line: int
    size: int
    data: Any
    problem: str | None = None


class Source:
    """The records for a class in a file that can seek. Raises `Invalid` for a file that cannot be read at all."""

    def __init__(self, file: BinaryIO, name: str, cls: type[Entity], dialect: Dialect) -> None:
        self.name, self.cls = name, cls
        self._expected, self._dialect = Expected([cls]), dialect
        encoding = encoding_of(file, dialect.encoding)
        file.seek(0)
        self._text = io.TextIOWrapper(file, encoding)
        start = self._text.read(1024).lstrip("\ufeff").lstrip()[:1]
        format = dialect.format or Format.of(name) or (Format.JSON if start in ("[", "{") else Format.CSV)
        if not start and format is not Format.JSONL and not any(line.strip() for line in self._text):
            raise Invalid(f"{name} is empty. A file of no records has a header, or is []")
        self._table = Table(self._text, self._expected, dialect) if format is Format.CSV else None
        self._spelling = Spelling(dialect, self._table.delimiter) if self._table else Spelling(dialect)
        self.notes = self._spelling.notes
        if encoding == WINDOWS and not dialect.encoding:
            self.notes.add("The file is not UTF-8, and was read as Windows-1252. --encoding names another.")

    def survey(self) -> Iterator[Row]:
        """A first reading, which learns from all values how those that are ambiguous alone are meant."""
        self._spelling.learning = True
        yield from self.rows()
        self._spelling.learning = False

    def rows(self) -> Iterator[Row]:
        """The records from the start. Raises `Invalid` where the file's syntax breaks."""
        self._text.seek(0)
        found = self._table.rows() if self._table else json_records(self._text)
        for number, (line, size, raw) in enumerate(found, 1):
            data = problem = None
            try:
                data = self._table.record(raw, self._spelling) if self._table else self._record(raw)
            except (FieldError, RecursionError) as error:
                problem = str((error if isinstance(error, FieldError) else too_deep()).within(self.cls.__name__))
            yield Row(number, line, size, data, problem)

    def _record(self, raw: Any) -> Any:
        if self._dialect.ignore_unknown and isinstance(raw, dict) and not self._expected.open:
            raw = {name: value for name, value in raw.items() if self._expected.named(name)}
        return from_value(raw, self._expected, self._spelling)
