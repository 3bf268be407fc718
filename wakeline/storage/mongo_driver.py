"""Hides the differences between the two asynchronous MongoDB drivers, Motor and PyMongo.

PyMongo's client is asynchronous itself. Motor wraps a blocking client, and runs each call on a worker thread.
"""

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
"""Either driver's client. Where a method is a coroutine in only one driver, pass the call's result to `awaited`."""
Database = AsyncDatabase[Document]


def new_client(url: str, driver: MongoDriver, **options: Any) -> Client:
    """Return a client of the chosen driver. It connects on first use."""
    if driver == "pymongo":
        return AsyncMongoClient(url, **options)
    if driver != "motor":
        raise SetupError(f'The MongoDB driver must be "motor" or "pymongo", not {driver!r}')
    # Each command in flight takes one of Motor's threads. With the default of 5 a core, a few slow ones block the rest.
    os.environ.setdefault("MOTOR_MAX_WORKERS", "100")
    from motor.motor_asyncio import AsyncIOMotorClient

    return cast(Client, AsyncIOMotorClient(url, **options))


@overload
async def awaited(result: Awaitable[T]) -> T: ...
@overload
async def awaited(result: T) -> T: ...
async def awaited(result: Any) -> Any:
    """Return the result of a driver's call, awaiting it if this driver made the call a coroutine."""
    return await result if inspect.isawaitable(result) else result


def native_database(database: Database) -> Any:
    """Return the database object that `in_one_hop` passes to its work. For Motor, that is the blocking database."""
    return database if isinstance(database, AsyncDatabase) else database.delegate


async def in_one_hop(database: Database, work: Callable[[Database], Coroutine[Any, Any, T]]) -> T:
    """Run `work(database)` so that all its driver calls share one hop to Motor's worker thread and back.

    With Motor, `work` gets the blocking database and runs with no event loop. It must therefore wrap each driver call
    in `awaited`, and await nothing else. With PyMongo it runs as an ordinary coroutine.
    """
    inner = native_database(database)
    if inner is database:
        return await work(database)
    from motor.frameworks.asyncio import run_on_executor

    return cast(T, await run_on_executor(asyncio.get_running_loop(), _run_without_loop, work, inner))  # type: ignore[no-untyped-call]


def _run_without_loop(work: Callable[[Database], Coroutine[Any, Any, T]], database: Database) -> T:
    """Run a coroutine that never suspends to its end, and return its result."""
    try:
        work(database).send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise AssertionError("Work in one hop has awaited something other than the driver")


async def renew_connections(client: Client) -> None:
    """Make a client discard its pooled connections, each as soon as it is idle, and open new connections.

    The drivers have no public way to do this, so it uses PyMongo's private topology, which a test holds in place.
    """
    inner: Any = client if isinstance(client, AsyncMongoClient) else client.delegate
    for server in list(inner._topology._servers.values()):
        await awaited(await asyncio.to_thread(server.pool.reset_without_pause))


async def close_client(client: Client) -> None:
    """Close a client without blocking the event loop."""
    await awaited(await asyncio.to_thread(client.close))
