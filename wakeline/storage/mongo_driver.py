"""The two asynchronous MongoDB drivers behind one face. This is the one module that chooses between them."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeVar, cast, overload

from pymongo import AsyncMongoClient
from pymongo.asynchronous.database import AsyncDatabase

from wakeline.errors import SetupError
from wakeline.storage.documents import Document

T = TypeVar("T")
MongoDriver = Literal["motor", "pymongo"]
Client = AsyncMongoClient[Document]
"""Motor's client has the same methods. Where only one of the two is awaited, pass the call to `awaited`."""
Database = AsyncDatabase[Document]


def new_client(url: str, driver: MongoDriver, **options: Any) -> Client:
    """A client that has not connected yet."""
    if driver == "pymongo":
        return AsyncMongoClient(url, **options)
    if driver != "motor":
        raise SetupError(f'The MongoDB driver must be "motor" or "pymongo", not {driver!r}')
    # Each command in flight takes one of Motor's threads, and its default of 5 a core would let a few block all.
    os.environ.setdefault("MOTOR_MAX_WORKERS", "100")
    from motor.motor_asyncio import AsyncIOMotorClient

    return cast(Client, AsyncIOMotorClient(url, **options))


@overload
async def awaited(result: Awaitable[T]) -> T: ...
@overload
async def awaited(result: T) -> T: ...
async def awaited(result: Any) -> Any:
    """The result of a call that only one driver makes a coroutine."""
    return await result if inspect.isawaitable(result) else result


def native_database(database: Database) -> Any:
    """The database that `in_one_hop` hands to its work: for Motor, the blocking one that it wraps."""
    return database if isinstance(database, AsyncDatabase) else database.delegate


async def in_one_hop(database: Database, work: Callable[[Database], Coroutine[Any, Any, T]]) -> T:
    """Make several calls, where Motor would go to a thread and back for each. `work` may await only `awaited` ones."""
    if (inner := native_database(database)) is database:
        return await work(database)
    from motor.frameworks.asyncio import run_on_executor

    return cast(T, await run_on_executor(asyncio.get_running_loop(), _run_through, work, inner))  # type: ignore[no-untyped-call]


def _run_through(work: Callable[[Database], Coroutine[Any, Any, T]], database: Database) -> T:
    try:
        work(database).send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("Work in one hop has awaited something other than the driver")


async def renew_connections(client: Client) -> None:
    """Have a client open new connections, as each that it has falls idle. The drivers have no public way to."""
    inner: Any = client if isinstance(client, AsyncMongoClient) else client.delegate
    for server in list(inner._topology._servers.values()):
        await awaited(await asyncio.to_thread(server.pool.reset_without_pause))


async def close_client(client: Client) -> None:
    """Close a client without blocking the event loop."""
    await awaited(await asyncio.to_thread(client.close))
