"""What a user can say about a file. This imports nothing of ours, since the command line needs it for `--help`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath


class Format(StrEnum):
    """A kind of file."""

    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"

    @classmethod
    def of(cls, name: str) -> "Format | None":
        """The format that a file's name implies, if any."""
        suffix = PurePath(name).suffix.lower()[1:]
        return {"ndjson": cls.JSONL, "tsv": cls.CSV, **{each.value: each for each in cls}}.get(suffix)


class Delimiter(StrEnum):
    """What stands between the cells of a row."""

    COMMA = "comma"
    SEMICOLON = "semicolon"
    TAB = "tab"
    PIPE = "pipe"

    @property
    def character(self) -> str:
        """As it is in the file."""
        return {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}[self]


class DecimalMark(StrEnum):
    """What stands before a number's fraction."""

    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    """The order of day, month and year in a date such as 03/04/2026."""

    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


@dataclass(frozen=True, slots=True)
class Dialect:
    """How a file is written. What is None is worked out from the file."""

    format: Format | None = None
    encoding: str | None = None
    delimiter: Delimiter | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    ignore_unknown: bool = False
