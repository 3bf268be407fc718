"""The `Store` protocol: documents by class, tenant and id, with one atomic write."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Append

R = TypeVar("R", bound=Record)
WATCHED: tuple[type[Record], ...] = (Append, Commit, PendingApproval)
PATIENCE: ContextVar[float] = ContextVar("wakeline_patience", default=0)
"""Seconds of an outage that this task would sooner wait out than get `Unavailable`, if that is more than usual."""


class Stale(Exception):
    """A batch expected something that is no longer so, and none of it was written.

    After a lost connection, that something can be the batch's own first attempt: look up an id to tell.
    """


class Where(NamedTuple):
    """A condition on a field, or as `field.key` on a key of a dict or on a field of the items of a list.

    A list matches if one of its items does. `text` looks for a substring. `ne` and `in` treat a missing key as None,
    and the ordering operators match only values of their operand's kind.
    """

    field: str
    op: Literal["eq", "ne", "in", "gt", "gte", "lt", "lte", "text"]
    value: Any


class AnyOf(NamedTuple):
    """Holds if all the conditions of one of the alternatives do."""

    alternatives: Sequence[Sequence["Condition"]]


Condition = Where | AnyOf


@dataclass(frozen=True, slots=True)
class Query:
    """Records of one tenant, or of all with None, sorted by id or else `ordered` by `order` and then id."""

    tenant: str | None
    where: Sequence[Condition] = ()
    ordered: bool = False
    descending: bool = False
    after: tuple[int, str] | None = None
    """For an ordered query, the order and id of the last record of the previous page."""
    limit: int | None = None


class Address(NamedTuple):
    """Which record."""

    kind: type[Record]
    tenant: str
    id: str

    @classmethod
    def of(cls, record: Record) -> "Address":
        """The address of a record."""
        return cls(type(record), record.tenant, record.id)


class Update(NamedTuple):
    """Set fields of a record that exists and has the `expected` values. With nothing to set, it only checks, but
    still counts as a write: two batches that each check what the other changes cannot both succeed."""

    address: Address
    expected: Mapping[str, Any]
    values: Mapping[str, Any]


@dataclass(slots=True)
class Batch:
    """Writes that happen together or not at all, in the order of these fields."""

    deletes: list[Address] = field(default_factory=list)
    inserts: list[Record] = field(default_factory=list)
    """Records that must not exist yet."""
    puts: list[Record] = field(default_factory=list)
    """Records that replace any with their id. They keep an `order` other than 0."""
    updates: list[Update] = field(default_factory=list)

    def __add__(self, other: "Batch") -> "Batch":
        return Batch(
            self.deletes + other.deletes,
            self.inserts + other.inserts,
            self.puts + other.puts,
            self.updates + other.updates,
        )

    def __len__(self) -> int:
        return len(self.deletes) + len(self.inserts) + len(self.puts) + len(self.updates)


class Store(Protocol):
    """Where records live. Reads see only durable writes, and any call may raise `Unavailable`."""

    async def write(self, batch: Batch) -> None:
        """Apply a batch durably and atomically. Raises `Stale` if an insert exists or an update does not match."""

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str]) -> dict[str, R]:
        """Those of these records that exist, by id. Heads are read from one snapshot."""

    async def find(self, kind: type[R], query: Query) -> list[R]:
        """The records that match."""

    async def count(self, kind: type[Record], query: Query) -> int:
        """How many records match, whatever the query's page."""

    async def erase(self, kind: type[Record], query: Query) -> None:
        """Delete the records that match, not necessarily at once."""

    async def index(self, value_keys: Iterable[str]) -> None:
        """Make conditions on these keys of `Head.values` fast."""

    def watch(self, writer: str = "") -> AsyncGenerator[Address | None, None]:
        """None once it is listening, then the address of each `WATCHED` record that anyone inserts or deletes.

        Appends whose nonce starts with `writer` may be left out.
        """

    async def ping(self) -> None:
        """Return if writes can be taken."""

    async def close(self) -> None:
        """Let go of connections."""
