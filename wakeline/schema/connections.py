"""Pages of lists as Relay connections, over stored records or over a list in memory."""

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
    """The position of a page within its list."""

    has_next_page: bool = plain("Whether any node follows this page.")
    has_previous_page: bool = plain("Whether any node comes before this page.")
    start_cursor: str | None = plain("The cursor of the first node.")
    end_cursor: str | None = plain("The cursor of the last node. Pass it as `after` for the next page.")


@object_type
class Edge(Generic[T]):
    """A node with its cursor."""

    cursor: str = plain("The node's position in the list.")
    node: T = plain("The node.")


@object_type
class Connection(Generic[T]):
    """A page of a list."""

    nodes: list[T] = plain("The nodes of this page.")
    edges: list[Edge[T]] = plain("The nodes of this page with their cursors.")
    page_info: PageInfo = plain("The position of this page within the list.")
    count: strawberry.Private[Callable[[], Awaitable[int]]]

    @field
    async def total_count(self) -> int:
        """The length of the whole list."""
        return await self.count()


def of_nodes(
    nodes: list[T], cursor_texts: list[str], count: Callable[[], Awaitable[int]], *, earlier: bool, later: bool
) -> Connection[T]:
    """Build a page from nodes and the text to encode in each node's cursor.

    `count` gives the length of the whole list. `earlier` and `later` say whether nodes precede or follow the page.
    """
    cursors = [base64.urlsafe_b64encode(text.encode()).decode() for text in cursor_texts]
    first, last = (cursors[0], cursors[-1]) if cursors else (None, None)
    return Connection(
        nodes=nodes,
        edges=[Edge(cursor=cursor, node=node) for cursor, node in zip(cursors, nodes, strict=True)],
        page_info=PageInfo(has_next_page=later, has_previous_page=earlier, start_cursor=first, end_cursor=last),
        count=count,
    )


def page_size(size: int, name: str = "first") -> int:
    """Return a requested page size, or raise `Invalid` if it is negative or past the limit. `name` is the argument."""
    if size < 0:
        raise Invalid(f"{name} must be 0 or more, not {size}")
    require_within("max_page_size", size, f"{name} is {{}}", "Page with a cursor")
    return size


def not_a_cursor(cursor: str) -> Invalid:
    """Return the error for a cursor that did not come from the list being paged."""
    return Invalid(f"{cursor[:100]!r} is not a cursor of this list. Take one from its pageInfo or edges")


def cursor_text(cursor: str) -> str:
    """Decode a cursor, or raise `Invalid`."""
    with suppress(ValueError):
        if _BASE64.fullmatch(cursor):  # The decoder would pass over other characters, and from Python 3.15 warn.
            return base64.urlsafe_b64decode(cursor).decode()
    raise not_a_cursor(cursor)


def position(cursor: str | None) -> tuple[int, str] | None:
    """Return the order and id of the stored record that a cursor points at, or raise `Invalid`."""
    if cursor is None:
        return None
    match = _POSITION.fullmatch(cursor_text(cursor))
    if match is None or int(match[1]) >= 2**63:
        raise not_a_cursor(cursor)
    return int(match[1]), match[2]


async def of_records(
    records: Sequence[R],
    first: int,
    after: str | None,
    make: Callable[[Sequence[R]], Awaitable[Sequence[T | None]]],
    count: Callable[[], Awaitable[int]],
) -> Connection[T]:
    """Build a page of at most `first` items. The caller reads one record more, to show whether another page follows.

    `make` returns the GraphQL object for each record, or None to leave that record out.
    """
    nodes, cursor_texts = [], []
    for record, node in zip(records, await make(records[:first]), strict=False):
        if node:
            nodes.append(node)
            cursor_texts.append(f"{record.order} {record.id}")
    return of_nodes(nodes, cursor_texts, count, earlier=after is not None, later=len(records) > first)


async def of_query(
    store: Store,
    kind: type[R],
    query: Query,
    first: int,
    after: str | None,
    make: Callable[[Sequence[R]], Awaitable[Sequence[T | None]]],
) -> Connection[T]:
    """Run an ordered store query for one page. `make` turns the records into nodes, as for `of_records`."""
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
    """Build a page of a list in memory. With neither `first` nor `last`, take as many items as a page can hold."""

    def index(cursor: str) -> int:
        id = cursor_text(cursor)
        for at in reversed(range(len(items))):
            if id_of(items[at]) == id:
                return at
        raise not_a_cursor(cursor)

    async def count() -> int:
        return len(items)

    start = 0 if after is None else index(after) + 1
    end = len(items) if before is None else index(before)
    if first is None and last is None:
        first = limits().max_page_size
    if first is not None:
        end = min(end, start + page_size(first))
    if last is not None:
        start = max(start, end - page_size(last, "last"))
    page = items[start:end]
    nodes = [make(item) for item in page]
    return of_nodes(nodes, [id_of(item) for item in page], count, earlier=start > 0, later=end < len(items))


def empty() -> Connection[Any]:
    """Return the only page of an empty list."""
    return of_list([], str, str, 0, None)
