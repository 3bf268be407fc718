"""The base classes of all stored records."""

from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A stored document. Its id is unique among the records of its class and tenant."""

    tenant: str
    id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class OrderedRecord(Record):
    """A record that can be listed in the order in which records were written."""

    order: int = 0
    """The record's position in the order of writing, which depends on no clock.

    A record is inserted with 0, and the store sets a number above that of every earlier insert. Across shards, the
    number is only above those of the inserts that the same writer has made or read.
    """


class Confidential(bytes):
    """The content of a record that holds a secret, or a piece of such content. It is stored encrypted."""


def size_of(record: Record) -> int:
    """Return a record's approximate size: the bytes of its encoded content, since its other fields are small."""
    return sum(len(getattr(record, name, b"")) for name in ("data", "records", "execution"))


def now() -> datetime:
    """Return the current time, cut to milliseconds as MongoDB stores it. Records are never ordered by this time."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)
