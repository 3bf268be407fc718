"""The database that a command works on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from wakeline.server.settings import Settings
from wakeline.storage.mongo import MongoStore

T = TypeVar("T")


@contextmanager
def database(settings: Settings, *, demo: bool = False) -> Iterator[MongoStore]:
    """A store on the user's MongoDB, or on the embedded one, which runs for the block. Close it in its event loop.

    The demo's data stays apart from any app's, in a database of its own.
    """
    suffix = "_demo" if demo else ""
    if settings.mongo_url:
        yield MongoStore(settings.mongo_url, suffix=suffix, driver=settings.mongo_driver)
    else:
        from wakeline.storage.embedded import embedded_mongod  # It needs POSIX, which --mongo-url does not.

        with embedded_mongod(settings.data_dir) as url:
            yield MongoStore(url, suffix=suffix, driver=settings.mongo_driver)


def on_database(settings: Settings, work: Callable[[MongoStore], Awaitable[T]], *, demo: bool = False) -> T:
    """Open the database, do something with it, and close it."""

    async def run(store: MongoStore) -> T:
        try:
            return await work(store)
        finally:
            await store.close()

    with database(settings, demo=demo) as store:
        return asyncio.run(run(store))
