"""What every stored record has."""

from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A document. Its id is unique among those of its class and tenant."""

    tenant: str
    id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class OrderedRecord(Record):
    """A record that can be listed in the order of writing."""

    order: int = 0
    """Inserted as 0, and set by the store to a number above that of every earlier insert. No clock has a say.

    Across shards that holds only for the inserts that its writer has made or read.
    """


def size_of(record: Record) -> int:
    """The bytes of its encoded content, beside which its other fields are small."""
    return sum(len(getattr(record, name, b"")) for name in ("data", "records", "execution"))


def now() -> datetime:
    """The time, to the millisecond as MongoDB keeps it. It is for showing: nothing is ordered by it."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)
