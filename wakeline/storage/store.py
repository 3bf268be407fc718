"""Defines the `Store` protocol, which keeps records by class, tenant and id, and writes a batch of them atomically."""

import math
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Append
from wakeline.storage.keyring import Keyring

R = TypeVar("R", bound=Record)
WATCHED: tuple[type[Record], ...] = (Append, Commit, PendingApproval)
"""The classes of record whose inserts and deletes `Store.watch` reports."""
OUTAGE_TIMEOUT: ContextVar[float] = ContextVar("wakeline_outage_timeout", default=0)
"""How many seconds of an outage this task waits out before `Unavailable`, if longer than the store's own timeout."""
Urgent = Callable[[], bool]
"""A callback by which the caller of `Store.watch` says whether it needs to hear of changes without delay."""


def always() -> bool:
    """Return True. This is the default `urgent` callback of `Store.watch`, with which no change is delayed."""
    return True


class Stale(Exception):
    """Raised when an insert's id is taken or an update's expected values do not match. None of the batch was written.

    After a lost connection the cause can be the batch's own first attempt, which did succeed. To tell, look up an id
    from the batch: the record that has taken an insert's id can be read by the time this is raised.
    """


class Where(NamedTuple):
    """A condition on a record's field. The name `field.key` tests a key of a dict, or a field of a list's items.

    A list matches if any of its items does. `text` looks for a substring. `ne` and `in` treat a missing key as None.
    The ordering operators compare only like with like, such as numbers with numbers.
    """

    field: str
    op: Literal["eq", "ne", "in", "gt", "gte", "lt", "lte", "text"]
    value: Any


class AnyOf(NamedTuple):
    """A condition that holds if any alternative does. An alternative is a list of conditions that must all hold."""

    alternatives: Sequence[Sequence["Condition"]]


Condition = Where | AnyOf


class Sort(NamedTuple):
    """A field to sort records by, with ties broken by `order` and id. None sorts first, then numbers, then strings."""

    field: str
    descending: bool = False
    after: Any = None
    """The field's value in the last record of the previous page, which `Query.after` names."""

    def following(self, order: int, id: str) -> Condition:
        """Return a condition for the records that sort after a page's last record, which has this order and id."""
        op: Literal["lt", "gt"] = "lt" if self.descending else "gt"
        # An ordering operator stays within one rank of values, so each later rank needs a condition of its own.
        ranks = [Where(self.field, "eq", None), Where(self.field, "gte", -math.inf), Where(self.field, "gte", "")]
        rank = sort_rank(self.after)
        later = ranks[:rank] if self.descending else ranks[rank + 1 :]
        if self.after is not None:
            later.append(Where(self.field, op, self.after))
        same = Where(self.field, "eq", self.after)
        ties = [[same, Where("order", op, order)], [same, Where("order", "eq", order), Where("id", op, id)]]
        return AnyOf(ties + [[condition] for condition in later])


def sort_rank(value: Any) -> int:
    """Return 0 for None, 1 for a number and 2 for a string, which is the order in which a `Sort` puts them."""
    if value is None:
        return 0
    return 2 if isinstance(value, str) else 1


class Moment:
    """A token that makes several reads see the store as it was at the first of them."""

    def __init__(self) -> None:
        self.marks: dict[object, Any] = {}
        """Each store's own note of the first read, such as a database's time."""

    def forget(self) -> None:
        """Let the next read count as the first."""
        self.marks.clear()


class MomentExpired(Exception):
    """The database no longer remembers the moment that a read asked for. By default MongoDB keeps five minutes."""


@dataclass(frozen=True, slots=True)
class Query:
    """A selection of one tenant's records, or of every tenant's if `tenant` is None.

    The records are sorted by id or, with `ordered`, by their `order` and then by id.
    """

    tenant: str | None
    where: Sequence[Condition] = ()
    ordered: bool = False
    descending: bool = False
    after: tuple[int, str] | None = None
    """For an ordered query, the order and id of the last record of the previous page."""
    limit: int | None = None
    by: Sort | None = None
    """For an ordered query, a field to sort by ahead of `order`. The sort's direction overrides `descending`."""
    moment: Moment | None = None
    """For `find`, the moment to read at. Without one, a search can see a part of a write that happens during it."""


class Address(NamedTuple):
    """The class, tenant and id that identify a record."""

    kind: type[Record]
    tenant: str
    id: str

    @classmethod
    def of(cls, record: Record) -> "Address":
        """Return the address of a record."""
        return cls(type(record), record.tenant, record.id)


class Update(NamedTuple):
    """A write that sets fields of a record, provided that the record exists and has the `expected` values.

    With no `values` it only checks, but it still counts as a write. So if each of two batches checks a record that the
    other batch changes, they cannot both succeed.
    """

    address: Address
    expected: Mapping[str, Any]
    values: Mapping[str, Any]


@dataclass(slots=True)
class Batch:
    """A set of writes that happen together or not at all: first the deletes, then the inserts, puts and updates."""

    deletes: list[Address] = field(default_factory=list)
    inserts: list[Record] = field(default_factory=list)
    """Records that must not exist yet."""
    puts: list[Record] = field(default_factory=list)
    """Records that replace any stored record with the same id. The store assigns an `order` only where it is 0."""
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
    """A database of records. Reads see only durable writes, and any call may raise `Unavailable`."""

    @property
    def _keyring(self) -> Keyring:
        """The keys with which an `EncryptingStore` around this store encrypts records."""

    async def write(self, batch: Batch) -> None:
        """Apply a batch durably and atomically. Raise `Stale` if an insert exists or an update does not match."""

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        """Return the existing records with these ids, by id. Even with no `moment`, 50,000 heads are read at one."""

    async def find(self, kind: type[R], query: Query) -> list[R]:
        """Return the records that match a query, in the query's order."""

    async def count(self, kind: type[Record], query: Query) -> int:
        """Return how many records match a query, ignoring its `after` and `limit`."""

    async def erase(self, kind: type[Record], query: Query) -> None:
        """Delete the records that match a query. The deletion need not be atomic."""

    async def index(self, value_keys: Iterable[str]) -> None:
        """Create indexes that speed up conditions on these keys of `Head.values`."""

    def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        """Yield None once listening has begun, then the address of each `WATCHED` record that is inserted or deleted.

        Writes by every process are reported, but appends whose nonce starts with `writer` may be left out. While
        `urgent()` is false, addresses may come late. A further None means that some changes may have been missed.
        """

    async def ping(self) -> None:
        """Raise an error unless the store can take writes."""

    async def close(self) -> None:
        """Close the store's connections."""
