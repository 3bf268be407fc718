"""The `Store` protocol: documents by class, tenant and id, with one atomic write."""

import math
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Append

R = TypeVar("R", bound=Record)
WATCHED: tuple[type[Record], ...] = (Append, Commit, PendingApproval)
OUTAGE_TIMEOUT: ContextVar[float] = ContextVar("wakeline_patience", default=0)
"""Seconds of an outage that this task would sooner wait out than get `Unavailable`, if that is more than usual."""
Urgent = Callable[[], bool]


def always() -> bool:
    """For a watcher to whom everything is urgent."""
    return True


class Stale(Exception):
    """A batch expected something that is no longer so, and none of it was written.

    After a lost connection, that something can be the batch's own first attempt: look up an id to tell. Whatever
    has taken the id of an insert can be read by then.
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


class Sort(NamedTuple):
    """A field to sort by ahead of `order`. None comes first, then numbers, then strings."""

    field: str
    descending: bool = False
    after: Any = None
    """Its value in the record that `Query.after` names."""

    def following(self, order: int, id: str) -> Condition:
        """Holds for the records that come after that one."""
        op: Literal["lt", "gt"] = "lt" if self.descending else "gt"
        kinds = [Where(self.field, "eq", None), Where(self.field, "gte", -math.inf), Where(self.field, "gte", "")]
        kind, same = kind_of(self.after), Where(self.field, "eq", self.after)
        later = kinds[:kind] if self.descending else kinds[kind + 1 :]
        later += [] if self.after is None else [Where(self.field, op, self.after)]
        ties = [[same, Where("order", op, order)], [same, Where("order", "eq", order), Where("id", op, id)]]
        return AnyOf([*ties, *([condition] for condition in later)])


def kind_of(value: Any) -> int:
    """Where a `Sort` puts values of this kind."""
    return 0 if value is None else 2 if isinstance(value, str) else 1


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
    by: Sort | None = None
    """For an ordered query. Its direction counts in place of `descending`."""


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
        """Those of these records that exist, by id. Up to 50,000 heads are read from one snapshot."""

    async def find(self, kind: type[R], query: Query) -> list[R]:
        """The records that match."""

    async def count(self, kind: type[Record], query: Query) -> int:
        """How many records match, whatever the query's page."""

    async def erase(self, kind: type[Record], query: Query) -> None:
        """Delete the records that match, not necessarily at once."""

    async def index(self, value_keys: Iterable[str]) -> None:
        """Make conditions on these keys of `Head.values` fast."""

    def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        """None once it is listening, then the address of each `WATCHED` record that anyone inserts or deletes.

        Appends whose nonce starts with `writer` may be left out. While `urgent` says no, addresses may come late.
        """

    async def ping(self) -> None:
        """Return if writes can be taken."""

    async def close(self) -> None:
        """Let go of connections."""
