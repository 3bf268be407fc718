"""Relay connections over stored records and over lists in memory."""

import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

import strawberry

from wakeline.errors import Invalid
from wakeline.limits import limits, require_within
from wakeline.records.record import OrderedRecord
from wakeline.schema.decorators import field, object_type, plain
from wakeline.storage.store import Query, Store

T = TypeVar("T")
Item = TypeVar("Item")
R = TypeVar("R", bound=OrderedRecord)
_BASE64 = re.compile(r"[A-Za-z0-9_-]*=*")
_POSITION = re.compile(r"([0-9]{1,19}) ([ -~]{1,200})")


@object_type
class PageInfo:
    """Where a page stands in its list."""

    has_next_page: bool = plain("Whether anything follows this page.")
    has_previous_page: bool = plain("Whether anything comes before this page.")
    start_cursor: str | None = plain("The cursor of the first node.")
    end_cursor: str | None = plain("The cursor of the last node. Pass it as `after` for the next page.")


@object_type
class Edge(Generic[T]):
    """A node with its cursor."""

    cursor: str = plain("Its place in the list.")
    node: T = plain("The node.")


@object_type
class Connection(Generic[T]):
    """A page of a list."""

    nodes: list[T] = plain("The nodes of this page.")
    edges: list[Edge[T]] = plain("The nodes of this page with their cursors.")
    page_info: PageInfo = plain("Where this page stands.")
    count: strawberry.Private[Callable[[], Awaitable[int]]]

    @field
    async def total_count(self) -> int:
        """The length of the whole list."""
        return await self.count()


def of_nodes(
    nodes: list[T], places: list[str], count: Callable[[], Awaitable[int]], *, earlier: bool, later: bool
) -> Connection[T]:
    """A page of nodes, each with the text that its cursor is to hold."""
    cursors = [base64.urlsafe_b64encode(place.encode()).decode() for place in places]
    first, last = (cursors[0], cursors[-1]) if cursors else (None, None)
    return Connection(
        nodes=nodes,
        edges=[Edge(cursor=cursor, node=node) for cursor, node in zip(cursors, nodes, strict=True)],
        page_info=PageInfo(has_next_page=later, has_previous_page=earlier, start_cursor=first, end_cursor=last),
        count=count,
    )


def page_size(size: int, name: str = "first") -> int:
    """A page size that is within bounds."""
    if size < 0:
        raise Invalid(f"{name} must be 0 or more, not {size}")
    require_within("max_page_size", size, f"{name} is {{}}", "Page with a cursor")
    return size


def not_a_cursor(cursor: str) -> Invalid:
    """The error for a cursor that came from elsewhere."""
    return Invalid(f"{cursor[:100]!r} is not a cursor of this list. Take one from its pageInfo or edges")


def cursor_text(cursor: str) -> str:
    """The text in a cursor."""
    with suppress(ValueError):
        if _BASE64.fullmatch(cursor):  # The decoder would pass over other characters, and from Python 3.15 warn.
            return base64.urlsafe_b64decode(cursor).decode()
    raise not_a_cursor(cursor)


def position(cursor: str | None) -> tuple[int, str] | None:
    """The order and id in the cursor of a stored record."""
    if cursor is None:
        return None
    if (match := _POSITION.fullmatch(cursor_text(cursor))) and int(match[1]) < 2**63:
        return int(match[1]), match[2]
    raise not_a_cursor(cursor)


async def of_records(
    records: Sequence[R],
    first: int,
    after: str | None,
    make: Callable[[Sequence[R]], Awaitable[Sequence[T | None]]],
    count: Callable[[], Awaitable[int]],
) -> Connection[T]:
    """A page from up to `first` + 1 records. `make` gives a node for each, or None to leave it out."""
    kept = [(node, f"{r.order} {r.id}") for r, node in zip(records, await make(records[:first]), strict=False) if node]
    nodes, places = [node for node, _ in kept], [place for _, place in kept]
    return of_nodes(nodes, places, count, earlier=after is not None, later=len(records) > first)


async def of_query(
    store: Store,
    kind: type[R],
    query: Query,
    first: int,
    after: str | None,
    make: Callable[[Sequence[R]], Awaitable[Sequence[T | None]]],
) -> Connection[T]:
    """A page of an ordered query."""
    records = await store.find(kind, replace(query, after=position(after), limit=page_size(first) + 1))
    return await of_records(records, first, after, make, lambda: store.count(kind, query))


def of_list(
    items: Sequence[Item],
    id_of: Callable[[Item], str],
    make: Callable[[Item], T],
    first: int | None,
    after: str | None,
    last: int | None = None,
    before: str | None = None,
) -> Connection[T]:
    """A page of a list, from its start or its end. With neither `first` nor `last`, as many as a page can hold."""

    def index(cursor: str) -> int:
        place = cursor_text(cursor)
        found = next((at for at in reversed(range(len(items))) if id_of(items[at]) == place), None)
        if found is None:
            raise not_a_cursor(cursor)
        return found

    async def count() -> int:
        return len(items)

    start, end = 0 if after is None else index(after) + 1, len(items) if before is None else index(before)
    if first is not None or last is None:
        end = min(end, start + page_size(limits().max_page_size if first is None else first))
    if last is not None:
        start = max(start, end - page_size(last, "last"))
    page = items[start:end]
    return of_nodes([*map(make, page)], [*map(id_of, page)], count, earlier=start > 0, later=end < len(items))


def empty() -> Connection[Any]:
    """A list with nothing in it."""
    return of_list([], str, str, 0, None)
