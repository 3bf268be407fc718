"""The options with which a user describes a file to import or export.

This module imports nothing else from Wakeline, because the command line loads it just to print `--help`.
"""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath


class Format(StrEnum):
    """A file format that Wakeline can import and export."""

    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"

    @classmethod
    def of(cls, name: str) -> "Format | None":
        """Return the format that a file name's suffix implies, or None."""
        suffix = PurePath(name).suffix.lower()[1:]
        return {"ndjson": cls.JSONL, "tsv": cls.CSV, **{each.value: each for each in cls}}.get(suffix)


class Delimiter(StrEnum):
    """The character that separates the cells of a CSV row, by its name on the command line."""

    COMMA = "comma"
    SEMICOLON = "semicolon"
    TAB = "tab"
    PIPE = "pipe"

    @property
    def character(self) -> str:
        """The delimiter as it appears in a file, such as ";" for SEMICOLON."""
        return {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}[self]


class DecimalMark(StrEnum):
    """The character that comes before a number's fraction: the point in 1.5, or the comma in 1,5."""

    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    """The order of day, month and year in a date such as 03/04/2026."""

    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


@dataclass(frozen=True, slots=True)
class Dialect:
    """A user's description of how a file is written. Any setting that is None is worked out from the file."""

    format: Format | None = None
    encoding: str | None = None
    delimiter: Delimiter | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    ignore_unknown: bool = False
    sheet: str | None = None
    footer: int | None = None
    """The number of rows at the end of a table that are not records."""
    first_year: int | None = None
    """The earliest year that two digits can mean."""
