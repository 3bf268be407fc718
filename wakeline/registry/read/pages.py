"""This module lists the roots of a type in pages, filtered and sorted exactly.

The store sorts heads by the approximations in `Head.values`. The roots of one page are loaded. Further roots are loaded
only where the approximations leave the order open: when a value has no approximation, or when different values may
share one.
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
from wakeline.records.text import is_well_formed
from wakeline.records.versions import Head
from wakeline.registry.read.filters import LONGEST_TEXT, UNKNOWN, Filter, value_key
from wakeline.registry.read.view import View
from wakeline.storage.store import Condition, Sort, Where

_NULL, _NUMBER, _NAN, _TEXT = range(4)
_BATCH = 500
_LAST_ORDER = 2**64 - 1
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime.fromtimestamp(0, UTC)


class Order(NamedTuple):
    """A sort order, given as the path of a value in the root. Ties are sorted by age, in the same direction."""

    path: tuple[str, ...]
    descending: bool = False


class Rank(NamedTuple):
    """The position of a root in a sorted list. The first four fields are its sort key, in ascending order."""

    kind: int
    value: Decimal | str
    order: int
    id: str
    near: float | str | None
    """The approximation of the value in `Head.values`, by which the store sorts."""
    settled: bool
    """Whether no other value has this approximation, so that the store's order is exact here."""

    def text(self) -> str:
        """Encode the rank as the text of a cursor."""
        return json.dumps(self, default=str, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Decode the result of `text`, or return None if the text is not a valid rank."""
        try:
            match json.loads(text):
                case [int(kind), str(value), int(order), str(id), float() | str() | None as near, bool(settled)]:
                    exact = Decimal(value) if kind == _NUMBER else value
                    storable = is_well_formed(f"{id}{near}") and 0 <= order <= _LAST_ORDER
                    if storable and exact == exact:  # A NaN is not equal to itself.
                        return cls(kind, exact, order, id, near, settled)
        except (ValueError, ArithmeticError, RecursionError):
            pass
        return None


def _sort_value(value: Value) -> tuple[int, Decimal | str, bool]:
    """Return the `kind`, `value` and `settled` fields of the `Rank` for an encoded value."""
    tag = tag_of(value)
    if tag == "enum":
        return _sort_value(value[2])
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
        if Decimal(plain).is_nan():
            return _NAN, "", False
        settled = isinstance(plain, float) or (isinstance(plain, int) and abs(plain) < 2**53)
        return _NUMBER, Decimal(plain), settled
    if isinstance(plain, str | UUID):
        return _TEXT, str(plain), True
    return _TEXT, canonical(value), True


class Row(NamedTuple):
    """A listed root, with its position in the list."""

    rank: Rank
    node: Node


@dataclass
class Listing:
    """A list of the live roots of a type and its subclasses that match a filter, oldest first or in `order`."""

    view: View
    cls: type[Entity]
    where: Mapping[str, Any]
    order: Order | None = None

    def __post_init__(self) -> None:
        self._filter = Filter(self.cls, self.where)
        self._types = list(self.view.catalog.entity_types(self.cls))
        self._conditions = [Where("type", "in", self._types), *self._filter.narrowing()]

    async def page(self, size: int, after: Rank | None) -> list[Row]:
        """Return up to `size` rows that follow the rank `after`, or the first rows if it is None.

        Raise `Invalid` if the filter has to test a root that no longer fits its class.
        """
        if self.where or self.order:
            await self.view.refresh(self._types)
        # An extra row shows whether the last row has a tie. A filter may reject some heads, so it needs more.
        batch = size + 1
        if self.where:
            batch = max(batch, 64)
        if self.order:
            return await self._sorted(self.order, size, after, batch)
        rows: list[Row] = []
        async for heads in self.view.scan(self._conditions, after and (after.order, after.id), batch):
            rows += await self._rows(heads)
            if len(rows) >= size:
                break
        return rows[:size]

    async def count(self) -> int:
        """Count the matching roots on all pages."""
        if not self.where:
            return await self.view.count(self._conditions)
        return sum([len(rows) async for rows in self._all()])

    async def _sorted(self, order: Order, size: int, after: Rank | None, batch: int) -> list[Row]:
        """Return a page in a given order, merging the store's order with the roots that have no approximation."""

        def following(rows: list[Row]) -> list[Row]:
            if after is None:
                return rows
            if order.descending:
                return [row for row in rows if row.rank[:4] < after[:4]]
            return [row for row in rows if row.rank[:4] > after[:4]]

        def first(rows: list[Row]) -> list[Row]:
            return sorted(rows, key=lambda row: row.rank[:4], reverse=order.descending)[:size]

        field = f"values.{value_key(order.path)}"
        rows: list[Row] = []
        near, position = _start(after, order.descending)
        known = [*self._conditions, Where(field, "ne", UNKNOWN)]
        async for heads in self.view.scan(known, position, batch, Sort(field, order.descending, near)):
            rows += following(await self._rows(heads))
            if len(rows) >= size:
                # An unread root with the same approximation as the page's last row could still sort before it.
                last = rows[size - 1].rank
                if last.settled or last.near != rows[-1].rank.near:
                    break
        async for unknown in self._all(Where(field, "eq", UNKNOWN)):
            rows = first(rows + following(unknown))
        return first(rows)

    async def _all(self, *conditions: Condition) -> AsyncIterator[list[Row]]:
        async for heads in self.view.scan([*self._conditions, *conditions], page_size=_BATCH):
            yield await self._rows(heads)

    async def _rows(self, heads: Sequence[Head]) -> list[Row]:
        """Load the roots of these heads, and return a row for each root that matches the filter."""
        trees = await self.view.trees(heads)
        decoder = Decoder(self.view.catalog)
        rows = []
        for head in heads:
            node = trees.get(head.lineage_id)
            if node and (not self.where or self._filter.matches(decoder.entity(node))):
                rows.append(Row(self._rank(head, node), node))
        return rows

    def _rank(self, head: Head, node: Node) -> Rank:
        if self.order is None:
            return Rank(_NULL, "", head.order, head.lineage_id, None, True)
        kind, value, settled = _sort_value(reduce(entry, self.order.path, node.data))
        return Rank(kind, value, head.order, head.lineage_id, head.values.get(value_key(self.order.path)), settled)


def _start(after: Rank | None, descending: bool) -> tuple[float | str | None, tuple[int, str] | None]:
    """Return where the store's scan must begin, so that it misses no root which sorts after the previous page's last.

    That is a sort value as `Head.values` approximates it, and the order and id to go on from among equal values.
    """
    if after is None:
        return None, None
    before_ties = (_LAST_ORDER if descending else 0, "")
    if after.near != UNKNOWN:
        if after.settled:
            return after.near, (after.order, after.id)
        return after.near, before_ties
    if after.kind == _TEXT and is_well_formed(prefix := str(after.value)[:LONGEST_TEXT]):
        return prefix, before_ties
    return None, None
