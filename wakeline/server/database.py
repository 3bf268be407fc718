"""The database that a command works on."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from wakeline.errors import SetupError
from wakeline.server.app_file import load_app
from wakeline.server.settings import Settings, read_settings
from wakeline.storage.mongo import MongoStore

T = TypeVar("T")


@contextmanager
def database(settings: Settings, *, demo: bool = False) -> Iterator[MongoStore]:
    """A store on the user's MongoDB, or on the embedded one, which runs for the block. Close it in its event loop.

    In the embedded one the demo has a database of its own, since a newcomer runs it and their app in one folder.
    """
    if settings.mongo_url:
        yield MongoStore(settings.mongo_url, driver=settings.mongo_driver)
    else:
        from wakeline.storage.embedded import embedded_mongod  # It needs POSIX, which --mongo-url does not.

        with embedded_mongod(settings.data_dir) as url:
            yield MongoStore(url, _suffix="_demo" if demo else "", driver=settings.mongo_driver)


def on_database(settings: Settings, work: Callable[[MongoStore], Awaitable[T]], *, demo: bool = False) -> T:
    """Open the database, do something with it, and close it."""

    async def run(store: MongoStore) -> T:
        try:
            return await work(store)
        finally:
            await store.close()

    with database(settings, demo=demo) as store:
        return asyncio.run(run(store))


def on_database_of(
    app: str | None, work: Callable[[MongoStore], Awaitable[T]], *, embedded: bool = True, **flags: Any
) -> T:
    """The same for a command's APP and flags. `embedded` says whether the embedded MongoDB will do."""
    settings = read_settings(**flags)
    if not (embedded or settings.mongo_url):
        raise SetupError("The embedded MongoDB has no shards. Give --mongo-url the address of a cluster's mongos")
    if app:
        load_app(app)  # Only to catch a mistake, such as a backup's name in its place.
    return on_database(settings, work, demo=app is None)
