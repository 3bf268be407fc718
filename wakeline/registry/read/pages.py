"""Pages of the roots of a type, filtered and sorted exactly.

The store sorts heads by the approximations in `Head.values`. Roots are loaded for one page, and beyond it only where
those leave the order open: values that have no approximation, and values that may differ though theirs are equal.
"""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, Self
from uuid import UUID

from wakeline.entities.codec.codec import Decoder
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import ABSENT, Node, Value, canonical, tag_of
from wakeline.entities.values.scalars import BY_TAG
from wakeline.records.text import well_formed
from wakeline.records.versions import Head
from wakeline.registry.read.filters import LONGEST_TEXT, UNKNOWN, Filter, value_key
from wakeline.registry.read.view import View
from wakeline.storage.store import Condition, Sort, Where

_NULL, _NUMBER, _NAN, _TEXT = range(4)
_BATCH, _LAST_ORDER = 500, 2**64 - 1
_MICROSECOND, _EPOCH = timedelta(microseconds=1), datetime.fromtimestamp(0, UTC)


class Order(NamedTuple):
    """The path of a root's own value to sort by. Roots with equal values go by age, in the same direction."""

    path: tuple[str, ...]
    descending: bool = False


class Rank(NamedTuple):
    """Where a root stands in a list. Ranks compare in ascending order."""

    kind: int
    value: Decimal | str
    order: int
    id: str
    near: float | str | None
    """The approximation of the value."""
    settled: bool
    """Whether every value with this approximation is the same."""

    def text(self) -> str:
        """The rank as a cursor holds it."""
        return json.dumps(self, default=str, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """The rank that a text spells, if any."""
        try:
            match json.loads(text):
                case [int(kind), str(value), int(order), str(id), float() | str() | None as near, bool(settled)]:
                    exact = Decimal(value) if kind == _NUMBER else value
                    storable = well_formed(f"{id}{near}") == f"{id}{near}" and 0 <= order <= _LAST_ORDER
                    return cls(kind, exact, order, id, near, settled) if storable and exact == exact else None
        except (ValueError, ArithmeticError, RecursionError):
            pass
        return None


def _exactly(value: Value) -> tuple[int, Decimal | str, bool]:
    """The kind of an encoded value, what it sorts as, and whether its approximation tells it from all others."""
    if (tag := tag_of(value)) == "enum":
        return _exactly(value[2])
    plain = BY_TAG[tag].decode(value[1]) if tag in BY_TAG else value
    if isinstance(plain, datetime):
        plain = plain.replace(tzinfo=plain.tzinfo or UTC) - _EPOCH
    if plain is None or plain is ABSENT:
        return _NULL, "", True
    if isinstance(plain, timedelta):  # Up to 2^33 seconds, a float resolves microseconds.
        return _NUMBER, Decimal(plain // _MICROSECOND), abs(plain.total_seconds()) < 2**33
    if isinstance(plain, date):
        return _NUMBER, Decimal(plain.toordinal()), True
    if isinstance(plain, int | float | Decimal):
        settled = isinstance(plain, float) or (isinstance(plain, int) and abs(plain) < 2**53)
        return (_NAN, "", False) if Decimal(plain).is_nan() else (_NUMBER, Decimal(plain), settled)
    return _TEXT, str(plain) if isinstance(plain, str | UUID) else canonical(value), True


class Row(NamedTuple):
    """A root in a list."""

    rank: Rank
    node: Node


@dataclass
class Listing:
    """The live roots of a type and its subclasses that meet a filter, oldest first unless there is an order."""

    view: View
    cls: type[Entity]
    where: Mapping[str, Any]
    order: Order | None = None

    def __post_init__(self) -> None:
        self._filter, self._types = Filter(self.cls, self.where), list(self.view.catalog.entity_types(self.cls))
        self._conditions = [Where("type", "in", self._types), *self._filter.narrowing()]

    async def page(self, size: int, after: Rank | None) -> list[Row]:
        """The first rows that follow a rank. Raises `Invalid` if a filter meets data that no longer fits its class."""
        if self.where or self.order:
            await self.view.refresh(self._types)
        # One more shows whether the last row has a tie, and a filter may turn down some of what the store finds.
        batch = max(size + 1, 64 if self.where else 0)
        if self.order:
            return await self._sorted(self.order, size, after, batch)
        rows: list[Row] = []
        async for heads in self.view.scan(self._conditions, after and (after.order, after.id), batch):
            rows += await self._rows(heads)
            if len(rows) >= size:
                break
        return rows[:size]

    async def count(self) -> int:
        """The length of the whole list."""
        if not self.where:
            return await self.view.count(self._conditions)
        return sum([len(rows) async for rows in self._all()])

    async def _sorted(self, order: Order, size: int, after: Rank | None, batch: int) -> list[Row]:
        def following(rows: list[Row]) -> list[Row]:
            return [
                r for r in rows if not after or (r.rank[:4] < after[:4] if order.descending else r.rank[:4] > after[:4])
            ]

        def first(rows: list[Row]) -> list[Row]:
            return sorted(rows, key=lambda row: row.rank[:4], reverse=order.descending)[:size]

        field, rows = f"values.{value_key(order.path)}", list[Row]()
        near, position = _start(after, order.descending)
        known = [*self._conditions, Where(field, "ne", UNKNOWN)]
        async for heads in self.view.scan(known, position, batch, Sort(field, order.descending, near)):
            rows += following(await self._rows(heads))
            if len(rows) >= size and ((last := rows[size - 1].rank).settled or last.near != rows[-1].rank.near):
                break
        async for unknown in self._all(Where(field, "eq", UNKNOWN)):
            rows = first(rows + following(unknown))
        return first(rows)

    async def _all(self, *conditions: Condition) -> AsyncIterator[list[Row]]:
        async for heads in self.view.scan([*self._conditions, *conditions], page_size=_BATCH):
            yield await self._rows(heads)

    async def _rows(self, heads: Sequence[Head]) -> list[Row]:
        trees, decoder = await self.view.trees(heads), Decoder(self.view.catalog)
        return [
            Row(self._rank(head, node), node)
            for head in heads
            if (node := trees.get(head.lineage_id)) and (not self.where or self._filter.matches(decoder.entity(node)))
        ]

    def _rank(self, head: Head, node: Node) -> Rank:
        if self.order is None:
            return Rank(_NULL, "", head.order, head.lineage_id, None, True)
        kind, value, settled = _exactly(reduce(entry, self.order.path, node.data))
        return Rank(kind, value, head.order, head.lineage_id, head.values.get(value_key(self.order.path)), settled)


def _start(after: Rank | None, descending: bool) -> tuple[float | str | None, tuple[int, str] | None]:
    """The approximation and position in the store's order that all which follows a rank comes after."""
    if after is None:
        return None, None
    before_ties = (_LAST_ORDER if descending else 0, "")
    if after.near != UNKNOWN:
        return after.near, (after.order, after.id) if after.settled else before_ties
    if after.kind == _TEXT and well_formed(prefix := str(after.value)[:LONGEST_TEXT]) == prefix:
        return prefix, before_ties
    return None, None
