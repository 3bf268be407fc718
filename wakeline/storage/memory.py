"""Implements `Store` in memory, for scripts and unit tests."""

import asyncio
import itertools
import operator
from collections import ChainMap, defaultdict
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from wakeline.records.record import OrderedRecord, Record
from wakeline.storage.keyring import Keyring
from wakeline.storage.store import (
    WATCHED,
    Address,
    AnyOf,
    Batch,
    Condition,
    Moment,
    Query,
    R,
    Stale,
    Urgent,
    always,
    sort_rank,
)

_OPERATORS = {"eq": operator.eq, "in": lambda value, options: value in options, "text": operator.contains}
_OPERATORS |= {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


Table = dict[tuple[str, str], Any]
"""The records of one class, by tenant and id."""


class MemoryStore:
    """A store that keeps its records in memory, so they are lost when the process ends."""

    def __init__(self) -> None:
        self._keyring = Keyring()
        self._tables: dict[type[Record], Table] = defaultdict(dict)
        self._moments: WeakSet[Moment] = WeakSet()
        """The moments that are still in use. Each is marked with the records that were replaced since."""
        self._orders = itertools.count(1)
        self._watchers: set[asyncio.Queue[Address]] = set()

    async def write(self, batch: Batch) -> None:
        await asyncio.sleep(0)  # Let other tasks run, as they would during a real write.
        staged: dict[Address, Record | None] = dict.fromkeys(batch.deletes)

        def current(address: Address) -> Record | None:
            if address in staged:
                return staged[address]
            return self._tables[address.kind].get(address[1:])

        for record in batch.inserts:
            if current(Address.of(record)):
                raise Stale
            staged[Address.of(record)] = self._numbered(record)
        staged |= {Address.of(record): self._numbered(record) for record in batch.puts}
        for address, expected, values in batch.updates:
            found = current(address)
            if found is None or any(getattr(found, name) != value for name, value in expected.items()):
                raise Stale
            staged[address] = replace(found, **values)
        for replaced in (moment.marks[self] for moment in self._moments if self in moment.marks):
            for kind, tenant, id in staged:
                replaced[kind].setdefault((tenant, id), self._tables[kind].get((tenant, id)))
        for address, written in staged.items():
            if written:
                self._tables[address.kind][address[1:]] = written
            else:
                self._tables[address.kind].pop(address[1:], None)
        for watcher in self._watchers:
            for address in (*batch.deletes, *map(Address.of, batch.inserts)):
                if address.kind in WATCHED:
                    watcher.put_nowait(address)

    async def get(self, kind: type[R], tenant: str, ids: Iterable[str], moment: Moment | None = None) -> dict[str, R]:
        table = self._table(kind, moment)
        return {id: record for id in ids if (record := table.get((tenant, id)))}

    async def find(self, kind: type[R], query: Query) -> list[R]:
        if by := query.by:
            where = [*query.where, by.following(*query.after)] if query.after else query.where
            found = await self.find(kind, Query(query.tenant, where, True, by.descending, moment=query.moment))
            found.sort(key=lambda record: _sort_key(record, by.field), reverse=by.descending)
            return found[: query.limit]
        key = operator.attrgetter("order", "id") if query.ordered else operator.attrgetter("tenant", "id")
        found = sorted(self._matching(kind, query), key=key, reverse=query.descending)
        if query.after:
            follows = operator.lt if query.descending else operator.gt
            found = [record for record in found if follows(key(record), query.after)]
        return found[: query.limit]

    async def count(self, kind: type[Record], query: Query) -> int:
        return len(self._matching(kind, query))

    async def erase(self, kind: type[Record], query: Query) -> None:
        for record in self._matching(kind, query):
            del self._tables[kind][record.tenant, record.id]

    async def index(self, value_keys: Iterable[str]) -> None:
        """Do nothing, since every search in memory is a scan."""

    async def watch(self, writer: str = "", urgent: Urgent = always) -> AsyncGenerator[Address | None, None]:
        queue: asyncio.Queue[Address] = asyncio.Queue()
        self._watchers.add(queue)
        try:
            yield None
            while True:
                yield await queue.get()
        finally:
            self._watchers.remove(queue)

    async def ping(self) -> None:
        """Do nothing, since memory is always available."""

    async def close(self) -> None:
        """Do nothing: there are no connections, and the records stay readable."""

    def _numbered(self, record: Record) -> Record:
        """Return the record with the next `order`, if it is an ordered record that has no order yet."""
        if isinstance(record, OrderedRecord) and not record.order:
            return replace(record, order=next(self._orders))
        return record

    def _table(self, kind: type[Record], moment: Moment | None) -> Mapping[tuple[str, str], Any]:
        """Return the records of a class as they were at a moment, with None for each record that came later."""
        if moment is None:
            return self._tables[kind]
        self._moments.add(moment)
        replaced = moment.marks.setdefault(self, defaultdict(dict))[kind]
        return ChainMap(replaced, self._tables[kind]) if replaced else self._tables[kind]

    def _matching(self, kind: type[R], query: Query) -> list[R]:
        table = self._table(kind, query.moment)
        records = (record for record in table.values() if record and query.tenant in (None, record.tenant))
        return [record for record in records if all(_holds(condition, record) for condition in query.where)]


def _holds(condition: Condition, record: Record) -> bool:
    if isinstance(condition, AnyOf):
        return any(all(_holds(each, record) for each in alternative) for alternative in condition.alternatives)
    if condition.op == "ne":
        return not _holds(condition._replace(op="eq"), record)
    value = _value(record, condition.field)
    if isinstance(value, list):
        return any(_passes(condition.op, item, condition.value) for item in value)
    return _passes(condition.op, value, condition.value)


def _sort_key(record: Record, field: str) -> tuple[int, Any]:
    value = _value(record, field)
    return sort_rank(value), value


def _value(record: Record, field: str) -> Any:
    """Return a record's field. For `field.key`, return that key of a dict, or that attribute of each item of a list."""
    name, _, key = field.partition(".")
    value = getattr(record, name)
    if not key:
        return value
    if isinstance(value, list):
        return [getattr(item, key) for item in value]
    return value.get(key)


def _passes(op: str, value: Any, operand: Any) -> bool:
    """Apply a condition's operator. As in MongoDB, values that cannot be compared do not match."""
    try:
        return bool(_OPERATORS[op](value, operand))
    except TypeError:
        return False
